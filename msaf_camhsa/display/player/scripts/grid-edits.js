// Corrections of the beat grid. A run is a sequence of beats without a pause; bars are counted within each run.

function splitIntoRuns(beats) {
  const intervals = beats.slice(1).map((beat, index) => beat - beats[index]);
  const runs = [[beats[0]]];
  intervals.forEach((interval, index) => {
    const neighbourInterval = Math.max(intervals[index - 1] ?? 0, intervals[index + 1] ?? 0) || interval;
    if (interval > Math.min(1.5 * neighbourInterval, MAX_BEAT_SECONDS)) runs.push([]);
    runs.at(-1).push(beats[index + 1]);
  });
  return runs;
}

/** Return a run at `tempoFactor` (0.5, 1 or 2) times its tempo. The beat `anchor` is retained. */
function resampleRun(run, anchor, tempoFactor) {
  if (tempoFactor === 1) return run;
  if (tempoFactor > 1) return run.flatMap((beat, index) => index ? [roundTime((run[index - 1] + beat) / 2), beat] : [beat]);
  const anchorIndex = run.indexOf(anchor);
  return run.filter((_, index) => (index - anchorIndex) % 2 === 0);
}

/** Return every `beatsPerBar`th beat of a run. The count restarts at each of `anchors`, and runs back from the first. */
function selectDownbeats(run, anchors, beatsPerBar) {
  let anchorIndex = run.findIndex(beat => anchors.has(beat));
  return run.filter((beat, index) => {
    if (anchors.has(beat)) anchorIndex = index;
    return (index - anchorIndex) % beatsPerBar === 0;
  });
}

/** Return the most frequent number of beats between downbeats, or undefined without a whole bar. */
function measureBeatsPerBar(beats, downbeats) {
  const indices = downbeats.map(downbeat => bisectRight(beats, downbeat));
  const barLengths = indices.slice(1).map((index, barIndex) => index - indices[barIndex]);
  const groups = [...Map.groupBy(barLengths, length => length).values()];
  const [largestGroup] = groups.sort((first, second) => second.length - first.length);
  return largestGroup?.[0];
}

/**
 * Return the structure with a corrected grid, or null if the grid is unchanged.
 * `anchor` is a beat that becomes a downbeat; other runs retain their first downbeat. The correction covers the beats
 * from `start` on, and with `isLocal` only the anchor's run.
 */
function correctGrid(structure, { anchor, start = 0, isLocal = false, tempoFactor = 1, beatsPerBar }) {
  const grid = getGrid(structure);
  const oldDownbeats = new Set(grid.downbeats);
  beatsPerBar ??= grid.beatsPerBar;
  let correctedCount = 0;
  const parts = splitIntoRuns(grid.beats).flatMap(run => {
    const isCorrected = !isLocal || run.includes(anchor);
    const retainedBeats = run.filter(beat => !isCorrected || beat < start);
    const retainedPart = { beats: retainedBeats, downbeats: retainedBeats.filter(beat => oldDownbeats.has(beat)) };
    const oldBeats = run.slice(retainedBeats.length);
    correctedCount += oldBeats.length;
    const runDownbeats = oldBeats.filter(beat => oldDownbeats.has(beat));
    const runAnchor = oldBeats.includes(anchor) ? anchor : runDownbeats[0] ?? oldBeats[0];
    const beats = resampleRun(oldBeats, runAnchor, tempoFactor);
    const anchors = new Set(tempoFactor > 1 ? [runAnchor, ...runDownbeats] : [runAnchor]);
    return [retainedPart, { beats, downbeats: selectDownbeats(beats, anchors, beatsPerBar) }];
  });
  const beats = parts.flatMap(part => part.beats);
  const downbeats = parts.flatMap(part => part.downbeats);
  const changesMainTempo = grid.fields.tempo && correctedCount > grid.beats.length / 2;
  const fields = {
    beats,
    downbeats,
    tempo: changesMainTempo ? grid.fields.tempo * tempoFactor : grid.fields.tempo,
    beats_per_bar: measureBeatsPerBar(beats, downbeats) ?? beatsPerBar,
  };
  return JSON.stringify(fields) === JSON.stringify(grid.fields) ? null : { ...structure, grid: fields };
}
