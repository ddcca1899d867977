"""Runs the experiments of the GCCA and i-vector paper on any MSAF dataset.

An instance, in the paper's terms, is one feature with one choice of its settings. Each track's features and each
finished instance's scores are cached, so an interrupted sweep can be resumed.
"""

import functools
import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter, itemgetter
from pathlib import Path

import numpy as np

from ..annotations.datasets import find_labelled_tracks, get_track_name
from ..annotations.labels import strip_reference_variations
from ..annotations.references import read_reference
from ..audio.source import Audio
from ..evaluation.scores import SegmentLevel, score_level
from ..evaluation.tables import Results
from ..features.frames import Frames
from ..qm import ivectors
from ..qm.features import VIEWS, compute_views, reduce_cqt
from ..qm.gcca import compute_gcca
from ..qm.segmenter import segment
from ..utils.array_files import parse_arrays, write_arrays
from ..utils.batch import collect_results, run_batch
from ..utils.files import write_text
from ..utils.hashing import build_cache_key, hash_file, hash_input_file


@dataclass(frozen=True)
class Instance:
    """A `view` alone, in GCCA with MFCC (given `dimensions`), or as i-vectors (given `components` and `window` too)."""

    view: str
    types: int = 5
    components: int | None = None
    window: int | None = None
    dimensions: int | None = None

    def __str__(self) -> str:
        if self.components is not None:
            return f"i-vectors of {self.view}, C {self.components}, window {self.window}, {self.dimensions} dimensions"
        if self.dimensions is not None:
            return f"gcca of mfcc and {self.view}, {self.dimensions} dimensions"
        return f"{self.view}, {self.types} types"


def build_ivector_instance(view: str, components: int, window: int, dimensions: int) -> Instance:
    return Instance(view, components=components, window=window, dimensions=dimensions)


BASELINES = [Instance(view, types) for view in ("cqt", "chroma", "mfcc") for types in (5, 7, 10)]
GCCA = [
    *(Instance("cqt", dimensions=dimensions) for dimensions in (5, 10, 15, 20)),
    *(Instance("chroma", dimensions=dimensions) for dimensions in (3, 6, 9, 12)),
]
IVECTOR_GRID = [
    build_ivector_instance(*settings)
    for settings in itertools.product(("mfcc", "cqt"), range(20, 81, 10), (1, 2, 3, 5, 7, 10), (3, 7, 11, 15, 19))
]
QUICK_GRID = [
    *(build_ivector_instance("mfcc", *settings) for settings in ((20, 1, 11), (20, 5, 15), (30, 3, 11))),
    *(build_ivector_instance("cqt", *settings) for settings in ((30, 5, 15), (80, 3, 15), (20, 1, 19))),
]


@dataclass(frozen=True)
class _Track:
    """A track whose features stay on disk, so that memory does not grow with the data set."""

    name: str
    features_path: Path
    reference: SegmentLevel


@dataclass(frozen=True)
class _ScoringJob:
    instance: Instance
    background: ivectors.BackgroundModel | None
    scores_path: Path


def _read_views(path: Path) -> dict[str, Frames]:
    arrays, duration = parse_arrays(path.read_bytes(), "duration")
    return {view: Frames(arrays[view], arrays["times"], duration) for view in VIEWS}


def _prepare_track(paths: tuple[Path, Path], cache_directory: Path, exact_labels: bool) -> _Track:
    """Cache the features of the first of `paths`, the audio, and read the second, its reference."""
    audio_path, reference_path = paths
    features_path = cache_directory / f"{build_cache_key(hash_input_file(audio_path))}.safetensors"
    if not features_path.exists():
        views = compute_views(Audio(audio_path), VIEWS)
        arrays = {view: frames.values for view, frames in views.items()} | {"times": views["mfcc"].times}
        write_arrays(features_path, arrays, "duration", views["mfcc"].duration)
    reference = read_reference(reference_path, duration=_read_views(features_path)["mfcc"].duration)
    if not exact_labels:
        reference = strip_reference_variations(reference)
    return _Track(get_track_name(audio_path), features_path, reference.sections)


def _sample_excerpts(view: str, tracks: Sequence[_Track]) -> np.ndarray:
    return ivectors.sample_excerpts(view, (_read_views(track.features_path)[view].values for track in tracks))


def _fit_background(key: tuple[str, int], tracks: Sequence[_Track]) -> ivectors.BackgroundModel:
    view, n_components = key
    return ivectors.fit_background(_sample_excerpts(view, tracks), n_components)


def _fit_ivector_model(job: _ScoringJob, tracks: Sequence[_Track]) -> ivectors.IvectorModel | None:
    """Return the model of the job's instance, or None if that is not an i-vector instance."""
    instance = job.instance
    if job.background is None or instance.window is None or instance.dimensions is None:
        return None
    excerpts = _sample_excerpts(instance.view, tracks)
    variability = ivectors.fit_variability(excerpts, job.background, window=instance.window, rank=instance.dimensions)
    return ivectors.IvectorModel(instance.view, instance.window, job.background, variability)


def _compute_feature(instance: Instance, views: dict[str, Frames], model: ivectors.IvectorModel | None) -> Frames:
    frames = views[instance.view]
    if model is not None:
        return replace(frames, values=model.extract(frames.values))
    values = reduce_cqt(frames.values) if instance.view == "cqt" else frames.values
    if instance.dimensions is not None:
        values = compute_gcca([views["mfcc"].values, values], instance.dimensions)
    return replace(frames, values=values)


def _score_instance(job: _ScoringJob, tracks: Sequence[_Track]) -> None:
    """Write the scores of the job's instance on every track to its `scores_path`."""
    model = _fit_ivector_model(job, tracks)
    scores = {}
    for track in tracks:
        frames = _compute_feature(job.instance, _read_views(track.features_path), model)
        scores[track.name] = score_level(track.reference, segment(frames, job.instance.types, n_levels=1).sections)
    write_text(job.scores_path, json.dumps(scores))


def run_sweep(
    dataset: Path,
    instances: Sequence[Instance],
    cache_directory: Path,
    *,
    n_tracks: int | None = None,
    exact_labels: bool = False,
    n_jobs: int = -1,
) -> Results:
    """Segment and score every track with every instance.

    Args:
        dataset: An MSAF dataset. As in the paper, i-vector models are fitted to the tracks that are scored.
        instances: Such as `[*BASELINES, *GCCA, *IVECTOR_GRID]`.
        cache_directory: Where features and finished instances are stored. The cache keys cover the audio, the
            references and this package's source code.
        n_tracks: Use only this many tracks, evenly spaced in order of name.
        exact_labels: Count "Verse 1" and "Verse 2" as different parts.
        n_jobs: The number of processes; -1 is one per core.

    Returns:
        Each instance's scores by track.
    """
    labelled_paths = list(find_labelled_tracks(dataset).items())
    track_count = min(n_tracks or len(labelled_paths), len(labelled_paths))
    selected_paths = [labelled_paths[index * len(labelled_paths) // track_count] for index in range(track_count)]
    source_hashes = [hash_file(path) for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    cache_directory /= build_cache_key(source_hashes)
    prepare_track = functools.partial(_prepare_track, cache_directory=cache_directory, exact_labels=exact_labels)
    tracks = collect_results(
        run_batch(prepare_track, selected_paths, title="Extracting features", n_jobs=n_jobs, get_name=itemgetter(0))
    )

    tracks_key = build_cache_key([(track.name, track.features_path.name, track.reference) for track in tracks])
    scores_paths = {instance: cache_directory / tracks_key / f"{instance}.json" for instance in instances}
    pending_instances = [instance for instance in instances if not scores_paths[instance].exists()]

    keys = sorted({(instance.view, instance.components) for instance in pending_instances if instance.components})
    fit_background = functools.partial(_fit_background, tracks=tracks)
    models = collect_results(
        run_batch(fit_background, keys, title="Fitting background models", n_jobs=n_jobs, get_name=lambda _: dataset)
    )
    backgrounds: dict[tuple[str, int | None], ivectors.BackgroundModel] = dict(zip(keys, models, strict=True))

    jobs = [
        _ScoringJob(instance, backgrounds.get((instance.view, instance.components)), scores_paths[instance])
        for instance in pending_instances
    ]
    score_instance = functools.partial(_score_instance, tracks=tracks)
    collect_results(
        run_batch(score_instance, jobs, title="Scoring instances", n_jobs=n_jobs, get_name=attrgetter("instance"))
    )
    return {str(instance): json.loads(path.read_bytes()) for instance, path in scores_paths.items()}
