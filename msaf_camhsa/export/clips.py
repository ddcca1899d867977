"""A structure as audio: clicks on its boundaries and beats, or clips of its sections, chorus or preview."""

import bisect
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..audio.source import Audio
from ..editing.vocals import lacks_vocal_intervals
from ..structure import PREVIEW_SECONDS, Segment, Structure
from ..utils.files import PathLike, write_atomically
from .clip_checksums import CHECKSUM_TAGS, is_unedited_clip, write_checksum
from .clip_source import AudioFile, ClipSource, open_clip_source
from .documents import format_caption
from .encoding import Encoding, open_audio_writer, select_encoding
from .records import read_file_id


@dataclass(frozen=True)
class _Click:
    """A decaying sine wave of `frequency` in Hz, with a peak `amplitude`, that lasts `seconds`."""

    frequency: float
    amplitude: float
    seconds: float


@dataclass(frozen=True)
class _Clip:
    """An interval of the track with its fades, all in seconds, and the file to write."""

    path: Path
    start: float
    end: float
    fade_in: float
    fade_out: float


_MAX_CLICK_SECONDS = 0.1
_SECTION_CLICK = _Click(1000, 0.45, _MAX_CLICK_SECONDS)
_PHRASE_CLICK = _Click(2000, 0.25, _MAX_CLICK_SECONDS)
_DOWNBEAT_CLICK = _Click(3000, 0.25, 0.04)
_BEAT_CLICK = _Click(4000, 0.15, 0.02)
_CLICK_DECAY = 7  # time constants in a click's duration
_LOOP_FADE_SECONDS = 0.002  # inaudible as a fade, and long enough to remove a discontinuity
_PREVIEW_FADE_IN_SECONDS = 0.5  # or until the first sung note
_MIN_PREVIEW_FADE_IN_SECONDS = 0.05
_PREVIEW_FADE_OUT_SECONDS = 2.0
_RESERVED_CHARACTERS = re.compile(r'[<>:"/\\|?*]')
_MAX_CAPTION_BYTES = 120
_SECTION_CLIP_NAME = re.compile(r"\d{2,}[ .]")


def _add_click(block: np.ndarray, onset: int, click: _Click, sample_rate: int) -> None:
    """Add the part of a click that overlaps a mono `block`. `onset` is in samples from the block's start."""
    indices = np.arange(max(onset, 0), min(onset + round(click.seconds * sample_rate), len(block)))
    times = (indices - onset) / sample_rate
    frequency = min(click.frequency, sample_rate / 3)
    envelope = click.amplitude * np.exp(-_CLICK_DECAY * times / click.seconds)
    block[indices] += envelope * np.sin(2 * np.pi * frequency * times)


def write_clicks(structure: Structure, audio: AudioFile, path: PathLike, *, sample_rate: int = 44100) -> None:
    """Write the track in mono, with clicks that rise in pitch from sections to phrases, downbeats and beats.

    Args:
        structure: The track's structure.
        audio: The track: a path, a file's bytes or a binary file.
        path: The file to write, which is replaced if it exists: .wav, .flac, .mp3, .m4a, .ogg or .aiff.
        sample_rate: The output rate in Hz. A lossy format uses the next higher rate that it supports.

    Raises:
        InputError: If `audio` is an array or cannot be decoded, or `path` is the track or has another suffix.
    """
    source = open_clip_source(audio)
    source.check_not_overwritten(path)
    clicks = (
        dict.fromkeys(structure.beats, _BEAT_CLICK)
        | dict.fromkeys(structure.downbeats, _DOWNBEAT_CLICK)
        | {phrase.start: _PHRASE_CLICK for phrase in structure.phrases[1:]}
        | {section.start: _SECTION_CLICK for section in structure.sections[1:]}
    )
    click_times = sorted(clicks)
    encoding = select_encoding(path, sample_rate, "mono")
    output_rate = encoding.sample_rate
    block_start = 0
    with open_audio_writer(path, encoding) as write_block:
        for block in Audio(source.file).iterate_blocks(output_rate):
            mix = 0.5 * block
            first_index = bisect.bisect(click_times, block_start / output_rate - _MAX_CLICK_SECONDS)
            end_index = bisect.bisect(click_times, (block_start + len(block)) / output_rate)
            for time in click_times[first_index:end_index]:
                _add_click(mix, round(time * output_rate) - block_start, clicks[time], output_rate)
            write_block(mix[:, None])
            block_start += len(block)


def apply_fades(block: np.ndarray, offset: int, clip_length: int, fade_in: float, fade_out: float) -> np.ndarray:
    """Fade a block of samples × channels that starts `offset` into a clip. All lengths are in samples."""
    fade_in = min(fade_in, clip_length / 4)
    fade_out = min(fade_out, clip_length / 4)
    if fade_in <= offset and offset + len(block) <= clip_length - fade_out:
        return block
    indices = offset + np.arange(len(block))
    progress = np.minimum(indices / fade_in, (clip_length - 1 - indices) / fade_out).clip(0, 1)
    return block * np.sin(np.pi / 2 * progress)[:, None] ** 2


def _encode_clips(
    source: ClipSource, clips: Sequence[_Clip], encoding: Encoding, tags: Mapping[str, str] | None = None
) -> None:
    """Write `clips`, which are in order and do not overlap, in one pass over the track."""
    sample_rate = encoding.sample_rate
    blocks = source.read_blocks(sample_rate, encoding.n_channels)
    block = np.zeros((0, encoding.n_channels))
    block_start = 0
    for clip in clips:
        start = round(clip.start * sample_rate)
        end = round(clip.end * sample_rate)
        with open_audio_writer(clip.path, encoding, tags=tags) as write_block:
            while True:
                overlap = block[max(start - block_start, 0) : max(end - block_start, 0)]
                if len(overlap):
                    offset = max(block_start - start, 0)
                    fade_in = clip.fade_in * sample_rate
                    fade_out = clip.fade_out * sample_rate
                    write_block(apply_fades(overlap, offset, end - start, fade_in, fade_out))
                if block_start + len(block) >= end:
                    break
                next_block = next(blocks, None)
                if next_block is None:
                    break
                block_start += len(block)
                block = next_block


def _write_interval(
    source: ClipSource, path: PathLike, start: float, end: float, fade_in: float, fade_out: float
) -> None:
    source.check_not_overwritten(path)
    encoding = select_encoding(path, source.sample_rate, source.layout, is_24_bit=source.is_24_bit)
    _encode_clips(source, [_Clip(Path(path), start, end, fade_in, fade_out)], encoding)


def _get_loop_fade(structure: Structure, section: Segment) -> float:
    """Return the fade in seconds. A section with beats has one, so that it joins any other without a discontinuity."""
    return _LOOP_FADE_SECONDS if structure.bars(section) else 0


def _format_clip_stem(number: str, section: Segment) -> str:
    """Return a file name without its suffix that is valid on every file system."""
    caption = _RESERVED_CHARACTERS.sub("_", format_caption(section))
    truncated_caption = caption.encode()[:_MAX_CAPTION_BYTES].decode(errors="ignore").strip()
    return f"{number} {truncated_caption}".rstrip()


def _remove_previous_clips(directory: Path, retained_paths: Sequence[PathLike]) -> None:
    """Remove the unedited section clips in `directory` that are not among `retained_paths`."""
    # File ids are compared instead of names, since the file system may ignore case.
    retained_ids = {read_file_id(path) for path in retained_paths}
    for path in directory.glob("*"):
        if _SECTION_CLIP_NAME.match(path.name) and read_file_id(path) not in retained_ids and is_unedited_clip(path):
            path.unlink()


def write_sections(structure: Structure, audio: AudioFile, folder: PathLike, *, format: str = "wav") -> list[Path]:
    """Write each section except silence and non-music, as `01 A verse.wav` and so on.

    Args:
        structure: The track's structure.
        audio: The track: a path, a file's bytes or a binary file.
        folder: The output directory. Files with the same names are replaced, and the clips of an earlier call are
            removed unless they have been edited or renamed. Other files are kept.
        format: wav, flac, mp3, m4a, ogg or aiff.

    Returns:
        The paths, in the order of the track.

    Raises:
        InputError: If `audio` is an array or cannot be decoded, or `format` is unknown.
    """
    source = open_clip_source(audio)
    source.check_not_overwritten(folder)
    directory = Path(folder)
    encoding = select_encoding(directory / f"*.{format}", source.sample_rate, source.layout, is_24_bit=source.is_24_bit)
    sections = [section for section in structure.sections if section.is_music]
    digit_count = max(len(str(len(sections))), 2)
    paths = [
        directory / f"{_format_clip_stem(str(number).zfill(digit_count), section)}.{format}"
        for number, section in enumerate(sections, 1)
    ]
    with ExitStack() as stack:  # no clip is replaced until all are encoded
        clips = []
        for path, section in zip(paths, sections, strict=True):
            source.check_not_overwritten(path)
            fade = _get_loop_fade(structure, section)
            clips.append(_Clip(stack.enter_context(write_atomically(path)), section.start, section.end, fade, fade))
        _encode_clips(source, clips, encoding, CHECKSUM_TAGS)
        for path, clip in zip(paths, clips, strict=True):
            write_checksum(clip.path, path.name)
    _remove_previous_clips(directory, [*paths, source.path] if source.path else paths)
    return paths


def write_chorus(structure: Structure, audio: AudioFile, path: PathLike) -> Segment:
    """Write `structure.main_chorus` so that it loops, and return it. The arguments are those of `write_clicks`."""
    chorus = structure.main_chorus
    fade = _get_loop_fade(structure, chorus)
    _write_interval(open_clip_source(audio), path, chorus.start, chorus.end, fade, fade)
    return chorus


def write_preview(
    structure: Structure, audio: AudioFile, path: PathLike, *, seconds: float = PREVIEW_SECONDS
) -> tuple[float, float]:
    """Write `structure.preview(seconds)` with fades, and return its start and end in seconds.

    Vocals that a loaded structure lacks are estimated from `audio`. The other arguments are those of `write_clicks`.
    """
    source = open_clip_source(audio)
    source.check_not_overwritten(path)
    if lacks_vocal_intervals(structure):
        from ..editing.track import complete_structure  # loads the networks

        structure = complete_structure(structure, Audio(source.file))
    start, end = structure.preview(seconds)
    first_vocal = next((onset for onset, _ in structure.vocal_intervals if onset >= start), end)
    fade_in = np.clip(first_vocal - start, _MIN_PREVIEW_FADE_IN_SECONDS, _PREVIEW_FADE_IN_SECONDS)
    _write_interval(source, path, start, end, fade_in, _PREVIEW_FADE_OUT_SECONDS)
    return start, end
