// The application state: the structure, the selected level, the playhead and the loop. Views listen for these events:
//   edit      the displayed structure or the level changed
//   history   an edit was committed, undone or downloaded
//   move      the playhead moved or the loop changed
//   seek      the user moved the playhead

class Session extends EventTarget {
  history = new EditHistory();
  playback = new Playback(() => this.#animatePlayhead());
  level = "sections";
  loop = null;  // { start, end, isSegment }; the loop of a segment follows its edits
  #previewStructure = null;
  #animationFrame = 0;

  get structure() { return this.#previewStructure ?? this.history.structure; }
  get grid() { return getGrid(this.structure); }
  get segments() { return this.structure[this.level]; }
  get segmentNoun() { return this.level === "sections" ? "section" : "phrase"; }
  get time() { return this.playback.time; }
  get index() { return getSegmentIndex(this.segments, this.time); }
  get musicSegment() { return findMusic(this.segments, this.time); }

  on(eventTypes, listener) {
    for (const type of eventTypes) this.addEventListener(type, listener);
  }

  emit(eventType) {
    this.dispatchEvent(new Event(eventType));
  }

  togglePlayback() {
    if (this.playback.isPlaying) this.playback.pause();
    else if (this.time < duration) this.playFrom(this.time);
    else this.playFrom(this.loop?.start ?? findMusic(this.segments, 0).start);
  }

  playFrom(time) {
    this.playback.play(time, true);
    this.emit("seek");
  }

  /** Play a segment of the selected level from its start. An active loop moves to it, unless it is not music. */
  playSegment(segment) {
    if (this.loop && isMusic(segment)) this.#setLoop(segment, true);
    this.playFrom(segment.start);
  }

  /** Play the next music segment in `direction`, 1 or -1. Before the first one, restart it. */
  playAdjacentSegment(direction) {
    const { segments, index } = this;
    const next = direction > 0 ? segments.slice(index + 1).find(isMusic) : segments.slice(0, index).findLast(isMusic);
    if (next || direction < 0) this.playSegment(next ?? this.musicSegment);
  }

  /** Move the playhead without changing the loop: playback runs into a loop that lies ahead. */
  seek(time) {
    this.playback.seek(clamp(time, 0, duration));
    this.emit("seek");
  }

  toggleLoop() {
    if (this.loop) this.#setLoop(null);
    else this.#enterLoop(this.musicSegment, true);
  }

  /** Loop the bars `firstBar` to `lastBar` inclusive, numbered from 1. */
  loopBars(firstBar, lastBar) {
    this.#enterLoop(this.grid.getBarRange(firstBar, lastBar), false);
  }

  setLevel(level) {
    if (level === this.level) return;
    this.level = level;
    this.emit("edit");
    if (this.loop?.isSegment) {
      const timeInLoop = clamp(this.time, this.loop.start, this.loop.end - TIME_TOLERANCE_SECONDS);
      this.#setLoop(findMusic(this.segments, timeInLoop), true);
    }
  }

  /** Display an uncommitted edit, or the committed structure again if `structure` is null. */
  previewEdit(structure) {
    this.#previewStructure = structure;
    this.emit("edit");
  }

  /** Commit an edit, and show `message`. With `amendsLastEdit`, it is undone together with the last one. */
  commitEdit(structure, message, amendsLastEdit = false) {
    const hasEditedPhrases = structure.hasEditedPhrases || this.level === "phrases";
    this.history.push({ ...structure, hasEditedPhrases }, amendsLastEdit);
    this.refreshViews();
    showNotice(message);
  }

  /** Update the views and the loop after a change of the history. */
  refreshViews() {
    if (!this.history.structure.phrases.length) this.level = "sections";
    this.previewEdit(null);
    this.emit("history");
    if (!this.loop?.isSegment) return;
    const wasBeforeLoopEnd = this.time < this.loop.end;
    this.#setLoop(getSegment(this.segments, getMidpoint(this.loop)), true);
    if (wasBeforeLoopEnd && this.time >= this.loop.end) this.seek(this.loop.start);
  }

  #enterLoop(range, isSegment) {
    const isInside = containsTime(range, this.time);
    this.#setLoop(range, isSegment);
    if (!isInside) this.seek(range.start);
  }

  #setLoop(range, isSegment) {
    this.loop = range && { start: range.start, end: range.end, isSegment };
    this.playback.setLoop(this.loop);
    this.emit("move");
  }

  #animatePlayhead() {
    this.emit("move");
    cancelAnimationFrame(this.#animationFrame);
    if (this.playback.isPlaying) this.#animationFrame = requestAnimationFrame(() => this.#animatePlayhead());
  }
}

const session = new Session();
