"""Reading and writing audio files with FFmpeg."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from ....audio.source import Audio
from ....utils.files import PathLike
from ...host import V0_1, V0_3, V1_0
from ..registry import patch


@patch("base", "librosa.load", V0_1)
@patch("run", "librosa.load", V0_1)
@patch("input_output", "librosa.load", V0_3, V1_0)
def decode_with_ffmpeg(original: Callable, path: PathLike, *, sr: float) -> tuple[np.ndarray, float]:
    """Decode with FFmpeg, since libsndfile silently stops early on some MP3 files."""
    return Audio(path).read_samples(sr), sr


def is_wav_path(path: object) -> bool:
    """Return whether MSAF's own WAV writer suits `path`, which may also be a file object."""
    return not isinstance(path, str | Path) or Path(path).suffix.lower() in ("", ".wav")


@patch("utils", "scipy.io.wavfile.write", V0_1, V0_3, V1_0)
def encode_by_suffix(original: Callable, path: PathLike, sample_rate: int, samples: np.ndarray) -> None:
    """Write `out_bounds` in the format that its suffix names. MSAF writes WAV under any name."""
    if is_wav_path(path):
        return original(path, sample_rate, samples)
    from ....export.encoding import open_audio_writer, select_encoding  # FFmpeg is slow to import

    encoding = select_encoding(path, sample_rate, "mono")
    samples = samples / max(1.0, float(np.abs(samples).max()))  # they are 16-bit integers, or floats that may exceed 1
    with open_audio_writer(path, encoding) as write_block:
        for block in Audio(samples, sample_rate).iterate_blocks(encoding.sample_rate):
            write_block(block[:, None])
