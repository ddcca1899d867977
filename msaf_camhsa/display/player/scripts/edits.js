// Edits of segments. Each takes a structure and returns a new one, or null if the edit is impossible. Both levels
// still cover the track afterwards, and a section boundary that was also a phrase boundary still is.
//
// A structure is { sections, phrases } with these optional fields:
//   grid               the corrected beat fields
//   hasEditedPhrases   whether phrases were edited directly
//   phraseBase         { phrases, sectionStarts } before the current sequence of section boundary moves

const MIN_SEGMENT_SECONDS = settings.minSegmentSeconds;
const isSameTime = (first, second) => Math.abs(first - second) < TIME_TOLERANCE_SECONDS;

// In an analysis a phrase has its section's function. In a label file it may have a different one.
const phrasesInheritFunctions = analysis.phrases.every(
  phrase => phrase.function === getSegment(analysis.sections, getMidpoint(phrase)).function,
);

function setSegmentStart(segments, index, time) {
  return segments.toSpliced(index - 1, 2, { ...segments[index - 1], end: time }, { ...segments[index], start: time });
}

function insertBoundary(segments, time) {
  const index = getSegmentIndex(segments, time);
  return segments.toSpliced(index, 1, { ...segments[index], end: time }, { ...segments[index], start: time });
}

/** Return the index of the segment that starts at `time`, or null. The track's start is no boundary. */
function findBoundaryIndex(segments, time) {
  const index = getSegmentIndex(segments, time + TIME_TOLERANCE_SECONDS);
  return index > 0 && isSameTime(segments[index].start, time) ? index : null;
}

/** Return { min, max }, the times to which the start of segment `index` can move. */
function getBoundaryLimits(segments, index) {
  return { min: segments[index - 1].start + MIN_SEGMENT_SECONDS, max: segments[index].end - MIN_SEGMENT_SECONDS };
}

function canMoveBoundary(segments, index, time) {
  const { min, max } = getBoundaryLimits(segments, index);
  return min <= time && time <= max;
}

/** Return `phrases` with a boundary at `time`. An existing one is moved there only to avoid a too short phrase. */
function ensurePhraseBoundary(phrases, time) {
  if (!phrases.length) return phrases;
  const index = getSegmentIndex(phrases, time);
  const nearestIndex = time < getMidpoint(phrases[index]) ? index : index + 1;
  const isInnerBoundary = 0 < nearestIndex && nearestIndex < phrases.length;
  const isNear = isInnerBoundary && Math.abs(phrases[nearestIndex].start - time) < MIN_SEGMENT_SECONDS - TIME_TOLERANCE_SECONDS;
  return isNear ? setSegmentStart(phrases, nearestIndex, time) : insertBoundary(phrases, time);
}

/**
 * Derive the phrases for moved `sections` from `phraseBase`, so that moving a boundary back restores them.
 * A phrase boundary moves with its section boundary unless that would cross another one.
 */
function alignPhrases({ phrases, sectionStarts }, sections) {
  if (!phrases.length) return phrases;
  sections.forEach(({ start }, sectionIndex) => {
    const baseStart = sectionStarts[sectionIndex];
    if (start === baseStart) return;
    const index = findBoundaryIndex(phrases, baseStart);
    const sectionAtBaseStart = findBoundaryIndex(sections, baseStart);
    const isShared = sectionAtBaseStart !== null && sectionAtBaseStart !== sectionIndex;
    const canFollow = index !== null && !isShared && canMoveBoundary(phrases, index, start);
    phrases = canFollow ? setSegmentStart(phrases, index, start) : ensurePhraseBoundary(phrases, start);
  });
  return phrases;
}

/** Return the time-weighted mean of the analysis's `field` over an interval, or null where it was not measured. */
function averageMeasurement({ start, end }, field, toLinear = value => value) {
  const level = getMeasuredLevel(analysis, field);
  const parts = level.slice(getSegmentIndex(level, start), getSegmentIndex(level, end - TIME_TOLERANCE_SECONDS) + 1);
  if (!parts.length || parts.some(part => part[field] == null && isMusic(part))) return null;
  const measuredParts = parts.filter(part => part[field] != null);
  if (!measuredParts.length) return null;
  const getOverlap = part => Math.min(part.end, end) - Math.max(part.start, start);
  return sumValues(measuredParts.map(part => toLinear(part[field]) * getOverlap(part))) / (end - start);
}

/** Return { vocals, loudness } of a segment: the analysis's values for the same interval, or else estimates. */
function estimateMeasurements(segment, level) {
  const analysed = findSameInterval(analysis[level], segment);
  if (analysed) return { vocals: analysed.vocals, loudness: analysed.loudness };
  const vocals = averageMeasurement(segment, "vocals");
  const power = averageMeasurement(segment, "loudness", decibels => 10 ** (decibels / 10));
  return {
    vocals: vocals === null ? null : Number(vocals.toFixed(3)),
    loudness: power ? Number((10 * Math.log10(power)).toFixed(2)) : null,
  };
}

/** Apply `changes` to a structure, and update the measurements of changed intervals and the phrases' functions. */
function applyChanges(structure, changes) {
  const edited = { ...structure, phraseBase: undefined, ...changes };
  for (const level of LEVELS) {
    edited[level] = edited[level].map(segment => {
      const { vocals, loudness } = findSameInterval(structure[level], segment) ?? estimateMeasurements(segment, level);
      return { ...segment, vocals, loudness };
    });
  }
  if (phrasesInheritFunctions) {
    edited.phrases = edited.phrases.map(phrase => {
      const section = getSegment(edited.sections, getMidpoint(phrase));
      if (phrase.function === section.function) return phrase;
      return { ...phrase, function: section.function, confidence: section.confidence };
    });
  }
  return edited;
}

/** Move the start of segment `index` to `time`. */
function moveBoundary(structure, level, index, time) {
  const oldTime = structure[level][index].start;
  if (time === oldTime || !canMoveBoundary(structure[level], index, time)) return null;
  const { sections, phrases } = structure;
  const moved = setSegmentStart(structure[level], index, time);
  if (level === "sections") {
    const phraseBase = structure.phraseBase ?? { phrases, sectionStarts: sections.map(section => section.start) };
    return applyChanges(structure, { sections: moved, phrases: alignPhrases(phraseBase, moved), phraseBase });
  }
  const sectionIndex = findBoundaryIndex(sections, oldTime);
  if (sectionIndex === null) return applyChanges(structure, { phrases: moved });
  if (!canMoveBoundary(sections, sectionIndex, time)) return null;
  return applyChanges(structure, { sections: setSegmentStart(sections, sectionIndex, time), phrases: moved });
}

function splitSegment(structure, level, time) {
  const segment = getSegment(structure[level], time);
  if (time < segment.start + MIN_SEGMENT_SECONDS || time > segment.end - MIN_SEGMENT_SECONDS) return null;
  const phrases = ensurePhraseBoundary(structure.phrases, time);
  return applyChanges(structure, { phrases, [level]: insertBoundary(structure[level], time) });
}

/** Merge segment `index` with the previous one. The longer of them provides the label, function and key. */
function mergeSegments(structure, level, index) {
  const first = structure[level][index - 1];
  const second = structure[level][index];
  if (!first || !second) return null;
  if (level === "phrases" && findBoundaryIndex(structure.sections, second.start) !== null) return null;
  const longer = getLength(second) > getLength(first) ? second : first;
  const confidence = first.function === second.function ? longer.confidence : null;
  const merged = { ...longer, start: first.start, end: second.end, confidence };
  return applyChanges(structure, { [level]: structure[level].toSpliced(index - 1, 2, merged) });
}

/** Assign `fields`, a label and optionally a function, to segment `index`, and any `repeatFields` to its repeats. */
function renameSegment(structure, level, index, fields, repeatFields = {}) {
  const target = structure[level][index];
  const segments = structure[level].map(segment => {
    if (segment.label !== target.label) return segment;
    const renamed = { ...segment, ...(segment === target ? fields : repeatFields) };
    return renamed.function === segment.function ? renamed : { ...renamed, confidence: null };
  });
  if (JSON.stringify(segments) === JSON.stringify(structure[level])) return null;
  return applyChanges(structure, { [level]: segments, phraseBase: level === "sections" ? structure.phraseBase : undefined });
}
