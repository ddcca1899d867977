"""Tables I to V of Chen & Yoshii 2025: every method and ablation, each trained for the same number of steps."""

import functools
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter, itemgetter
from pathlib import Path

import numpy as np

from ..annotations.labels import strip_reference_variations
from ..evaluation.scores import compute_l_measure, score_level
from ..evaluation.tables import (
    Results,
    compare_systems,
    correct_p_values,
    format_markdown_table,
    format_mean_and_interval,
    format_score,
    format_score_line,
)
from ..inference.algorithms import ALGORITHMS
from ..inference.track_cache import FeatureTrackCache
from ..settings import Settings
from ..structure import Structure, build_segments, get_boundaries
from ..training.examples import Example
from ..training.loop import build_run_key
from ..training.presets import PRESETS
from ..training.runs import train
from ..training.validation import Scores
from ..utils.batch import collect_results, run_batch
from .published import JOINT_MODEL_SCORES, format_published_scores

PROPOSED_METHOD = "CAMHSA-GMM"
_SINGLE_SEGMENT_BASELINE = "one segment"
_RUN_SEPARATOR = ", run "


@dataclass(frozen=True)
class Method:
    """A method or an ablation: the preset that is trained, and the algorithm that runs its checkpoint."""

    preset: str = "paper"
    algorithm: str = "camhsa"
    classes: tuple[int, int] | None = None
    has_oracle_boundaries: bool = False
    seed: int = 0


_METHODS = {
    "CAMHSA + SC": Method(algorithm="camhsa_sc"),
    "CAMHSA + VMO": Method(algorithm="camhsa_vmo"),
    "CAMHSA + GMM-BIC": Method(algorithm="camhsa_gmm"),
    "CAMHSA + GMM-K": Method(algorithm="camhsa_gmm", classes=(7, 18)),
    "SpecTNT-GMM": Method("paper-spectnt", "spectnt"),
    PROPOSED_METHOD: Method(),
}
_ABLATIONS = {
    "without clustering dice": Method("paper-no-cluster-dice"),
    "without boundary dice": Method("paper-no-boundary-dice"),
    "without feature loss": Method("paper-no-feature-loss"),
    "without tempogram": Method("paper-no-tempogram"),
    "without tempogram and chroma": Method("paper-mel-only"),
    "without boundary branch": Method("paper-no-boundaries"),
    "without our repeat loss": Method("paper-no-repeat-loss"),
    "oracle boundaries": Method(has_oracle_boundaries=True),
}


def build_methods(n_runs: int) -> dict[str, Method]:
    """Return the tables' rows by name: the methods, the ablations, and the methods again for each further seed."""
    methods = _METHODS | _ABLATIONS
    for seed in range(1, n_runs):
        methods |= {
            f"{name}{_RUN_SEPARATOR}{seed + 1}": replace(method, seed=seed) for name, method in _METHODS.items()
        }
    return methods


@dataclass(frozen=True)
class Study:
    """Trains checkpoints on the same examples for the same number of steps, and reuses those already in `directory`."""

    training: Sequence[Example]
    held_out: Sequence[Example]
    directory: Path
    steps: int
    device: str | None = None

    def train_checkpoint(self, model_key: tuple[str, int]) -> Path:
        """Return the checkpoint of `model_key`, a preset's name and a seed. Train it first if it does not exist."""
        preset_name, seed = model_key
        preset = replace(PRESETS[preset_name], steps=self.steps)
        path = self.directory / f"{preset_name}-{build_run_key(preset, self.training, seed=seed)[:8]}.safetensors"

        def log_progress(step: int, _loss: float, scores: Scores) -> None:
            if scores:
                line = f"{preset_name}, run {seed + 1}, step {step}/{self.steps}  {format_score_line(scores)}"
                print(line, file=sys.stderr, flush=True)

        if not path.exists():
            outcome = train(
                preset,
                self.training,
                self.held_out,
                path,
                tuning=self.held_out,
                device=self.device,
                seed=seed,
                report=log_progress,
            )
            log_progress(self.steps, np.nan, outcome.after)
        return path

    def score_methods(
        self, examples: Sequence[Example], methods: Mapping[str, Method], *, n_jobs: int = 1
    ) -> dict[str, Results]:
        """Return each method's scores by track, for "sections" and, where they are labelled, "phrases"."""
        model_keys = list(dict.fromkeys((method.preset, method.seed) for method in methods.values()))
        paths = collect_results(
            run_batch(self.train_checkpoint, model_keys, title="Training", n_jobs=n_jobs, get_name=itemgetter(0))
        )
        checkpoints = dict(zip(model_keys, paths, strict=True))
        job = functools.partial(_score_example, methods=methods, checkpoints=checkpoints, device=self.device)
        example_scores = collect_results(
            run_batch(job, examples, title="Testing", n_jobs=n_jobs, get_name=attrgetter("name"))
        )
        results: dict[str, dict] = defaultdict(lambda: defaultdict(dict))
        for example, level_scores in zip(examples, example_scores, strict=True):
            for (level, name), scores in level_scores.items():
                results[level][name][example.name] = scores
        return dict(results)


def _score_example(
    example: Example, methods: Mapping[str, Method], checkpoints: Mapping[tuple[str, int], Path], device: str | None
) -> dict[tuple[str, str], dict[str, float]]:
    """Return the scores of every method, and of the one-segment baseline, by level and method name."""
    track = FeatureTrackCache(example.name, example.features.crop)
    reference = strip_reference_variations(example.reference)
    labelled_levels = {
        level: segments
        for level, segments in reference.levels.items()
        if segments and all(segment.label for segment in segments)
    }
    results = {}
    for name, method in methods.items():
        algorithm = ALGORITHMS[method.algorithm]
        settings = Settings(checkpoints[method.preset, method.seed], device=device, classes=method.classes)
        if method.has_oracle_boundaries:
            boundaries = [get_boundaries(segments) for segments in labelled_levels.values()]
            levels = list(map(build_segments, boundaries, algorithm.label(track, settings, boundaries), strict=True))
            estimate = Structure(reference.duration, levels[0], levels[-1])
        else:
            estimate = algorithm.segment(track, settings)
        for level, segments in labelled_levels.items():
            scores = score_level(segments, estimate.levels[level])
            if method.has_oracle_boundaries:
                scores |= {score: np.nan for score in scores if "HR" in score}
            results[level, name] = scores
        if len(labelled_levels) > 1:
            _, _, l_measure = compute_l_measure(list(labelled_levels.values()), list(estimate.levels.values()))
            results["sections", name]["L"] = l_measure
    single_segment = build_segments([0, reference.duration], [0])
    for level, segments in labelled_levels.items():
        results[level, _SINGLE_SEGMENT_BASELINE] = score_level(segments, single_segment)
    return results


def _compute_p_values(results: Results, score: str) -> dict[str, float]:
    """Test each method against the proposed method of the same run, with Holm's correction for the number of tests."""
    p_values = {}
    for name in results:
        method_name, separator, run_number = name.partition(_RUN_SEPARATOR)
        if method_name != PROPOSED_METHOD:
            p_values[name] = compare_systems(results, name, PROPOSED_METHOD + separator + run_number, score)
    return correct_p_values(p_values)


def format_results_table(results: Results, paper_table: str) -> str:
    """Format the F-measures with intervals and p-values, beside those of `paper_table` in `JOINT_MODEL_SCORES`."""
    scores = ["HR.5F", "HR3F", "tHR3F", "PWF"]
    published_header = "Paper: HR.5F / HR3F / PWF"
    if paper_table == "SALAMI":  # in the other data sets, few tracks or none have a second level
        scores.append("L")
        published_header += " / L"
    tested_scores = ("HR3F", "PWF") if PROPOSED_METHOD in results else ()
    p_values = {score: _compute_p_values(results, score) for score in tested_scores}
    rows = (
        [
            name,
            *(format_mean_and_interval(tracks, score) for score in scores),
            *(format_score(p_values[score].get(name, np.nan), 2) for score in tested_scores),
            format_published_scores(JOINT_MODEL_SCORES.get(paper_table, {}).get(name)),
        ]
        for name, tracks in results.items()
    )
    return format_markdown_table(
        ["Method", *scores, *(f"p {score}" for score in tested_scores), published_header], rows
    )
