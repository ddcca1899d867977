"""Plans and checks the outputs of a run of `analyze` or `convert`."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from ..annotations.datasets import find_track_reference
from ..errors import InputError
from ..export.entry_store import EntryStore
from ..export.manifest import Output, OutputSource
from ..export.records import read_file_id
from ..export.staging import remove_abandoned_temp_paths
from ..formats import COLLECTIONS, FIGURE_FORMATS
from ..structure import FUNCTIONS
from .entries import get_collection_output
from .outputs import FORMATS_WITH_FILE_FIELD, TrackOutputs
from .request import CHORUS, CLICKS, INTERVALS, LOOP, PREVIEW, RETARGETED, SECTIONS, OutputRequest

# The names of the section clips that version 0.1.0 wrote without a record.
_UNRECORDED_CLIP_PATTERN = rf"\d{{2,}} [A-Z]+( ({'|'.join(FUNCTIONS)}))?\.wav$"


def _get_output_suffix(request: OutputRequest, output_format: str) -> str:
    if output_format == CLICKS:
        return f".{CLICKS}.wav"
    if output_format == INTERVALS:
        return f".{INTERVALS}.csv"
    if output_format in (CHORUS, PREVIEW, LOOP, RETARGETED):
        return f".{output_format}.{request.clip_format}"
    return f".{output_format}"


def _get_format_dependencies(request: OutputRequest, output_format: str, track: Path | None) -> dict[str, Any]:
    """Return the inputs of one format other than the structure."""
    if track and output_format in COLLECTIONS:
        return {"track": track.name}
    if track and output_format in (*FORMATS_WITH_FILE_FIELD, "cue"):
        return {"track": os.path.abspath(track)}
    if track and output_format in FIGURE_FORMATS and (reference := find_track_reference(track)):
        return {"reference": OutputSource(reference).sha256}
    if output_format == SECTIONS:
        return {"format": request.clip_format}
    if output_format == PREVIEW:
        return {"seconds": request.preview_seconds}
    if output_format in (RETARGETED, INTERVALS):
        return {"seconds": request.retarget_seconds}
    return {}


@dataclass(frozen=True)
class OutputPlanner:
    """Lists the outputs of each track of a run. `dependencies` are those that all outputs share."""

    command: str
    request: OutputRequest
    dependencies: Mapping[str, Any]
    entry_stores: Mapping[str, EntryStore]

    def plan_outputs(self, track: Path | None, stem: PurePath, source: OutputSource) -> TrackOutputs:
        """Return one track's outputs. `track` and `stem` are as in `TrackOutputs`."""
        request = self.request
        outputs: dict[str, Output] = {}
        if request.output_directory is None:
            return TrackOutputs(request, track, stem, self.entry_stores, outputs)
        for output_format in request.output_formats:
            if output_format not in COLLECTIONS:
                path = request.output_directory / f"{stem}{_get_output_suffix(request, output_format)}"
            elif track:
                path = self.entry_stores[output_format].get_entry_path(track)
            else:
                raise InputError(f"a {output_format} file lists tracks by their paths, so it needs an audio file")
            dependencies = {**self.dependencies, **_get_format_dependencies(request, output_format, track)}
            clip_pattern = _UNRECORDED_CLIP_PATTERN if output_format == SECTIONS else None
            outputs[output_format] = Output(path, self.command, source, dependencies, request.overwrite, clip_pattern)
        return TrackOutputs(request, track, stem, self.entry_stores, outputs)


def _list_outputs(track_outputs: Iterable[TrackOutputs]) -> list[Output]:
    return [output for outputs in track_outputs for output in outputs.by_format.values()]


def _check_inputs_not_overwritten(outputs: Iterable[Output], input_paths: Iterable[Path]) -> None:
    """Raise `InputError` if an output would replace or remove a file that the run reads, even with --overwrite."""
    input_ids = {read_file_id(path) for path in input_paths} - {None}
    for output in outputs:
        paths = [output.path]
        if output.pieces is not None and output.path.is_dir():
            paths = [path for path in output.path.iterdir() if re.match(r"\d{2,}", path.name)]
        for path in paths:
            if read_file_id(path) in input_ids:
                raise InputError(f"{path}: is an input file, which is never overwritten")


def _relocate_entries(
    planner: OutputPlanner, planned_outputs: Sequence[TrackOutputs], pending_outputs: Sequence[TrackOutputs]
) -> bool:
    """Match stored entries to moved tracks, and return whether any entry was moved."""
    has_moves = False
    for collection_format, store in planner.entry_stores.items():
        sources = [planned.by_format[collection_format].source for planned in planned_outputs]
        current_paths = [
            planned.by_format[collection_format].path
            for planned, pending in zip(planned_outputs, pending_outputs, strict=True)
            if collection_format not in pending.by_format
        ]
        has_moves |= store.relocate_entries(sources, current_paths)
    return has_moves


def prepare_outputs(
    planner: OutputPlanner,
    track_outputs: Sequence[TrackOutputs],
    input_paths: Iterable[Path],
    *,
    skip_done: bool = False,
) -> Sequence[TrackOutputs]:
    """Check a run before any work, remove what killed runs left, and match stored entries to moved tracks.

    Returns:
        `track_outputs`, or with `skip_done` each track's stale outputs.
    """
    pending_outputs = [planned.select_stale() for planned in track_outputs] if skip_done else track_outputs
    stores = planner.entry_stores.values()
    collections = [get_collection_output(store, overwrite=planner.request.overwrite) for store in stores]
    _check_inputs_not_overwritten([*_list_outputs(pending_outputs), *collections], input_paths)
    for collection in collections:
        collection.check()
    for directory in {os.path.dirname(output.path) for output in [*_list_outputs(track_outputs), *collections]}:
        remove_abandoned_temp_paths(Path(directory))
    if _relocate_entries(planner, track_outputs, pending_outputs) and skip_done:
        return [planned.select_stale() for planned in track_outputs]
    return pending_outputs
