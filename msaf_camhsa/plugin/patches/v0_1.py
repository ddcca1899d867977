"""The patches that only MSAF 0.1.80 needs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import msaf
import numpy as np
import scipy.signal
from msaf.base import Features
from msaf.input_output import FileStruct

from ..cache import get_track_cache
from ..features import get_builtin_beats
from ..file_structs import has_audio, replace_attributes
from ..host import V0_1
from .registry import patch

_DEFAULT_GRID = (22050, 1024)  # sample rate and hop length


@patch("algorithms.foote.segmenter", "signal.gaussian", V0_1)
def get_gaussian_window(original: Callable, *arguments: Any, **options: Any) -> np.ndarray:
    """Call the function in `scipy.signal.windows`, where SciPy has moved it."""
    return scipy.signal.windows.gaussian(*arguments, **options)


@patch("algorithms.sf.segmenter", "librosa.segment.recurrence_matrix", V0_1)
def round_neighbor_count(original: Callable, data: np.ndarray, *, k: float, **options: Any) -> np.ndarray:
    """Pass a positive integer. `sf` passes a fraction of the frame count, which is below 1 for 21 to 24 frames."""
    return original(data, k=max(1, int(k)), **options)


@patch("algorithms.vmo.main", "scluster_segment", V0_1)
def transpose_embedding_norms(original: Callable, *arguments: Any) -> tuple[Any, Any, np.ndarray]:
    """Put the frames on the last axis, against which `vmo` checks its hierarchy."""
    boundaries, labels, norms = original(*arguments)
    return boundaries, labels, norms.T


@patch("base", "Features.__init__", V0_1)
def separate_features_files(
    original: Callable, self: Features, file_struct: FileStruct, sr: int, hop_length: int, feat_type: Any
) -> None:
    """Use one features file per track, sample rate and hop length. MSAF shares one among all single files."""
    if file_struct.features_file == msaf.config.features_tmp_file:
        file_struct = replace_attributes(file_struct, features_file=FileStruct(file_struct.audio_file).features_file)
    if (sr, hop_length) != _DEFAULT_GRID and has_audio(file_struct):
        path = Path(file_struct.features_file)
        path = path.with_suffix(f".{sr}-{hop_length}{path.suffix}")
        file_struct = replace_attributes(file_struct, features_file=str(path))
    original(self, file_struct, sr, hop_length, feat_type)


@patch("base", "Features.compute_HPSS", V0_1)
def reuse_hpss(original: Callable, self: Features) -> tuple[Any, Any]:
    """Keep the percussive component, which PCP discards and the beat tracker then needs."""
    if self._audio_percussive is None:
        self._audio_harmonic, self._audio_percussive = original(self)
    return self._audio_harmonic, self._audio_percussive


@patch("base", "Features.estimate_beats", V0_1)
def reuse_beats(original: Callable, self: Features) -> tuple[np.ndarray, np.ndarray]:
    """Cache the beats, so that a second feature needs no second HPSS."""
    return get_builtin_beats(original, self)


@patch("base", "Features.read_ann_beats", V0_1)
def skip_reference_without_beats(original: Callable, self: Features) -> tuple[Any, Any]:
    """Parse the reference only if it has beats. MSAF fails on any that is not valid JAMS, even if it needs no beats."""
    return original(self) if get_track_cache(self).beats_hash else (None, None)


@patch("run", "io.align_times", V0_1)
def append_last_frame(original: Callable, times: np.ndarray, frame_times: np.ndarray) -> np.ndarray:
    """End at the last frame, as MSAF then asserts, also if the reference ends before the audio."""
    return np.union1d(original(times, frame_times), [len(frame_times) - 1])
