// Queries on a beat grid, which may be empty, have pauses and change tempo. Times are in seconds.

const MAX_BEAT_SECONDS = 2;  // a longer interval between beats is a pause

class BeatGrid {
  /** Takes the beat fields of the JSON format. */
  constructor({ beats, downbeats, tempo, beats_per_bar }) {
    this.fields = { beats, downbeats, tempo, beats_per_bar };
    this.beats = beats;
    this.downbeats = downbeats;
    this.beatsPerBar = beats_per_bar ?? 4;
    this.beatSeconds = 60 / (tempo ?? 120);
  }

  /** Return the index of the last beat at or before `time`, or -1. */
  getBeatIndex(time) {
    return bisectRight(this.beats, time + TIME_TOLERANCE_SECONDS) - 1;
  }

  /** Return the number of the bar that contains `time`, from 1, or 0 before the first downbeat. */
  getBarNumber(time) {
    return bisectRight(this.downbeats, time + TIME_TOLERANCE_SECONDS);
  }

  /** Return a beat's position in its bar, from 1, as `Structure.beat_positions` does. */
  getBeatPosition(index) {
    const downbeat = this.downbeats[Math.max(this.getBarNumber(this.beats[index]) - 1, 0)];
    const downbeatIndex = downbeat === undefined ? 0 : this.getBeatIndex(downbeat);
    return wrapIndex(index - downbeatIndex, this.beatsPerBar) + 1;
  }

  /** Return a segment's length in bars, as `Structure.bars` does, to two decimals. It is 0 without beats. */
  countBars({ start, end }) {
    const { beats, downbeats } = this;
    const startIndex = bisectRight(beats, start - settings.beatTolerance);
    const endIndex = bisectRight(beats, end - settings.beatTolerance);
    if (endIndex <= startIndex) return 0;
    const barLines = downbeats.slice(
      bisectRight(downbeats, beats[startIndex - 1] ?? -1),
      bisectRight(downbeats, beats[endIndex] ?? Infinity),
    );
    const wholeBarCount = Math.max(barLines.length - 1, 0);
    const wholeBarBeatCount = wholeBarCount ? this.getBeatIndex(barLines.at(-1)) - this.getBeatIndex(barLines[0]) : 0;
    return Number((wholeBarCount + (endIndex - startIndex - wholeBarBeatCount) / this.beatsPerBar).toFixed(2));
  }

  /** Return { start, end } of the bars `firstBar` to `lastBar` inclusive, without a pause that follows them. */
  getBarRange(firstBar, lastBar) {
    const nextDownbeat = this.downbeats[lastBar] ?? Infinity;
    const lastBeat = this.beats.findLast(beat => beat < nextDownbeat);
    const end = nextDownbeat - lastBeat <= MAX_BEAT_SECONDS ? nextDownbeat : lastBeat + this.beatSeconds;
    return { start: this.downbeats[firstBar - 1], end: Math.min(end, duration) };
  }

  /** Format `time` as "bar 3, beat 2". In a pause the result is empty. */
  formatPosition(time) {
    const index = this.getBeatIndex(time);
    if (index < 0 || time - this.beats[index] > MAX_BEAT_SECONDS) return "";
    const barNumber = this.getBarNumber(time);
    const beatText = `beat ${this.getBeatPosition(index)}`;
    return barNumber ? `bar ${barNumber}, ${beatText}` : beatText;
  }

  #getLines(usesBars) {
    if (usesBars) return { lines: this.downbeats, maxInterval: MAX_BEAT_SECONDS * this.beatsPerBar };
    return { lines: this.beats, maxInterval: MAX_BEAT_SECONDS };
  }

  /** Return the nearest beat, or the nearest downbeat if `usesBars`. In a pause, return undefined. */
  findNearestBeat(time, usesBars = false) {
    const { lines, maxInterval } = this.#getLines(usesBars);
    const index = bisectRight(lines, time);
    const previous = lines[index - 1] ?? -Infinity;
    const next = lines[index] ?? Infinity;
    const nearest = time - previous <= next - time ? previous : next;
    if (next - previous <= maxInterval || Math.abs(nearest - time) <= this.beatSeconds / 2) return nearest;
    return usesBars ? this.findNearestBeat(time) : undefined;
  }

  /** Return the next beat in `direction` (1 or -1), or the next downbeat if `usesBars`. In a pause, return undefined. */
  findNextBeat(time, direction, usesBars = false) {
    const { lines, maxInterval } = this.#getLines(usesBars);
    const index = bisectRight(lines, time + direction * TIME_TOLERANCE_SECONDS);
    const next = direction > 0 ? lines[index] : lines[index - 1];
    return Math.abs(next - time) <= maxInterval ? next : undefined;
  }

  /** Return one bar of clicks that leads to the first beat from `time` on, as { secondsBefore, isAccented }. */
  buildCountIn(time) {
    const index = bisectRight(this.beats, time - settings.beatTolerance);
    const firstBeat = this.beats[index];
    if (firstBeat === undefined || firstBeat - time > MAX_BEAT_SECONDS) return [];
    const interval = (this.beats[index + 1] ?? Infinity) - firstBeat;
    const period = interval <= MAX_BEAT_SECONDS ? interval : this.beatSeconds;
    const clicks = Array.from({ length: this.beatsPerBar }, (_, clickIndex) => ({
      secondsBefore: time - firstBeat + (this.beatsPerBar - clickIndex) * period,
      isAccented: (this.getBeatPosition(index) - 1 + clickIndex) % this.beatsPerBar === 0,
    }));
    return clicks.filter(click => click.secondsBefore > TIME_TOLERANCE_SECONDS);
  }
}

/** Return a structure's corrected grid, or else the analysed one. */
const getGrid = structure => new BeatGrid(structure.grid ?? analysis);
