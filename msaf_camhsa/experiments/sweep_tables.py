"""A sweep's results as tables IV to XXI of the GCCA and i-vector paper, with the published scores."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from ..evaluation.tables import (
    Results,
    format_markdown_table,
    format_mean_and_interval,
    format_score,
    get_score_column,
    get_song_name,
)
from ..structure import index_labels
from .compare_scores import PART_PREFIX
from .published import FEATURE_SCORES, format_published_scores
from .sweeps import Instance, build_ivector_instance

_SCORES = ("MTTG", "MGTT", "HR3P", "HR3R", "HR3F", "PWP", "PWR", "PWF")
# Tables X and XI. For each of the scores above: the best components, window and dimensions, and the value there.
_PUBLISHED_BEST = {
    "mfcc": (
        (20, 1, 11, 2.478), (20, 5, 11, 3.944), (50, 3, 19, 0.486), (60, 2, 15, 0.656),
        (20, 5, 15, 0.544), (20, 1, 11, 0.576), (50, 7, 3, 0.467), (30, 3, 11, 0.485),
    ),
    "cqt": (
        (30, 10, 19, 1.755), (30, 10, 11, 3.740), (20, 1, 19, 0.518), (80, 3, 15, 0.706),
        (80, 3, 15, 0.572), (30, 5, 15, 0.606), (20, 1, 19, 0.512), (30, 5, 15, 0.527),
    ),
}  # fmt: skip


def _compute_mean(results: Results, name: str, score: str) -> float:
    return float(np.nanmean(get_score_column(results[name], score)))


def _rank_instances(results: Results, names: Iterable[str], score: str) -> list[str]:
    """Sort `names` by their mean `score`, best first."""
    is_deviation = score in ("MTTG", "MGTT")
    return sorted(names, key=lambda name: _compute_mean(results, name, score), reverse=not is_deviation)


def _format_instance_table(results: Results, names: Iterable[str]) -> str:
    rows = (
        [
            name,
            *(format_mean_and_interval(results[name], score, interval=score.endswith("F")) for score in _SCORES),
            format_published_scores(FEATURE_SCORES.get(name)),
        ]
        for name in names
    )
    return format_markdown_table(["Instance", *_SCORES, "Paper: HR3F / PWF"], rows)


def _format_best_table(results: Results, names: Sequence[str], view: str) -> str:
    """Compare, for each score, the best of the i-vector instances `names` with the paper's best for `view`."""
    prefix = f"i-vectors of {view}, "
    rows = []
    for score, (components, window, dimensions, published_value) in zip(_SCORES, _PUBLISHED_BEST[view], strict=True):
        ranking = _rank_instances(results, names, score)
        published_name = str(build_ivector_instance(view, components, window, dimensions))
        reproduced_value = "not run"
        if published_name in ranking:
            rank = ranking.index(published_name) + 1
            reproduced_value = f"{format_score(_compute_mean(results, published_name, score))}, rank {rank}"
        best_cells = ranking[0].removeprefix(prefix), format_score(_compute_mean(results, ranking[0], score))
        published_cells = published_name.removeprefix(prefix), format_score(published_value), reproduced_value
        rows.append([score, *best_cells, *published_cells])
    return format_markdown_table(
        ["Score", "Best instance", "Value", "Paper's best instance", "Published value", "Reproduced value"], rows
    )


def cross_validate_best(results: Results, names: Sequence[str], score: str) -> float:
    """Return the mean `score` when each half of the songs uses the instance that is best on the other half."""
    values = np.array([get_score_column(results[name], score) for name in names])  # instances × tracks
    is_odd_song = index_labels(map(get_song_name, results[names[0]])) % 2 == 1
    if not is_odd_song.any():
        return np.nan
    fold_scores = []
    for is_test in (is_odd_song, ~is_odd_song):
        best_index = np.nanmean(values[:, ~is_test], axis=1).argmax()
        fold_scores.append(values[best_index, is_test])
    return float(np.nanmean(np.concatenate(fold_scores)))


def _format_grid_table(results: Results, grids: dict[str, list[str]]) -> str:
    rows = []
    for view, names in grids.items():
        for score in ("HR3F", "PWF"):
            baseline = _compute_mean(results, str(Instance(view)), score)
            percentiles = np.percentile([_compute_mean(results, name, score) for name in names], [0, 50, 100])
            values = baseline, *percentiles, cross_validate_best(results, names, score)
            rows.append([view, score, *map(format_score, values)])
    return format_markdown_table(["View", "Score", "Baseline", "Minimum", "Median", "Maximum", "Cross-validated"], rows)


def format_report(results: Results) -> str:
    """Format all tables as Markdown. The paper's pairwise tables XII to XXI are rows of the last one."""
    names_by_feature = defaultdict(list)
    for name in results:
        names_by_feature[name.split(",")[0]].append(name)
    grids = {view: names_by_feature[f"i-vectors of {view}"] for view in _PUBLISHED_BEST}
    baseline_names = [name for name in results if name.endswith("types")]
    gcca_names = [name for name in results if name.startswith("gcca")]
    best_names = [_rank_instances(results, names, "PWF")[0] for names in names_by_feature.values()]
    tables = {
        "Baselines (tables IV and V)": _format_instance_table(results, baseline_names),
        "GCCA (tables VI to IX)": _format_instance_table(results, gcca_names),
    }
    for table_number, (view, names) in zip(("X", "XI"), grids.items(), strict=True):
        caption = f"The best of {len(names)} i-vector instances of {view} (table {table_number})"
        tables[caption] = _format_best_table(results, names, view)
    tables["All i-vector instances against the baseline feature"] = _format_grid_table(results, grids)
    tables["Each feature's best instance by PWF (tables XII to XXI)"] = _format_instance_table(results, best_names)
    return "\n\n".join(f"{caption}\n\n{table}" for caption, table in tables.items())


def prefix_pairwise_scores(report: str, results: Results) -> tuple[str, Results]:
    """Rename the pairwise scores of a sweep that merged label variations, since MSAF's names mean exact labels."""
    # The lookbehind excludes the column "Paper: HR3F / PWF".
    add_prefix = functools.partial(re.compile(r"(?<!/ )\b(?=PW[PRF]\b)").sub, PART_PREFIX)
    renamed_results = {
        instance: {track: {add_prefix(name): value for name, value in scores.items()} for track, scores in rows.items()}
        for instance, rows in results.items()
    }
    return add_prefix(report), renamed_results
