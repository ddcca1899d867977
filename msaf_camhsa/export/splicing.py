"""Reads a track's samples in any order, and joins them with crossfades."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from ..features.spectra import EPSILON
from .clip_source import ClipSource
from .encoding import Encoding

_BLOCK_SAMPLES = 1 << 17
_SAMPLE_BYTES = np.dtype(np.float32).itemsize


@dataclass(frozen=True)
class SampleSpool:
    """A temporary `file` of float32 samples × `n_channels`, which starts at the track's sample `first_sample`."""

    file: IO[bytes]
    n_channels: int
    first_sample: int

    def read(self, start: int, end: int) -> np.ndarray:
        """Return the track's samples from `start` to `end`, with zeros outside the track."""
        samples = np.zeros((end - start, self.n_channels), np.float32)
        padding = max(self.first_sample - start, 0)
        self.file.seek((start + padding - self.first_sample) * self.n_channels * _SAMPLE_BYTES)
        contents = self.file.read(samples[padding:].nbytes)
        stored = np.frombuffer(contents, np.float32).reshape(-1, self.n_channels)
        samples[padding : padding + len(stored)] = stored
        return samples

    def read_blocks(self, start: int, end: int) -> Iterator[np.ndarray]:
        """Yield the samples from `start` to `end` in blocks."""
        for block_start in range(start, end, _BLOCK_SAMPLES):
            yield self.read(block_start, min(block_start + _BLOCK_SAMPLES, end))


@contextmanager
def spool_samples(
    source: ClipSource, encoding: Encoding, intervals: list[tuple[int, int]], directory: Path
) -> Iterator[SampleSpool]:
    """Decode the samples in `intervals` to an anonymous file in `directory`. The rest of the file is sparse.

    A compressed track cannot be sought to the sample, and a long one does not fit in memory.
    """
    first_sample = max(min(start for start, _ in intervals), 0)
    last_sample = max(end for _, end in intervals)
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=directory, prefix=".") as file:
        block_start = 0
        for block in source.read_blocks(encoding.sample_rate, encoding.n_channels):
            block_end = block_start + len(block)
            if any(start < block_end and block_start < end for start, end in intervals):
                file.seek(max(block_start - first_sample, 0) * encoding.n_channels * _SAMPLE_BYTES)
                file.write(block[max(first_sample - block_start, 0) :].astype(np.float32, copy=False).tobytes())
            if block_end >= last_sample:
                break
            block_start = block_end
        yield SampleSpool(file, encoding.n_channels, first_sample)


def mix_crossfade(outgoing: np.ndarray, incoming: np.ndarray) -> np.ndarray:
    """Fade between two blocks of samples × channels at constant power, whether or not they are correlated."""
    energy = np.sqrt(np.square(outgoing, dtype=float).sum() * np.square(incoming, dtype=float).sum())
    correlation = max((outgoing * incoming).sum(dtype=float) / (energy + EPSILON), 0)
    incoming_gains = np.sin(np.pi / 2 * (np.arange(len(incoming)) + 0.5) / len(incoming))[:, None] ** 2
    outgoing_gains = 1 - incoming_gains
    powers = outgoing_gains**2 + incoming_gains**2 + 2 * correlation * outgoing_gains * incoming_gains
    return (outgoing_gains * outgoing + incoming_gains * incoming) / np.sqrt(powers)
