"""Finds a track's loops, and writes the best with its loop points."""

import os
import struct
from pathlib import Path

from ..audio.source import Audio
from ..editing.alignment import CROSSFADE_SECONDS
from ..editing.loops import Loop, rank_loops
from ..errors import InputError
from ..structure import Structure
from ..utils.files import PathLike, write_atomically
from .clip_source import AudioFile, open_clip_source
from .encoding import open_audio_writer, select_encoding
from .splicing import mix_crossfade, spool_samples

_MIDDLE_C = 60  # the MIDI note at which a sampler plays the file unchanged
_RF64_SIZE_OFFSET = 20  # in the ds64 chunk, which is an RF64 file's first


def find_loops(structure: Structure, audio: AudioFile) -> list[Loop]:
    """Rank loops of whole bars by how well the music after the end matches the music after the start.

    A loop starts on a downbeat, has at least four bars unless the track is very short, and holds only music.

    Args:
        structure: The track's structure. Beats and vocals that a loaded one lacks are estimated from `audio`.
        audio: The track: a path, a file's bytes or a binary file.

    Returns:
        Up to 20 named tuples of `start`, `end` and `score`, best first. The times are in seconds, and are whole
        samples at the track's rate. The score is from 0 to 1, which is an exact repeat.

    Raises:
        InputError: If the track has no steady beat, or `audio` cannot be decoded.

    Example:
        >>> start, end, score = find_loops(analyze("song.mp3"), "song.mp3")[0]  # doctest: +SKIP
    """
    source = open_clip_source(audio)
    return rank_loops(structure, Audio(source.file), source.sample_rate)


def _append_sampler_chunk(path: Path, sample_rate: int, sample_count: int) -> None:
    """Append a `smpl` chunk with one endless forward loop over the whole of a WAV file."""
    # Manufacturer, product, sample period in ns, unity note, pitch fraction, SMPTE format and offset, loops, extra size
    header = struct.pack("<9I", 0, 0, round(1e9 / sample_rate), _MIDDLE_C, 0, 0, 0, 1, 0)
    # Cue point id, type, first sample, last sample (which is played), fraction, play count
    loop = struct.pack("<6I", 0, 0, 0, sample_count - 1, 0, 0)
    with path.open("r+b") as file:
        is_rf64 = file.read(4) == b"RF64"
        padding = bytes(file.seek(0, os.SEEK_END) % 2)  # a chunk starts at an even offset
        file.write(padding + b"smpl" + struct.pack("<I", len(header + loop)) + header + loop)
        riff_size = file.tell() - 8
        file.seek(_RF64_SIZE_OFFSET if is_rf64 else 4)
        file.write(struct.pack("<Q" if is_rf64 else "<I", riff_size))


def write_loop(structure: Structure, audio: AudioFile, path: PathLike) -> Loop:
    """Write the best of `find_loops`, with loop points at the file's first and last sample.

    A WAV file gets a `smpl` chunk, and a FLAC file the tags `LOOPSTART` and `LOOPLENGTH`. The last 30 ms fade into the
    music before the loop's start, so the waveform is continuous when it repeats.

    Args:
        structure: The track's structure.
        audio: The track: a path, a file's bytes or a binary file.
        path: The file to write, which is replaced if it exists: .wav or .flac.

    Returns:
        The loop's `start` and `end` in the track, in seconds, and its `score`.

    Raises:
        InputError: If the track has no steady beat or cannot be decoded, or `path` is the track or has another suffix.

    Example:
        >>> start, end, score = write_loop(analyze("song.mp3"), "song.mp3", "loop.wav")  # doctest: +SKIP
    """
    source = open_clip_source(audio)
    source.check_not_overwritten(path)
    if Path(path).suffix.lower() not in (".wav", ".flac"):
        raise InputError(f"{path}: the suffix must be wav or flac, which hold sample-exact loop points")
    encoding = select_encoding(path, source.sample_rate, source.layout, is_24_bit=source.is_24_bit)
    sample_rate = encoding.sample_rate
    loop = rank_loops(structure, Audio(source.file), sample_rate)[0]
    start = round(loop.start * sample_rate)
    end = round(loop.end * sample_rate)
    fade_length = max(round(CROSSFADE_SECONDS * sample_rate), 1)
    tags = {"LOOPSTART": "0", "LOOPLENGTH": str(end - start)} if encoding.container == "flac" else None
    with (
        spool_samples(source, encoding, [(start - fade_length, end)], Path(path).parent) as spool,
        write_atomically(path) as temp_path,
    ):
        with open_audio_writer(temp_path, encoding, tags=tags) as write_block:
            for block in spool.read_blocks(start, end - fade_length):
                write_block(block)
            write_block(mix_crossfade(spool.read(end - fade_length, end), spool.read(start - fade_length, start)))
        if encoding.container == "wav":
            _append_sampler_chunk(temp_path, sample_rate, end - start)
    return loop
