// Lookup and colours of segments. A level is an array of segments that covers the track without gaps.

const LEVELS = ["sections", "phrases"];
const MIN_MUSIC_SECONDS = 0.5;  // some algorithms leave a very short silence without a function at either end

const getLength = segment => segment.end - segment.start;
const getMidpoint = segment => (segment.start + segment.end) / 2;
const containsTime = (range, time) => range.start - TIME_TOLERANCE_SECONDS <= time && time < range.end;
const isNonMusicFunction = name => settings.nonMusicFunctions.includes(name);
const isMusic = segment => segment.function ? !isNonMusicFunction(segment.function) : getLength(segment) >= MIN_MUSIC_SECONDS;
const getSegmentIndex = (segments, time) => Math.max(bisectRight(segments, time + 1e-4, segment => segment.start) - 1, 0);
const getSegment = (segments, time) => segments[getSegmentIndex(segments, time)];

/** Return the segment with the same start and end as `segment`, or undefined. */
function findSameInterval(segments, segment) {
  const candidate = getSegment(segments, getMidpoint(segment));
  return candidate?.start === segment.start && candidate.end === segment.end ? candidate : undefined;
}

/** Return the finest level of `structure` that has a value for `field`, or an empty array. */
function getMeasuredLevel(structure, field) {
  return [structure.phrases, structure.sections].find(level => level.some(segment => segment[field] != null)) ?? [];
}

/** Return the first music segment from `time` on, or else the last one. */
function findMusic(segments, time) {
  const index = getSegmentIndex(segments, time);
  return segments.slice(index).find(isMusic) ?? segments.findLast(isMusic) ?? segments[index];
}

/** Return the next music segment with the same label, wrapping around at the end. */
function findNextRepeat(segments, segment) {
  const index = segments.indexOf(segment);
  const candidates = [...segments.slice(index + 1), ...segments.slice(0, index)];
  return candidates.find(candidate => candidate.label === segment.label && isMusic(candidate));
}

/** Return A to Z, then AA, AB and so on, as `format_label` does. */
function formatLetter(index) {
  const prefix = index >= 26 ? formatLetter(Math.floor(index / 26) - 1) : "";
  return prefix + String.fromCharCode(65 + index % 26);
}

function findUnusedLetter(segments) {
  const usedLabels = new Set(segments.map(segment => segment.label.toUpperCase()));
  let index = 0;
  while (usedLabels.has(formatLetter(index))) index++;
  return formatLetter(index);
}

const labelIndices = { sections: new Map(), phrases: new Map() };

/** Return a segment's colour. A label retains its first colour, so that an edit does not recolour other segments. */
function getSegmentColor(segment, level) {
  if (isNonMusicFunction(segment.function)) return settings.silenceColor;
  const indices = labelIndices[level];
  const palette = settings.palettes[level];
  if (!indices.has(segment.label)) indices.set(segment.label, indices.size);
  return palette[indices.get(segment.label) % palette.length];
}

for (const level of LEVELS) analysis[level].forEach(segment => getSegmentColor(segment, level));
