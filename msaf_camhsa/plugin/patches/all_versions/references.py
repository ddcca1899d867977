"""References in every format, with the right annotator and level. MSAF's readers accept only some JAMS files."""

from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np
from msaf.input_output import FileStruct

from ....annotations.references import read_levels
from ....structure import get_boundaries
from ....utils.files import PathLike
from ...cache import MsafTrackCache
from ...file_structs import get_reference_path, has_audio
from ...host import V0_1, V0_3, V1_0
from ..registry import patch


def _read_sections(file_struct: FileStruct, annotator_id: int, duration: float | None) -> tuple[np.ndarray, list[str]]:
    sections, *_ = read_levels(get_reference_path(file_struct), annotator_id, duration=duration).values()
    return get_boundaries(sections), [section.label for section in sections]


@patch("input_output", "read_references", V0_1, V0_3, V1_0)
def read_coarsest_level(original: Callable, audio_path: PathLike, annotator_id: int = 0) -> tuple[np.ndarray, list]:
    """Return the boundaries in seconds and the labels of an annotator's coarsest level."""
    return _read_sections(FileStruct(audio_path), annotator_id, duration=None)


@patch("run", "io.read_references", V0_1, V0_3, V1_0)
def read_level_with_duration(original: Callable, audio_path: str, annotator_id: int = 0) -> tuple[np.ndarray, list]:
    """Read the reference of a "gt" run against the audio's duration, which ends an open last section."""
    file_struct = FileStruct(audio_path)
    duration = MsafTrackCache(file_struct).get_duration() if has_audio(file_struct) else None
    return _read_sections(file_struct, annotator_id, duration)


@patch("input_output", "read_hier_references", V0_1, V0_3, V1_0)
def read_all_levels(
    original: Callable, jams_file: PathLike, annotation_id: int = 0, exclude_levels: Collection[str] = ()
) -> tuple[list[np.ndarray], list[list[str]], list[str]]:
    """Return the boundaries, the labels and the names of an annotator's levels, coarsest first."""
    levels = read_levels(Path(jams_file), annotation_id)
    names = [name for name in levels if name not in exclude_levels]
    boundaries = [get_boundaries(levels[name]) for name in names]
    labels = [[segment.label for segment in levels[name]] for name in names]
    return boundaries, labels, names
