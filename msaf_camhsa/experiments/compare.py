"""Scores several systems on each track of an MSAF dataset."""

import functools
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..annotations.datasets import find_track_reference, get_track_name
from ..annotations.references import read_levels, read_reference, select_hierarchy
from ..audio.source import Audio
from ..errors import InputError, MissingFileError
from ..evaluation.estimates import Estimate, read_estimate, read_saved_estimate, serialize_estimate
from ..evaluation.scores import SegmentLevel
from ..export.manifest import Output, OutputSource
from ..features.silence import compute_block_powers, find_sound_interval
from ..features.spectra import iterate_chunks
from ..structure import MIN_SEGMENT_SECONDS, Structure, build_segments
from ..utils.batch import Failure, describe_error, run_batch
from ..utils.files import write_text
from ..utils.hashing import hash_input_file
from .compare_scores import Reference, Scores, list_unsupported_scores, merge_variations, score_estimate
from .systems import EstimatesDirectory

if TYPE_CHECKING:
    from ..plugin.trials import Trial, TrialRunner

BASELINES = ("one segment", "end silences only")
# The resolution at which the end silences are detected.
_SAMPLE_RATE = 11025
_BLOCK_LENGTH = 256


@dataclass(frozen=True)
class Comparison:
    """The systems to compare, and the options.

    Attributes:
        trials: The algorithms that MSAF runs.
        estimate_directories: Other programs' estimates.
        output_directory: Where the trials' estimates are saved, in one subdirectory per system.
        exact_labels: Omit the scores for which "Verse 1" and "Verse 2" are one part.
        skip_done: Score a saved estimate that is current instead of running its algorithm again.
        overwrite: Replace saved estimates even if they were edited.
    """

    trials: Sequence[Trial]
    estimate_directories: Sequence[EstimatesDirectory]
    output_directory: Path
    exact_labels: bool = False
    skip_done: bool = False
    overwrite: bool = False

    def __post_init__(self) -> None:
        if duplicates := [name for name in self.systems if self.systems.count(name) > 1]:
            raise InputError(f"two systems are called {duplicates[0]!r}")
        output_paths = [self.get_system_directory(name).resolve() for name in self._trial_systems]
        for directory in self.estimate_directories:
            if directory.path.resolve() in output_paths:
                raise InputError(
                    f"{directory.path}: this comparison would replace its estimates; choose another --output"
                )

    @property
    def _trial_systems(self) -> list[str]:
        return [name for trial in self.trials for name in trial.system_names]

    @property
    def systems(self) -> list[str]:
        """The names of the tables' rows, in order."""
        return [*self._trial_systems, *(directory.name for directory in self.estimate_directories), *BASELINES]

    def get_system_directory(self, system: str) -> Path:
        """Return where a trial's estimates are saved. Settings may hold any text, so a hash makes the name unique."""
        name = re.sub(r"[^\w+=]+", "-", system, flags=re.ASCII)
        if ":" in system:
            name = f"{name[:60]}-{hashlib.sha256(ascii(system).encode()).hexdigest()[:6]}"
        return self.output_directory / name


@dataclass
class TrackResult:
    """One track's reference sections, and its results by system.

    Attributes:
        unsupported_scores: The scores that are 0 only because the system gave no functions or beats.
    """

    reference: SegmentLevel = ()
    sections: dict[str, SegmentLevel] = field(default_factory=dict)
    scores: dict[str, Scores] = field(default_factory=dict)
    unsupported_scores: dict[str, set[str]] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)


def _compute_baselines(track: Path) -> dict[str, Estimate]:
    """Return the estimates of `BASELINES`: the whole track, and the track with its leading and trailing silence."""
    audio = Audio(track)
    chunks = iterate_chunks(audio.iterate_blocks(_SAMPLE_RATE), step=1024 * _BLOCK_LENGTH, margin=0)
    powers = np.concatenate([compute_block_powers(chunk, _BLOCK_LENGTH) for chunk in chunks])
    sound_interval = find_sound_interval(powers, _BLOCK_LENGTH / _SAMPLE_RATE)
    duration = audio.duration
    single_segment = build_segments([0, duration], ["sound"])
    edges = np.minimum([0, *sound_interval, duration], duration)
    keep_mask = np.diff(edges) > MIN_SEGMENT_SECONDS
    with_silences = single_segment
    if keep_mask.any():
        inner_boundaries = edges[:-1][keep_mask][1:]
        labels = np.array(["silence", "sound", "silence"])[keep_mask]
        with_silences = build_segments([0, *inner_boundaries, duration], labels)
    levels = (single_segment, with_silences)
    return {name: Estimate(Structure(duration, level, ())) for name, level in zip(BASELINES, levels, strict=True)}


class _TrackScorer:
    """Collects the `TrackResult` of one track."""

    def __init__(self, track: Path, comparison: Comparison) -> None:
        reference_path = find_track_reference(track)
        if reference_path is None:
            raise MissingFileError(f"{track}: has no reference")
        self.track = track
        self.comparison = comparison
        self.reference_path = reference_path
        self.output_source = OutputSource(track)
        self.baselines = _compute_baselines(track)
        self.duration = self.baselines[BASELINES[0]].structure.duration
        self.reference = Reference(
            read_reference(reference_path, duration=self.duration),
            select_hierarchy(read_levels(reference_path, duration=self.duration)),
        )
        sections = self.reference.structure.sections
        self.result = TrackResult(sections if comparison.exact_labels else merge_variations(sections))

    @contextmanager
    def record_failure(self, system: str) -> Iterator[None]:
        """Record an exception in the result, so that one system's failure does not stop the others."""
        try:
            yield
        except Exception as error:
            self.result.failures.append(Failure(f"{describe_error(error, self.track)} ({system})"))

    def add_estimate(self, system: str, estimate: Estimate) -> None:
        with_part_scores = not self.comparison.exact_labels
        self.result.scores[system] = score_estimate(self.reference, estimate, with_part_scores=with_part_scores)
        self.result.unsupported_scores[system] = list_unsupported_scores(estimate.structure)
        self.result.sections[system] = estimate.structure.sections

    def add_trial(self, trial: Trial, runner: TrialRunner) -> None:
        with_hierarchy = len(self.reference.hierarchy) > 1
        cache_key = trial.cache_key | {"hier": with_hierarchy}
        if trial.reads_reference:
            cache_key["reference"] = hash_input_file(self.reference_path)
        outputs = {}
        for system in trial.system_names:
            path = self.comparison.get_system_directory(system) / f"{get_track_name(self.track)}.json"
            outputs[system] = Output(path, "compare", self.output_source, cache_key, self.comparison.overwrite)
        if self.comparison.skip_done and all(output.is_current() for output in outputs.values()):
            for system, output in outputs.items():
                self.add_estimate(system, read_saved_estimate(output.path))
            return
        for system, estimate in runner.run_trial(trial, with_hierarchy=with_hierarchy).items():
            self.add_estimate(system, estimate)
            with self.record_failure(system), outputs[system].write_atomically() as temp_path:
                write_text(temp_path, serialize_estimate(estimate))

    def add_directory(self, directory: EstimatesDirectory) -> None:
        path = directory.find_estimate(self.track)
        if path is None:
            raise MissingFileError(f"{self.track}: has no estimate in {directory.path}")
        self.add_estimate(directory.name, read_estimate(path, self.duration))


def _score_track(track: Path, comparison: Comparison) -> TrackResult:
    scorer = _TrackScorer(track, comparison)
    if comparison.trials:
        from ..plugin.trials import TrialRunner  # MSAF takes seconds to import

        with TrialRunner(track) as runner:
            for trial in comparison.trials:
                with scorer.record_failure(trial.name):
                    scorer.add_trial(trial, runner)
    for directory in comparison.estimate_directories:
        with scorer.record_failure(directory.name):
            scorer.add_directory(directory)
    for system, estimate in scorer.baselines.items():
        scorer.add_estimate(system, estimate)
    return scorer.result


def compare(tracks: Sequence[Path], comparison: Comparison, *, n_jobs: int = -1) -> dict[str, TrackResult]:
    """Run, read and score every system on every track, and return the results by track name."""
    job = functools.partial(_score_track, comparison=comparison)
    return {
        get_track_name(track): TrackResult(failures=[result]) if isinstance(result, Failure) else result
        for track, result in zip(tracks, run_batch(job, tracks, title="Comparing", n_jobs=n_jobs), strict=True)
    }


def group_scores_by_system(tracks: dict[str, TrackResult], systems: Sequence[str]) -> dict[str, dict[str, Scores]]:
    """Return each system's scores by track. One that never gives functions or beats has no such score, instead of 0."""
    results: dict[str, dict[str, Scores]] = defaultdict(dict)
    for system in systems:
        scored_tracks = {name: track for name, track in tracks.items() if system in track.scores}
        if not scored_tracks:
            continue
        omitted_scores = set.intersection(*(track.unsupported_scores[system] for track in scored_tracks.values()))
        for name, track in scored_tracks.items():
            results[system][name] = {
                score: value for score, value in track.scores[system].items() if score not in omitted_scores
            }
    return dict(results)
