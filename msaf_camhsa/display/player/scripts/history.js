// Undo and redo. Every change is saved as a draft, and leaving with edits that were not downloaded shows a warning.

class EditHistory {
  hasStorageFailed = false;
  // A state is { structure, draft }. Only the unedited analysis has no draft.
  #state = { structure: { sections: analysis.sections, phrases: analysis.phrases }, draft: null };
  #undoStack = [];
  #redoStack = [];
  #downloadedStructures = new WeakSet();

  constructor() {
    const record = listRecords().find(matchesAnalysis);
    if (record) {
      this.#undoStack.push(this.#state);
      this.#state = this.#restoreState(record);
    }
    addEventListener("beforeunload", event => { if (this.needsDownload) event.preventDefault(); });
  }

  get structure() { return this.#state.structure; }
  get isEdited() { return this.#state.draft !== null; }
  get needsDownload() { return this.isEdited && !this.#downloadedStructures.has(this.structure); }
  get canUndo() { return this.#undoStack.length > 0; }
  get canRedo() { return this.#redoStack.length > 0; }

  /** The stored records of this track whose edits are not the ones shown. */
  get otherRecords() {
    const { draft } = this.#state;
    return listRecords().filter(record => record.key !== draft?.key || draft.isChangedByOtherTab);
  }

  /** Add an edit. With `amendsLastEdit` it replaces the last one, and both are undone in one step. */
  push(structure, amendsLastEdit = false) {
    if (!amendsLastEdit) this.#undoStack.push(this.#state);
    this.#redoStack = [];
    this.#setState({ structure, draft: this.#state.draft ?? new Draft() });
  }

  /** Continue with another stored record. The current draft stays stored. */
  openRecord(record) {
    this.#undoStack.push(this.#state);
    this.#redoStack = [];
    this.#setState(this.#restoreState(record));
  }

  undo() {
    const { draft } = this.#state;
    this.#redoStack.push(this.#state);
    this.#setState(this.#undoStack.pop());
    // A restored draft holds many edits, which one undo must not delete.
    if (!this.isEdited && !draft.isRestored) draft.delete();
  }

  redo() {
    this.#undoStack.push(this.#state);
    this.#setState(this.#redoStack.pop());
  }

  markDownloaded() {
    this.#downloadedStructures.add(this.structure);
    if (!this.#state.draft?.isChangedByOtherTab) this.#setState(this.#state);
  }

  #restoreState(record) {
    const structure = migrateStructure(record);
    if (record.isDownloaded) this.#downloadedStructures.add(structure);
    return { structure, draft: new Draft(record) };
  }

  #setState(state) {
    this.#state = state;
    this.hasStorageFailed = this.isEdited && !state.draft.save(state.structure, !this.needsDownload);
  }
}
