// Drafts in localStorage. A track can have several, so that no tab overwrites or deletes the edits of another.
//
// A record is { structure, isDownloaded, title, analysisId, savedAt }. Version 0.1.0 stored only the first two fields.

const DRAFT_KEY_PREFIX = "msaf-camhsa:";

/** Return the 32-bit FNV-1a hash of `text`. */
function hashText(text) {
  return [...text].reduce((hash, character) => Math.imul(hash ^ character.codePointAt(0), 16777619), 2166136261) >>> 0;
}

// It omits derived fields, so that a page that a later version writes from the same analysis has the same id.
const analysisId = hashText(JSON.stringify([
  LEVELS.map(level => analysis[level].map(segment => [segment.start, segment.label, segment.function])),
  analysis.beats,
  analysis.downbeats,
]));

/** Return the result of `operation(localStorage)`, or undefined if storage is forbidden, full or holds invalid JSON. */
function accessStorage(operation) {
  try {
    return operation(localStorage);
  } catch {
    return undefined;
  }
}

const readRecord = key => accessStorage(storage => JSON.parse(storage.getItem(key)));
const deleteRecord = key => accessStorage(storage => storage.removeItem(key));

/** Return the records with this track's duration and title, newest first, each with its `key`. */
function listRecords() {
  const keys = accessStorage(storage => Object.keys(storage)) ?? [];
  return keys
    .filter(key => key.startsWith(DRAFT_KEY_PREFIX))
    .map(key => ({ title: settings.title, savedAt: 0, ...readRecord(key), key }))
    .filter(record => record.title === settings.title && isSameTime(record.structure?.sections?.at(-1)?.end, duration))
    .sort((first, second) => second.savedAt - first.savedAt);
}

/** Return whether a record edits this page's analysis. A 0.1.0 record does if it retains an interval of its music. */
function matchesAnalysis(record) {
  if (record.analysisId !== undefined) return record.analysisId === analysisId;
  return LEVELS.some(level => record.structure[level].some(segment => {
    const analysed = findSameInterval(analysis[level], segment);
    return analysed && isMusic(analysed) && getLength(analysed) < 0.9 * duration && analysed.vocals === segment.vocals;
  }));
}

/** Return a record's structure, with the key and loudness that segments of version 0.1.0 lack. */
function migrateStructure({ structure }) {
  const [sections, phrases] = LEVELS.map(level => structure[level].map(segment => ({
    ...estimateMeasurements(segment, level),
    key: getSegment(analysis[level], getMidpoint(segment))?.key ?? null,
    ...segment,
  })));
  return { ...structure, sections, phrases };
}

/** The record to which a sequence of edits is saved: a restored `record`, or else a new one. */
class Draft {
  #storedJson;  // the structure as this tab last read or wrote it

  constructor(record) {
    this.isRestored = Boolean(record);
    this.key = record?.key ?? Draft.#createKey();
    this.#storedJson = JSON.stringify(record?.structure);
  }

  static #createKey() {
    return `${DRAFT_KEY_PREFIX}draft:${crypto.getRandomValues(new Uint32Array(2)).join("-")}`;
  }

  get isChangedByOtherTab() {
    return JSON.stringify(readRecord(this.key)?.structure) !== this.#storedJson;
  }

  /** Store `structure`, under a new key if another tab has changed the record. Return whether that succeeded. */
  save(structure, isDownloaded) {
    if (this.isChangedByOtherTab) this.key = Draft.#createKey();
    const record = { structure, isDownloaded, title: settings.title, analysisId, savedAt: Date.now() };
    return accessStorage(storage => {
      storage.setItem(this.key, JSON.stringify(record));
      this.#storedJson = JSON.stringify(structure);
      return true;
    }) ?? false;
  }

  delete() {
    if (!this.isChangedByOtherTab) deleteRecord(this.key);
    this.#storedJson = undefined;
  }
}
