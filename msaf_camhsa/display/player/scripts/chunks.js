// Decodes the audio chunks at the end of the page. Positions are sample indices in the track.

const MAX_CACHED_CHUNKS = 8;
const { sampleRate, channelCount, chunkEnds } = settings;
const toSamples = seconds => Math.round(seconds * sampleRate);
const getChunkIndex = sample => bisectRight(chunkEnds, sample);
const getChunkStart = index => chunkEnds[index - 1] ?? 0;
const createChannels = length => Array.from({ length: channelCount }, () => new Float32Array(length));

// It runs at the audio's sample rate, so that chunks join exactly, and needs no user gesture.
const decoder = new OfflineAudioContext(1, 1, sampleRate);
const chunkCache = new Map();  // least recently used first

/** Resolve when the browser has parsed more of the page, or all of it. */
function waitForParser() {
  return new Promise(resolve => {
    const observer = new MutationObserver(finishWaiting);
    function finishWaiting() {
      observer.disconnect();
      document.removeEventListener("readystatechange", finishWaiting);
      resolve();
    }
    observer.observe(document.body, { childList: true });
    document.addEventListener("readystatechange", finishWaiting);
  });
}

async function readChunkBytes(index) {
  const isParsed = () => Boolean(getElement(`chunk-${index}`)?.nextSibling);
  while (document.readyState === "loading" && !isParsed()) await waitForParser();
  if (!isParsed()) throw new Error("the file is incomplete");
  const binary = atob(getElement(`chunk-${index}`).textContent);
  const bytes = new Uint8Array(binary.length);
  for (let offset = 0; offset < binary.length; offset++) bytes[offset] = binary.charCodeAt(offset);
  return bytes;
}

/**
 * Decode a chunk to { buffer, start }, where `start` is the position of the buffer's first sample.
 * Decoders drop different amounts of the pre-roll, so `start` is computed from the chunk's end.
 */
async function decodeChunk(index) {
  const buffer = await decoder.decodeAudioData((await readChunkBytes(index)).buffer);
  return { buffer, start: chunkEnds[index] - buffer.length };
}

function getCachedChunk(index) {
  const chunk = chunkCache.get(index) ?? decodeChunk(index);
  chunkCache.delete(index);
  chunkCache.set(index, chunk);
  if (chunkCache.size > MAX_CACHED_CHUNKS) chunkCache.delete(chunkCache.keys().next().value);
  return chunk;
}

/** Return the samples from `start` to `end`, as one Float32Array per channel. Outside the audio they are 0. */
async function readSamples(start, end) {
  const channels = createChannels(end - start);
  for (let index = getChunkIndex(start); index < chunkEnds.length && getChunkStart(index) < end; index++) {
    const chunk = await getCachedChunk(index);
    const copyStart = Math.max(start, getChunkStart(index), chunk.start);
    channels.forEach((channel, channelIndex) => {
      const samples = chunk.buffer.getChannelData(Math.min(channelIndex, chunk.buffer.numberOfChannels - 1));
      if (copyStart < end) channel.set(samples.subarray(copyStart - chunk.start, end - chunk.start), copyStart - start);
    });
  }
  return channels;
}
