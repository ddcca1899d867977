"""Synthesised audio files for the speed and batch benchmarks."""

from fractions import Fraction

import av
import numpy as np

from msaf_camhsa.training.synthesis.demo import SAMPLE_RATE, compose_song

CODECS = {".mp3": "libmp3lame", ".flac": "flac", ".m4a": "aac", ".opus": "libopus", ".wav": "pcm_s16le"}


def generate_medley(seconds, seed=0):
    """Yield mono songs at `SAMPLE_RATE` in random keys and tempi, `seconds` in total."""
    rng = np.random.default_rng(seed)
    remaining_count = round(seconds * SAMPLE_RATE)
    while remaining_count > 0:
        samples, _ = compose_song(
            seed=rng.integers(1 << 30), key=int(rng.integers(43, 55)), tempo=rng.integers(56, 130)
        )
        yield samples[:remaining_count]
        remaining_count -= len(samples)


def write_audio(path, blocks, *, sample_rate=44100, layout="stereo"):
    """Encode mono blocks at `SAMPLE_RATE` with the codec for the suffix of `path`, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".opus":
        sample_rate = 48000
    options = {"compression_level": "7", "abr": "1"} if path.suffix == ".mp3" else {}
    with av.open(str(path), "w") as container:
        stream = container.add_stream(CODECS[path.suffix], sample_rate, options, layout=layout)
        stream.codec_context.bit_rate = 96000 * stream.codec_context.layout.nb_channels
        for block in blocks:
            frame = av.AudioFrame.from_ndarray(block[None].astype(np.float32), "flt", "mono")
            frame.sample_rate = SAMPLE_RATE
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def copy_mp3(source_path, path, seconds):
    """Write `seconds` of an MP3 to `path` without re-encoding, looping it if necessary, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(source_path)) as source, av.open(str(path), "w") as container:
        stream = container.add_stream_from_template(source.streams.audio[0])
        payloads = [bytes(packet) for packet in source.demux(audio=0) if packet.size]
        sample_rate = source.streams.audio[0].codec_context.sample_rate
        frame_samples = 1152 if sample_rate >= 32000 else 576
        for index in range(round(seconds * sample_rate / frame_samples)):
            packet = av.Packet(payloads[index % len(payloads)])
            packet.stream = stream
            packet.time_base = Fraction(1, sample_rate)
            packet.pts = packet.dts = index * frame_samples
            container.mux(packet)
    return path
