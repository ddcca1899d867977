// Initializes the page.

function renderSummary() {
  const { tempo, beats_per_bar } = session.grid.fields;
  const fields = [
    formatTimestamp(duration),
    formatCount(session.structure.sections.filter(isMusic).length, "section"),
  ];
  if (tempo) fields.push(`${Number(tempo.toFixed(2))} BPM`);
  if (beats_per_bar) fields.push(`${formatCount(beats_per_bar, "beat")} per bar`);
  if (analysis.key) fields.push(formatKey(analysis.key));
  if (analysis.loudness !== null) fields.push(`${analysis.loudness.toFixed(1)} dBFS`);
  setText(getElement("summary"), fields.join(" \u00b7 "));
}

getElement("player").hidden = false;
session.on(["edit"], renderSummary);
initializeLanes();
initializeHandles();
initializeTable();
initializeTransport();
initializePractice();
initializeGridControls();
initializeDraftBanner();
initializeButtons();
initializeKeys();
session.refreshViews();  // the viewport's width depends on whether the rendered page has a scroll bar
viewport.initialize(selectInitialScale());
initializeWaveform();
session.seek(session.musicSegment.start);
if (session.history.isEdited) showNotice("Your last draft is restored. Undo shows the analysis.", 15);
