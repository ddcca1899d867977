// The controls that correct the beat grid.

const MIN_TEMPO = 60 / MAX_BEAT_SECONDS;
const MAX_TEMPO = 480;
const MAX_BEATS_PER_BAR = 12;

function canScaleTempo(tempoFactor) {
  const tempo = tempoFactor * 60 / session.grid.beatSeconds;
  return MIN_TEMPO < tempo && tempo <= MAX_TEMPO;
}

/** Commit a correction for `correctGrid`. By default its anchor is the start of the bar at the playhead. */
function commitGridCorrection(correction) {
  const { grid, time } = session;
  const anchor = correction.anchor ?? grid.downbeats[Math.max(grid.getBarNumber(time) - 1, 0)] ?? grid.beats[0];
  const start = getElement("from-playhead").checked ? anchor : 0;
  const edited = correctGrid(session.structure, { ...correction, anchor, start });
  if (edited) session.commitEdit(edited, `Beat grid corrected from ${formatTimestamp(start)}`);
  else showNotice("The beat grid is unchanged.");
}

function markDownbeat() {
  const anchor = session.grid.findNearestBeat(session.time);
  if (anchor === undefined) showNotice("To mark a downbeat, move the playhead to a beat.");
  else commitGridCorrection({ anchor, isLocal: true });
}

function initializeGridControls() {
  const meterSelect = getElement("meter");
  for (let count = 2; count <= MAX_BEATS_PER_BAR; count++) meterSelect.add(new Option(`${count} beats per bar`, count));
  meterSelect.value = clamp(session.grid.beatsPerBar, 2, MAX_BEATS_PER_BAR);
  session.on(["edit"], () => {
    const { grid } = session;
    for (const element of document.querySelectorAll("[data-requires]")) element.hidden = !grid[element.dataset.requires].length;
  });
}
