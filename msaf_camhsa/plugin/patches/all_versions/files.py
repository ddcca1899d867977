"""Which files are tracks, and where a track's reference, features and estimations are."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msaf
from msaf.input_output import FileStruct

from ....annotations.datasets import find_reference, get_dataset_root, get_track_name, list_audio_files
from ....utils.directories import find_writable_directory
from ....utils.files import PathLike
from ... import host
from ...host import V0_1, V0_3, V1_0
from ..registry import patch


@patch("input_output", "FileStruct.__init__", V0_1, V0_3, V1_0)
def assign_unique_paths(
    original: Callable, self: FileStruct, audio_file: PathLike, *arguments: Any, **options: Any
) -> None:
    """Give each track absolute paths inside its dataset, which no other track shares."""
    original(self, os.path.abspath(audio_file), *arguments, **options)
    layout = msaf.config.dataset
    track = Path(self.audio_file)
    root = get_dataset_root(track, layout.audio_dir, layout.references_dir)
    # The name of rock/01.wav is rock/01, and that of audio/01.wav is 01.
    subdirectory = Path(*(part for part in track.parent.relative_to(root).parts if part != layout.audio_dir))
    name = subdirectory / get_track_name(track)
    self.ds_path = str(root)
    self.est_file = f"{find_writable_directory(root / layout.estimations_dir) / name}{layout.estimations_ext}"
    if host.VERSION == V0_1:
        self.features_file = f"{find_writable_directory(root / layout.features_dir) / name}{layout.features_ext}"
    elif self.features_file is not None:  # it is in `cache_dir`
        self.features_file = f"{Path(self.features_file).absolute().parent / name}{layout.features_ext}"
    references = root / layout.references_dir
    reference = find_reference(track, references / subdirectory) or find_reference(track, references)
    self.ref_file = str(reference or references / (track.stem + layout.references_ext))


@patch("input_output", "get_dataset_files", V0_1, V0_3, V1_0)
def list_all_tracks(original: Callable, in_path: PathLike, *arguments: Any, **options: Any) -> list[FileStruct]:
    """List every audio file of a dataset or a plain directory, and create no directory in it."""
    tracks = list_audio_files(Path(in_path), msaf.config.dataset.audio_dir)
    return [FileStruct(track, *arguments, **options) for track in tracks]


@patch("run", "msaf.utils.ensure_dir", V0_1, V0_3, V1_0)
def ignore_directory_error(original: Callable, directory: str) -> None:
    """Go on if the estimations directory cannot be created. Saving then logs the error, and the result is returned."""
    with contextlib.suppress(OSError):
        original(directory)
