"""Render tracker modules with libopenmpt, and derive their beats from the pattern rows."""

import ctypes
import ctypes.util
import functools
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...structure import Structure

_MAX_SECONDS = 150
_BLOCK_SECONDS = 0.006  # the time resolution of the beats


@functools.cache
def _load_library() -> ctypes.CDLL:
    library_name = ctypes.util.find_library("openmpt")
    if not library_name:
        raise InputError("rendering tracker modules needs libopenmpt (Debian package libopenmpt0)")
    library = ctypes.CDLL(library_name)
    library.openmpt_module_create_from_memory2.restype = ctypes.c_void_p
    return library


def _build_reference(block_rows: np.ndarray, block_pattern_lengths: np.ndarray, block_seconds: float) -> Structure:
    """Build a reference without segments. It has beats only if the patterns consist of whole 4/4 bars.

    Args:
        block_rows: Shape (n_blocks,). The index of the current pattern row after each block.
        block_pattern_lengths: Shape (n_blocks,). The row count of the current pattern after each block.
        block_seconds: The duration of a block.
    """
    duration = len(block_rows) * block_seconds
    row_start_blocks = np.flatnonzero(np.diff(block_rows, prepend=-1))
    rows = block_rows[row_start_blocks]
    row_times = (row_start_blocks + 0.5) * block_seconds
    row_seconds = np.median(row_times[4:] - row_times[:-4]) / 4
    rows_per_beat = next((count for count in (4, 8, 2, 16) if 88 <= 60 / (count * row_seconds) <= 180), None)
    regular_pattern_ratio = np.mean(block_pattern_lengths[row_start_blocks] % 32 == 0)
    is_pattern_truncated = (rows[1:] == 0) & ((rows[:-1] + 1) % 16 != 0)
    if rows_per_beat is None or regular_pattern_ratio < 0.9 or is_pattern_truncated.sum() > 1:
        return Structure(duration, (), ())
    beats = row_times[rows % rows_per_beat == 0]
    downbeats = row_times[rows % (4 * rows_per_beat) == 0]
    return Structure(duration, (), (), beats=tuple(beats.tolist()), downbeats=tuple(downbeats.tolist()))


def render_module(path: Path, sample_rate: int) -> tuple[np.ndarray, Structure]:
    """Return up to `_MAX_SECONDS` of a module as mono float32 samples, and a reference with its beats."""
    library = _load_library()
    data = path.read_bytes()
    null_arguments = [None] * 7  # the log and error callbacks, the error outputs and the initial settings
    address = library.openmpt_module_create_from_memory2(data, ctypes.c_size_t(len(data)), *null_arguments)
    if not address:
        raise InputError(f"{path}: is not a tracker module")
    module = ctypes.c_void_p(address)

    block_size = round(_BLOCK_SECONDS * sample_rate)
    blocks = np.zeros((round(_MAX_SECONDS / _BLOCK_SECONDS), block_size), np.float32)
    rows = []
    pattern_lengths = []
    for block in blocks:
        buffer = ctypes.c_void_p(block.ctypes.data)
        if not library.openmpt_module_read_float_mono(module, sample_rate, ctypes.c_size_t(block_size), buffer):
            break
        pattern = library.openmpt_module_get_current_pattern(module)
        pattern_lengths.append(library.openmpt_module_get_pattern_num_rows(module, pattern))
        rows.append(library.openmpt_module_get_current_row(module))
    library.openmpt_module_destroy(module)
    reference = _build_reference(np.array(rows), np.array(pattern_lengths), block_size / sample_rate)
    return blocks[: len(rows)].ravel(), reference
