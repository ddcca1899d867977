"""Scoring one track: against the right reference, only while its estimation is current, and in little memory."""

import contextlib
import json
import logging
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jams
import msaf
import numpy as np
from msaf.exceptions import NoEstimationsError
from msaf.input_output import FileStruct

from ....annotations.references import read_levels, select_hierarchy
from ....evaluation import agreement
from ....evaluation.scores import score_hierarchy
from ....export.jams import build_jams_annotation, build_jams_document
from ....structure import Segment
from ....utils.files import PathLike
from ...cache import MsafTrackCache
from ...configuration import Config
from ...file_structs import get_reference_path, replace_attributes
from ...host import V0_1, V0_3, V1_0
from ...levels import assign_unique_labels, to_levels
from ..registry import patch
from .estimations import hash_models

_END_TOLERANCE_SECONDS = 1e-9


@patch("eval", "mir_eval.segment.pairwise", V0_1, V0_3, V1_0)
def count_frame_pairs(original: Callable, *arguments: Any) -> tuple[float, ...]:
    """Compute the same scores without a frames × frames matrix."""
    return agreement.pairwise(*arguments)


@patch("eval", "compute_results", V0_1, V0_3, V1_0)
def score_degenerate_reference(
    original: Callable,
    ann_inter: Any,
    est_inter: Any,
    ann_labels: Any,
    est_labels: Any,
    *arguments: Any,
    **options: Any,
) -> dict[str, Any]:
    """Accept a reference without labels, or one that ends where an estimated segment starts.

    mir_eval would crop that segment to zero length, and then reject it.
    """
    reference_end = np.max(ann_inter)
    est_inter = np.array(est_inter, float)
    est_inter[np.abs(est_inter - reference_end) < _END_TOLERANCE_SECONDS] = reference_end + _END_TOLERANCE_SECONDS
    if est_labels is not None and all(label == "" for label in ann_labels):
        est_labels = None
    return original(ann_inter, est_inter, ann_labels, est_labels, *arguments, **options)


@contextlib.contextmanager
def _write_temp_reference(levels: Sequence[Sequence[Segment]], file_name: str, hier: bool) -> Iterator[str]:
    """Yield the path of a JAMS file with one annotation, which every version of MSAF reads correctly."""
    annotation = build_jams_annotation(levels if hier else levels[:1], is_hierarchy=hier, metadata={}, sandbox={})
    with tempfile.TemporaryDirectory() as temp_directory:
        path = Path(temp_directory, file_name)
        path.write_text(json.dumps(build_jams_document(levels[0][-1].end, [annotation])))
        yield str(path)


@patch("eval", "compute_gt_results", V0_1, V0_3, V1_0)
def score_selected_levels(
    original: Callable,
    est_file: PathLike,
    ref_file: PathLike,
    boundaries_id: str,
    labels_id: str | None,
    config: Config,
    bins: int = 251,
    annotator_id: int = 0,
) -> dict[str, Any]:
    """Let MSAF score a flat estimation. For a hierarchy, it swaps precision and recall and ignores the labels."""
    intervals, labels = msaf.io.read_estimations(est_file, boundaries_id, labels_id, **config)
    reference = select_hierarchy(read_levels(Path(ref_file), annotator_id, duration=np.max(intervals[-1])))
    if config["hier"]:
        estimate = to_levels([msaf.utils.intervals_to_times(level) for level in intervals], labels)
        return score_hierarchy(reference, assign_unique_labels(estimate)) | {"track_id": Path(est_file).stem}
    with _write_temp_reference(reference, "reference.jams", hier=False) as temp_ref_file:
        return original(os.fspath(est_file), temp_ref_file, boundaries_id, labels_id, config, bins)


def _find_stored_estimation(
    file_struct: FileStruct, boundaries_id: str, labels_id: str | None, config: Config
) -> tuple[str, jams.Annotation]:
    """Return a run's file and annotation, or raise `NoEstimationsError`.

    The dataset's own directory is searched too. It may be read-only, and MSAF without the plugin uses no subdirectory.
    """
    dataset_path = Path(file_struct.ds_path, msaf.config.dataset.estimations_dir, Path(file_struct.est_file).name)
    for path in (file_struct.est_file, str(dataset_path)):
        with contextlib.suppress(FileNotFoundError, json.JSONDecodeError):
            if annotation := msaf.io.find_estimation(jams.load(path, validate=False), boundaries_id, labels_id, config):
                return path, annotation
    algorithms = " and ".join(filter(None, (boundaries_id, labels_id)))
    raise NoEstimationsError(
        f"{file_struct.est_file}: holds no estimation by {algorithms} with these settings; run msaf.process"
    )


@patch("eval", "process_track", V0_1, V0_3, V1_0)
def score_current_estimation(
    original: Callable,
    file_struct: FileStruct | PathLike,
    boundaries_id: str,
    labels_id: str | None,
    config: Config,
    annotator_id: int = 0,
) -> dict[str, Any]:
    """Refuse an estimation that was computed from other audio or by another model."""
    files = file_struct if isinstance(file_struct, FileStruct) else FileStruct(file_struct)
    reference_path = get_reference_path(files)
    est_file, annotation = _find_stored_estimation(files, boundaries_id, labels_id, config)
    current_hashes = {"audio": MsafTrackCache(files).audio_hash, "model": hash_models(boundaries_id, labels_id, config)}
    for source, current_hash in current_hashes.items():
        stored_hash = getattr(annotation.sandbox, f"{source}_sha256", None)
        if current_hash and stored_hash and stored_hash != current_hash:
            raise NoEstimationsError(
                f"{files.audio_file}: the {source} has changed since it was analysed; run msaf.process again"
            )
    if current_hashes["model"] and not hasattr(annotation.sandbox, "model_sha256"):
        logging.warning("%s: does not say which model made it; run msaf.process to score the current one", est_file)
    duration = max(observation.time + observation.duration for observation in annotation.data)
    reference = select_hierarchy(read_levels(reference_path, annotator_id, duration=duration))
    # MSAF asserts that the reference and the estimation have the same file name.
    with _write_temp_reference(reference, Path(est_file).name, config["hier"]) as ref_file:
        files = replace_attributes(files, est_file=est_file, ref_file=ref_file)
        return original(files, boundaries_id, labels_id, config)
