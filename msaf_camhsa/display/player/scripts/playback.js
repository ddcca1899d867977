// Plays the track as short spans that are scheduled ahead on the audio clock. A loop only selects the next span, so it
// is sample-accurate. The end of a span schedules more, without a timer, so a hidden tab plays like any other.
//
// A span plays the track's samples `start` to `end` for `length` samples from `clockStart` on the audio clock.
// In a count-in, `end` equals `start`.

const MAX_SPAN_SECONDS = 2;  // of the track
const LOOKAHEAD_SECONDS = 8;  // longer than any span plays
const SCHEDULING_DELAY_SECONDS = 0.04;  // the minimum time to start or stop a span
const FADE_SECONDS = 0.004;  // removes the click at a discontinuity

class Playback {
  #context;
  #pausedTime = 0;
  #speed = 1;
  #loop = null;  // { start, end } in samples
  #getCountIn = null;
  // While playing: { output, spans, start, speed, hasCountIn, isLooping, scheduler }.
  // Rescheduling replaces `scheduler`, which cancels the pending work of the previous one.
  #stream = null;

  /** `onChange` is called when playback starts, seeks or stops. */
  constructor(onChange) {
    this.onChange = onChange;
  }

  get isPlaying() { return this.#stream !== null; }
  get isBuffering() { return this.isPlaying && !this.#stream.spans.length; }
  get isWaitingForOutput() { return this.isPlaying && this.#context.state !== "running"; }

  /** The audible position in seconds. */
  get time() {
    if (!this.#stream) return this.#pausedTime;
    const { spans, start, speed } = this.#stream;
    const audibleClock = this.#clock - toSamples(this.#context.outputLatency ?? 0);
    const span = spans.findLast(({ clockStart }) => clockStart <= audibleClock);
    if (!span) return start / sampleRate;
    // The position stays before the span's end, which at the end of a loop is the next segment's start.
    const position = span.start + (audibleClock - span.clockStart) * speed;
    return clamp(position, span.start, span.end - toSamples(TIME_TOLERANCE_SECONDS)) / sampleRate;
  }

  get #clock() { return toSamples(this.#context.currentTime); }

  play(time, hasCountIn = false) {
    this.#stopStream();
    this.#resumeContext();
    const output = new GainNode(this.#context);
    output.connect(this.#context.destination);
    this.#stream = { output, spans: [], start: toSamples(time), speed: this.#speed, hasCountIn };
    this.#reschedule();
    this.onChange();
  }

  pause(time = this.time) {
    this.#stopStream();
    this.#pausedTime = time;
    this.onChange();
  }

  seek(time) {
    if (this.isPlaying) this.play(time);
    else this.pause(time);
  }

  setSpeed(speed) {
    this.#speed = speed;
    this.seek(this.time);
  }

  /** Loop `range`, { start, end } in seconds, or stop looping if it is null. Playback is not interrupted. */
  setLoop(range) {
    const loop = range && { start: toSamples(range.start), end: toSamples(range.end) };
    if (loop?.start === this.#loop?.start && loop?.end === this.#loop?.end) return;
    this.#loop = loop;
    if (this.#stream) this.#reschedule();
  }

  /** Enable the count-in with a function from a time in seconds to its clicks, or disable it with null. */
  setCountIn(getCountIn) {
    this.#getCountIn = getCountIn;
    if (this.#stream) this.#reschedule();
  }

  #resumeContext() {
    if (navigator.audioSession) navigator.audioSession.type = "playback";  // ignores an iPhone's mute switch
    if (!this.#context || this.#context.state === "closed") {
      this.#context = new AudioContext({ sampleRate, latencyHint: "playback" });
      // The system suspends the context during a phone call, or when another app takes the audio output.
      this.#context.onstatechange = () => { if (this.isWaitingForOutput) this.pause(); };
    }
    this.#context.resume().catch(() => this.pause());
  }

  #stopStream() {
    if (!this.#stream) return;
    const { output, spans } = this.#stream;
    const now = this.#context.currentTime;
    this.#stream = null;
    output.gain.setTargetAtTime(0, now, FADE_SECONDS);
    for (const span of spans) span.source.stop(now + SCHEDULING_DELAY_SECONDS);
  }

  /** Cancel the spans that have not started, truncate the current one at the loop's end, and schedule again. */
  #reschedule() {
    const stream = this.#stream;
    const earliestClock = this.#clock + toSamples(SCHEDULING_DELAY_SECONDS);
    stream.isLooping = this.#loop !== null && toSamples(this.time) < this.#loop.end;
    while (stream.spans.at(-1)?.clockStart > earliestClock) stream.spans.pop().source.stop();
    const span = stream.spans.at(-1);
    if (span && stream.isLooping && span.end > this.#loop.end) {
      const earliestEnd = span.start + Math.round((earliestClock - span.clockStart) * stream.speed);
      span.end = Math.min(Math.max(this.#loop.end, earliestEnd), span.end);
      span.readPosition = span.end;
      span.length = Math.round((span.end - span.start) / stream.speed);
      span.source.stop((span.clockStart + span.length) / sampleRate);
    }
    stream.scheduler = { isRunning: false };
    this.#scheduleSpans(stream);
  }

  async #scheduleSpans(stream) {
    const { scheduler, spans } = stream;
    const isCancelled = () => this.#stream !== stream || stream.scheduler !== scheduler;
    if (scheduler.isRunning) return;
    scheduler.isRunning = true;
    try {
      while (!isCancelled()) {
        while (spans[1]?.clockStart < this.#clock - sampleRate) spans.shift();
        const interval = this.#selectNextInterval(stream);
        if (!interval) break;
        const audio = await this.#renderSpan(stream, interval);
        if (!isCancelled()) this.#startSpan(stream, interval, audio);
      }
    } catch (error) {
      // Playback continues up to the chunk that cannot be decoded.
      if (!isCancelled() && this.#hasPlayedAll(stream)) {
        this.pause();
        showNotice(`The audio cannot be played from ${formatTimestamp(this.time)}: ${error.message}.`, 15);
      }
    }
    scheduler.isRunning = false;
  }

  #hasPlayedAll(stream) {
    return stream.spans.at(-1)?.hasEnded ?? true;
  }

  /** Return { start, end, isWrap, clicks } of the next span, or null if the lookahead is full or the track ends. */
  #selectNextInterval(stream) {
    const previous = stream.spans.at(-1);
    if (previous && previous.clockStart + previous.length > this.#clock + toSamples(LOOKAHEAD_SECONDS)) return null;
    const position = previous?.end ?? stream.start;
    const limit = stream.isLooping ? this.#loop.end : toSamples(duration);
    const isWrap = position >= limit;
    if (isWrap && !stream.isLooping) {
      if (this.#hasPlayedAll(stream)) this.pause(duration);
      return null;
    }
    const start = isWrap ? this.#loop.start : position;
    const needsCountIn = previous ? isWrap : stream.hasCountIn;
    const clicks = needsCountIn ? this.#getCountIn?.(start / sampleRate) : undefined;
    if (clicks?.length) return { start, end: start, isWrap, clicks };
    const end = Math.min(start + toSamples(MAX_SPAN_SECONDS), chunkEnds[getChunkIndex(start)] ?? Infinity, limit);
    return { start, end, isWrap };
  }

  async #renderSpan({ spans, speed }, { start, end, isWrap, clicks }) {
    const previousPosition = spans.at(-1)?.readPosition;
    const readPosition = isWrap ? start : previousPosition;
    const audio = clicks ? renderCountIn(clicks, speed) : await renderInterval(start, end, speed, readPosition);
    if (isWrap && previousPosition !== undefined) {
      crossfadeChannels(await readSamples(previousPosition, previousPosition + toSamples(FADE_SECONDS)), audio.channels);
    }
    return audio;
  }

  #startSpan(stream, { start, end }, { channels, readPosition }) {
    const previous = stream.spans.at(-1);
    const isContiguous = previous !== undefined && previous.clockStart + previous.length >= this.#clock;
    const followsSilence = !isContiguous || previous.readPosition === undefined;
    if (followsSilence) crossfadeChannels(createChannels(toSamples(FADE_SECONDS)), channels);
    const length = channels[0].length;
    const buffer = new AudioBuffer({ length, numberOfChannels: channelCount, sampleRate });
    channels.forEach((channel, index) => buffer.copyToChannel(channel, index));
    const source = new AudioBufferSourceNode(this.#context, { buffer });
    const clockStart = isContiguous ? previous.clockStart + previous.length : this.#clock + toSamples(SCHEDULING_DELAY_SECONDS);
    const span = { start, end, length, clockStart, readPosition, source, hasEnded: false };
    source.onended = () => {
      span.hasEnded = true;
      if (this.#stream === stream) this.#scheduleSpans(stream);
    };
    source.connect(stream.output);
    source.start(clockStart / sampleRate);
    stream.spans.push(span);
    if (!previous) this.onChange();
  }
}
