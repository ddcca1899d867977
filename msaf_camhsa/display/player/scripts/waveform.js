// Measures the track's power chunk by chunk, and draws the visible waveform with the beat grid and the time ruler.

const FRAME_LENGTH = 256;  // samples per power value
const PEAK_FRAME_COUNT = 8;  // frames over which the peak power is averaged
const COLUMN_WIDTH = 2;  // pixels
const RULER_HEIGHT = 18;
const RULER_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800];  // seconds
const framePowers = new Float32Array(Math.ceil(chunkEnds.at(-1) / FRAME_LENGTH));  // summed over the channels
const pendingChunks = new Set(chunkEnds.keys());
let peakPower = 1e-6;

function getMeanPower(startFrame, endFrame) {
  let sum = 0;
  for (let frame = startFrame; frame < endFrame; frame++) sum += framePowers[frame] ?? 0;
  return sum / (endFrame - startFrame);
}

function measureChunk({ buffer, start }, chunkIndex) {
  const startFrame = Math.ceil(getChunkStart(chunkIndex) / FRAME_LENGTH);
  const endFrame = Math.ceil(chunkEnds[chunkIndex] / FRAME_LENGTH);
  for (let channel = 0; channel < buffer.numberOfChannels; channel++) {
    const samples = buffer.getChannelData(channel);
    for (let frame = startFrame; frame < endFrame; frame++) {
      const offset = frame * FRAME_LENGTH - start;
      const endOffset = Math.min(offset + FRAME_LENGTH, samples.length);
      let sum = 0;
      for (let index = Math.max(offset, 0); index < endOffset; index++) sum += samples[index] * samples[index];
      framePowers[frame] += sum / FRAME_LENGTH;
    }
  }
  for (let frame = startFrame; frame < endFrame; frame += PEAK_FRAME_COUNT) {
    peakPower = Math.max(peakPower, getMeanPower(frame, frame + PEAK_FRAME_COUNT));
  }
}

/** Measure every chunk, the visible ones first, without retaining its samples. */
async function measureTrack(onVisibleChange) {
  while (pendingChunks.size) {
    const firstVisibleIndex = getChunkIndex(toSamples(viewport.start));
    const index = [...pendingChunks].find(candidate => candidate >= firstVisibleIndex) ?? [...pendingChunks].at(-1);
    // A chunk that cannot be decoded is drawn flat. Playing it shows the error.
    await decodeChunk(index).then(chunk => measureChunk(chunk, index), () => {});
    pendingChunks.delete(index);
    const isVisible = chunkEnds[index] > toSamples(viewport.start) && getChunkStart(index) <= toSamples(viewport.end);
    if (isVisible || !pendingChunks.size) onVisibleChange();
  }
}

const toCanvasX = time => (time - viewport.start) * viewport.pixelsPerSecond;

/** Return { time, number } for the visible `times`, numbered from 1. */
function getVisibleLines(times) {
  const startIndex = bisectRight(times, viewport.start - 40 / viewport.pixelsPerSecond);
  return times.slice(startIndex, bisectRight(times, viewport.end)).map((time, index) => ({ time, number: startIndex + index + 1 }));
}

function drawGrid(context, height) {
  const { beats, downbeats, beatSeconds, beatsPerBar } = session.grid;
  const beatWidth = beatSeconds * viewport.pixelsPerSecond;
  const barWidth = beatWidth * beatsPerBar;
  const barsPerNumber = 2 ** Math.max(Math.ceil(Math.log2(44 / barWidth)), 0);
  const gridBottom = height - RULER_HEIGHT;

  function drawLine(time, top, bottom, opacity) {
    context.globalAlpha = opacity;
    context.fillRect(Math.round(toCanvasX(time)), top, 1, bottom - top);
    context.globalAlpha = 1;
  }

  if (beatWidth >= 6) for (const { time } of getVisibleLines(beats)) drawLine(time, RULER_HEIGHT, gridBottom, 0.14);
  for (const { time, number } of getVisibleLines(downbeats)) {
    if ((number - 1) % barsPerNumber === 0) {
      drawLine(time, 4, gridBottom, 0.4);
      context.fillText(number === 1 && barWidth * barsPerNumber > 40 ? "bar 1" : number, toCanvasX(time) + 4, 13);
    } else if (barWidth >= 6) {
      drawLine(time, RULER_HEIGHT, gridBottom, 0.22);
    }
  }
  const step = RULER_STEPS.find(seconds => seconds * viewport.pixelsPerSecond >= 64) ?? RULER_STEPS.at(-1);
  for (let time = Math.floor(viewport.start / step) * step; time < viewport.end; time += step) {
    drawLine(time, gridBottom + 3, height - 2, 0.4);
    context.fillText(formatTimestamp(time), toCanvasX(time) + 4, height - 4);
  }
}

/** Draw the measured columns in their sections' colours, and a labelled placeholder for the pending ones. */
function drawColumns(context, height, placeholderColor) {
  const { pixelsPerSecond, width } = viewport;
  const scrollLeft = viewport.start * pixelsPerSecond;
  const maxHeight = height - 2 * RULER_HEIGHT;
  const getFrame = x => Math.floor(x / pixelsPerSecond * sampleRate / FRAME_LENGTH);
  let placeholderLeft;
  // Columns are aligned to the track, not to the viewport, so that they do not flicker during scrolling.
  for (let x = Math.floor(scrollLeft / COLUMN_WIDTH) * COLUMN_WIDTH; x < scrollLeft + width; x += COLUMN_WIDTH) {
    const time = (x + COLUMN_WIDTH / 2) / pixelsPerSecond;
    const isPending = pendingChunks.has(getChunkIndex(toSamples(time)));
    const power = getMeanPower(getFrame(x), Math.max(getFrame(x + COLUMN_WIDTH), getFrame(x) + 1));
    const columnHeight = isPending ? maxHeight : clamp(1.2 * maxHeight * Math.sqrt(power / peakPower), 1, maxHeight);
    if (isPending) placeholderLeft ??= x - scrollLeft;
    context.globalAlpha = isPending ? 0.15 : 1;
    context.fillStyle = isPending ? placeholderColor : getSegmentColor(getSegment(session.structure.sections, time), "sections");
    context.fillRect(Math.round(x - scrollLeft), (height - columnHeight) / 2, COLUMN_WIDTH, columnHeight);
  }
  context.globalAlpha = 1;
  context.fillStyle = placeholderColor;
  if (placeholderLeft !== undefined) context.fillText("Loading the waveform\u2026", placeholderLeft + 10, height / 2 + 4);
}

function drawWaveform() {
  const canvas = getElement("waveform");
  const height = canvas.clientHeight;
  canvas.style.width = `${viewport.width}px`;
  canvas.width = viewport.width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const { color, fontFamily } = getComputedStyle(canvas);
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = `11px ${fontFamily}`;
  drawColumns(context, height, color);
  context.fillStyle = color;
  drawGrid(context, height);
}

function initializeWaveform() {
  let animationFrame = 0;
  const requestRedraw = () => {
    animationFrame ||= requestAnimationFrame(() => {
      animationFrame = 0;
      drawWaveform();
    });
  };
  session.on(["edit"], requestRedraw);
  viewport.addEventListener("scroll", requestRedraw);
  for (const query of ["(prefers-color-scheme: dark)", "(forced-colors: active)"]) matchMedia(query).onchange = requestRedraw;
  getElement("waveform").setAttribute("aria-busy", true);
  requestRedraw();
  measureTrack(requestRedraw).then(() => getElement("waveform").setAttribute("aria-busy", false));
}
