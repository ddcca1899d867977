// The commands of the buttons and shortcuts. An action has `run`, and `isEnabled` unless it is always enabled.

function splitAtPlayhead() {
  const beat = isSnapEnabled() ? session.grid.findNearestBeat(session.time) : undefined;
  const time = beat ?? roundTime(session.time);
  const edited = splitSegment(session.structure, session.level, time);
  if (!edited) return showNotice(`To split a ${session.segmentNoun}, move the playhead into it: tap the waveform.`);
  session.commitEdit(edited, `Split at ${formatBoundary(time)}`);
  if (!session.playback.isPlaying) session.seek(time);
}

/** Move the playhead one beat in `direction`. Without beats the step is 0.1 s, or 1 s during playback. */
function stepPlayhead(direction) {
  const { grid, time, playback } = session;
  // During playback the playhead has always passed the beat to which the last step moved it.
  const origin = playback.isPlaying && direction < 0 ? grid.findNearestBeat(time) ?? time : time;
  session.seek(grid.findNextBeat(origin, direction) ?? roundTime(time + direction * (playback.isPlaying ? 1 : 0.1)));
}

function navigateHistory(method, message) {
  session.history[method]();
  session.refreshViews();
  showNotice(message);
}

function downloadStructure(format) {
  const { history } = session;
  const { structure } = history;
  const text = SERIALIZERS[format](structure, history.isEdited);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  link.download = `${settings.title}.${format}`;
  link.click();
  if (SERIALIZERS[format] === toLab && (structure.hasEditedPhrases || structure.grid)) {
    return showNotice(`A ${format} file holds only the sections. Download JSON or JAMS to keep your phrases and beats.`, 15);
  }
  history.markDownloaded();
  session.refreshViews();
}

const getNextRepeat = () => findNextRepeat(session.segments, session.musicSegment);

const actions = {
  play: { run: () => session.togglePlayback() },
  previous: { run: () => session.playAdjacentSegment(-1) },
  next: { run: () => session.playAdjacentSegment(1), isEnabled: () => session.segments.slice(session.index + 1).some(isMusic) },
  repeat: { run: () => session.playSegment(getNextRepeat()), isEnabled: () => getNextRepeat() !== undefined },
  loop: { run: () => session.toggleLoop() },
  stepBack: { run: () => stepPlayhead(-1) },
  stepForward: { run: () => stepPlayhead(1) },
  focusHandle: { run: focusNearestHandle },
  split: { run: splitAtPlayhead },
  merge: { run: () => removeBoundary(session.index + 1), isEnabled: () => session.index + 1 < session.segments.length },
  rename: { run: () => openRenameDialog(session.index) },
  halveTempo: { run: () => commitGridCorrection({ tempoFactor: 0.5 }), isEnabled: () => canScaleTempo(0.5) },
  doubleTempo: { run: () => commitGridCorrection({ tempoFactor: 2 }), isEnabled: () => canScaleTempo(2) },
  setMeter: { run: () => commitGridCorrection({ beatsPerBar: Number(getElement("meter").value) }) },
  markDownbeat: { run: markDownbeat },
  undo: { run: () => navigateHistory("undo", "Undone"), isEnabled: () => session.history.canUndo },
  redo: { run: () => navigateHistory("redo", "Redone"), isEnabled: () => session.history.canRedo },
  zoomIn: { run: () => viewport.setScale(viewport.pixelsPerSecond * 2), isEnabled: () => viewport.canZoomIn },
  zoomOut: { run: () => viewport.setScale(viewport.pixelsPerSecond / 2), isEnabled: () => viewport.canZoomOut },
  fit: { run: () => viewport.setScale(0), isEnabled: () => viewport.canZoomOut },
};

const isActionEnabled = name => actions[name].isEnabled?.() ?? true;

function runAction(name) {
  if (isActionEnabled(name)) actions[name].run();
}

function initializeButtons() {
  const buttons = document.querySelectorAll("[data-action]");
  // Unlike `disabled`, aria-disabled lets a button retain the focus.
  const updateButtons = () => buttons.forEach(button => button.setAttribute("aria-disabled", !isActionEnabled(button.dataset.action)));
  onCurrentSegmentChange(() => session.level, updateButtons);
  viewport.addEventListener("zoom", updateButtons);
  for (const button of buttons) button.onclick = () => runAction(button.dataset.action);
  for (const button of document.querySelectorAll("[data-download]")) {
    button.onclick = () => downloadStructure(button.dataset.download);
  }
  session.on(["history"], () => {
    const { needsDownload } = session.history;
    setText(getElement("download-label"), needsDownload ? "Download your edits" : "Download");
    getElement("downloads").classList.toggle("unsaved", needsDownload);
  });
}
