// Renders audio for playback: the track at any speed, and count-in clicks. Positions and lengths are in samples.
//
// Speed is changed by waveform similarity overlap-add (WSOLA), which preserves pitch. A media element can do that too,
// but it cannot loop or join chunks without a gap.

const HOP_LENGTH = toSamples(0.025);
const SEARCH_RADIUS = toSamples(0.0125);  // half a period at 40 Hz
const SEARCH_STRIDE = Math.ceil(sampleRate / 12000);
const CLICK_LENGTH = toSamples(0.04);

/** Return the position within `radius` of `center`, in steps of `step`, whose samples best match those at `target`. */
function findBestMatch(samples, target, length, { center, radius, step }) {
  let bestPosition = center;
  let bestScore = -Infinity;
  for (let position = center - radius; position <= center + radius; position += step) {
    let correlation = 0;
    let energy = 1e-9;
    for (let offset = 0; offset < length; offset += SEARCH_STRIDE) {
      correlation += samples[position + offset] * samples[target + offset];
      energy += samples[position + offset] ** 2;
    }
    const score = correlation / Math.sqrt(energy);
    if (score > bestScore) {
      bestScore = score;
      bestPosition = position;
    }
  }
  return bestPosition;
}

/**
 * Render the track from `start` to `end` at `speed`, as { channels, readPosition }.
 * `readPosition` is the position that seamlessly follows the output. Pass it on to render the next interval.
 */
async function renderInterval(start, end, speed, readPosition = start) {
  if (speed === 1) return { channels: await readSamples(start, end), readPosition: end };
  const inputStart = start - 4 * HOP_LENGTH;
  const input = await readSamples(inputStart, end + 4 * HOP_LENGTH);
  const mono = input[0].map((sample, index) => sample + input.at(-1)[index]);
  const length = Math.max(Math.round((end - start) / speed), 1);
  const channels = createChannels(length);
  const hopCount = Math.ceil(length / HOP_LENGTH);
  let source = readPosition - inputStart;
  for (let hopIndex = 0; hopIndex < hopCount; hopIndex++) {
    const hopStart = Math.round(hopIndex * length / hopCount);
    const hopLength = Math.round((hopIndex + 1) * length / hopCount) - hopStart;
    // Each hop crossfades from the continuation of the output to similar samples that end at the nominal position.
    let match = source;
    if (hopLength >= HOP_LENGTH / 2) {  // a shorter crossfade would click
      const nominal = Math.round(start - inputStart + (hopStart + hopLength) * speed - hopLength);
      match = findBestMatch(mono, source, hopLength, { center: nominal, radius: SEARCH_RADIUS, step: SEARCH_STRIDE });
      match = findBestMatch(mono, source, hopLength, { center: match, radius: SEARCH_STRIDE - 1, step: 1 });
    }
    channels.forEach((channel, channelIndex) => {
      const samples = input[channelIndex];
      for (let offset = 0; offset < hopLength; offset++) {
        const gain = offset / hopLength;
        channel[hopStart + offset] = (1 - gain) * samples[source + offset] + gain * samples[match + offset];
      }
    });
    source = match + hopLength;
  }
  return { channels, readPosition: source + inputStart };
}

/** Render the result of `BeatGrid.buildCountIn` at `speed`, as { channels }. */
function renderCountIn(clicks, speed) {
  const length = toSamples(clicks[0].secondsBefore / speed);
  const channels = createChannels(length);
  for (const { secondsBefore, isAccented } of clicks) {
    const clickStart = length - toSamples(secondsBefore / speed);
    const radiansPerSample = 2 * Math.PI * (isAccented ? 1500 : 1000) / sampleRate;
    const click = Float32Array.from(
      { length: Math.min(CLICK_LENGTH, length - clickStart) },
      (_, offset) => 0.6 * (1 - offset / CLICK_LENGTH) * Math.sin(radiansPerSample * offset),
    );
    for (const channel of channels) channel.set(click, clickStart);
  }
  return { channels };
}

/** Crossfade in place from `previousChannels` into the start of `channels`. */
function crossfadeChannels(previousChannels, channels) {
  channels.forEach((channel, channelIndex) => {
    const previous = previousChannels[channelIndex];
    for (let offset = 0; offset < Math.min(previous.length, channel.length); offset++) {
      const gain = offset / previous.length;
      channel[offset] = (1 - gain) * previous[offset] + gain * channel[offset];
    }
  });
}
