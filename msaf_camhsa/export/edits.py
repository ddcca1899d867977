"""Writes a track at another length."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ..audio.source import Audio
from ..editing.alignment import CROSSFADE_SECONDS
from ..editing.retargeting import plan_edit
from ..structure import Structure
from ..utils.files import PathLike
from .clip_source import AudioFile, open_clip_source
from .clips import apply_fades
from .encoding import open_audio_writer, select_encoding
from .splicing import SampleSpool, mix_crossfade, spool_samples

_MIN_FADE_SECONDS = 0.005
_MAX_FADE_IN_SECONDS = 0.3
_MAX_FADE_OUT_SECONDS = 1.5


def _join_intervals(spool: SampleSpool, intervals: Sequence[tuple[int, int]], radius: int) -> Iterator[np.ndarray]:
    """Yield the samples of `intervals`, with a crossfade of `radius` samples on each side of each splice."""
    position = intervals[0][0]
    for (_, exit_sample), (entry_sample, _) in itertools.pairwise(intervals):
        yield from spool.read_blocks(position, exit_sample - radius)
        position = entry_sample + radius
        yield mix_crossfade(
            spool.read(exit_sample - radius, exit_sample + radius), spool.read(entry_sample - radius, position)
        )
    yield from spool.read_blocks(position, intervals[-1][1])


def format_intervals(intervals: Sequence[tuple[float, float]]) -> str:
    """Format an edit's source intervals as CSV, each with its start in the result. All times are in seconds."""
    lines = ["source_start,source_end,output_start"]
    output_start = 0.0
    for start, end in intervals:
        lines.append(f"{start:.6f},{end:.6f},{output_start:.6f}")
        output_start += end - start
    return "\n".join(lines) + "\n"


def write_retargeted(
    structure: Structure, audio: AudioFile, path: PathLike, *, seconds: float
) -> list[tuple[float, float]]:
    """Shorten or lengthen a track to an exact length, without changing its tempo.

    The result keeps the track's opening, its ending and a chorus. It jumps between matching beats at the same
    position in the bar, outside the sung lines or between the same words of two choruses.

    Args:
        structure: The track's structure. Beats and vocals that a loaded one lacks are estimated from `audio`.
        audio: The track: a path, a file's bytes or a binary file.
        path: The file to write, which is replaced if it exists: .wav, .flac, .mp3, .m4a, .ogg or .aiff.
        seconds: The result's length.

    Returns:
        The start and end of each source interval in seconds, in playing order. A crossfade of 30 ms is centred on
        each splice.

    Raises:
        InputError: If there is no good edit of this length; the message gives the nearest length that works. Also if
            `audio` cannot be decoded, or `path` is the track or has another suffix.

    Example:
        >>> write_retargeted(analyze("song.mp3"), "song.mp3", "minute.wav", seconds=60)  # doctest: +SKIP
        [(0.2, 19.0), (142.4, 183.6)]
    """
    source = open_clip_source(audio)
    source.check_not_overwritten(path)
    encoding = select_encoding(path, source.sample_rate, source.layout, is_24_bit=source.is_24_bit)
    sample_rate = encoding.sample_rate
    edit = plan_edit(structure, Audio(source.file), sample_rate, seconds)
    intervals = [(round(start * sample_rate), round(end * sample_rate)) for start, end in edit.intervals]
    sample_count = sum(end - start for start, end in intervals)
    radius = max(round(CROSSFADE_SECONDS / 2 * sample_rate), 1)
    fade_in = np.clip(edit.trimmed_opening, _MIN_FADE_SECONDS, _MAX_FADE_IN_SECONDS) * sample_rate
    fade_out = np.clip(2 * edit.trimmed_ending, _MIN_FADE_SECONDS, _MAX_FADE_OUT_SECONDS) * sample_rate
    padded_intervals = [(start - radius, end + radius) for start, end in set(intervals)]
    with (
        spool_samples(source, encoding, padded_intervals, Path(path).parent) as spool,
        open_audio_writer(path, encoding) as write_block,
    ):
        offset = 0
        for block in _join_intervals(spool, intervals, radius):
            write_block(apply_fades(block, offset, sample_count, fade_in, fade_out))
            offset += len(block)
    return edit.intervals
