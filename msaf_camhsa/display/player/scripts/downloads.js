// Serializes an edited structure as export/documents.py and export/jams.py do. The tests compare the results.

const formatJson = value => JSON.stringify(value, null, 2) + "\n";

function toJson(structure, isEdited) {
  const { sections, phrases } = structure;
  // Loading the file selects the preview again, from the edited structure.
  return formatJson({ ...analysis, ...structure.grid, sections, phrases, preview: isEdited ? undefined : analysis.preview });
}

function toLab({ sections }) {
  return sections.map(section => `${section.start.toFixed(6)}\t${section.end.toFixed(6)}\t${encodeCaption(section)}\n`).join("");
}

function buildAnnotation(namespace, data, sandbox) {
  return { namespace, annotation_metadata: { data_source: "msaf-camhsa" }, data, sandbox, time: 0, duration: null };
}

function buildObservation(interval, value, confidence = null) {
  return { time: interval.start, duration: getLength(interval), value, confidence };
}

function buildSegmentAnnotations(structure) {
  const { sections, phrases } = structure;
  const buildObservations = (segments, getValue) =>
    segments.map(segment => buildObservation(segment, getValue(segment), segment.confidence));
  const annotations = LEVELS.filter(level => structure[level].length).map(level => {
    const getColumn = field => structure[level].map(segment => segment[field]);
    return buildAnnotation("segment_open", buildObservations(structure[level], segment => segment.label), {
      level,
      functions: getColumn("function"),
      vocals: getColumn("vocals"),
      keys: getColumn("key"),
      loudness: getColumn("loudness"),
    });
  });
  if (phrases.length) {
    const data = [sections, phrases].flatMap((segments, level) => buildObservations(segments, ({ label }) => ({ label, level })));
    annotations.push(buildAnnotation("multi_segment", data, { level: "hierarchy" }));
  }
  if (sections.every(section => section.function)) {
    annotations.push(buildAnnotation("segment_open", buildObservations(sections, section => section.function), { level: "functions" }));
  }
  return annotations;
}

function buildBeatAnnotations(grid) {
  const { beats, tempo, beats_per_bar } = grid.fields;
  const downbeats = new Set(grid.downbeats);
  const data = beats.map((time, index) => {
    const position = grid.getBeatPosition(index);
    // Readers treat position 1 as a downbeat, so the extra beat of a long bar has no position.
    const hasPosition = downbeats.size > 0 && (position > 1 || downbeats.has(time));
    return buildObservation({ start: time, end: time }, hasPosition ? position : null);
  });
  const annotations = [];
  if (beats.length) annotations.push(buildAnnotation("beat", data, { beats_per_bar }));
  if (tempo) annotations.push(buildAnnotation("tempo", [buildObservation({ start: 0, end: duration }, tempo, 1)], {}));
  return annotations;
}

function buildKeyAnnotations({ sections }) {
  const levels = { track: [{ start: 0, end: duration, key: analysis.key }], sections };
  return Object.entries(levels).flatMap(([level, segments]) => {
    const data = segments.filter(({ key }) => key).map(segment => buildObservation(segment, segment.key.replace(" ", ":")));
    return data.length ? [buildAnnotation("key_mode", data, { level })] : [];
  });
}

function toJams(structure) {
  return formatJson({
    file_metadata: { title: settings.title, duration, jams_version: "0.3.5" },
    annotations: [
      ...buildSegmentAnnotations(structure),
      ...buildBeatAnnotations(getGrid(structure)),
      ...buildKeyAnnotations(structure),
    ],
    sandbox: { loudness: analysis.loudness ?? undefined },
  });
}

const SERIALIZERS = { json: toJson, jams: toJams, lab: toLab, txt: toLab };
