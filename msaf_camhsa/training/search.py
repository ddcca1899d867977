"""Coordinate search over the fields of a configuration dataclass, for the highest weighted sum of scores."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .validation import Scores

Key = str | tuple[str, int]  # a field's name, with an index if it is a tuple
Grids = Mapping[Key, Sequence[float]]

MIN_TUNING_TRACKS = 8
_MIN_GAIN = 0.004  # a smaller gain of the weighted sum is taken for noise
_N_ROUNDS = 2
# Other scores have weight 1. Those of a handful of tracks count less, and the only label score on real songs more.
_SCORE_WEIGHTS = {
    "songs chorus label agreement": 2,
    "dance drop boundary recall": 0.1,
    "dance drop chorus recall": 0.1,
    "dance beat F": 0.4,
    "dance AMLt": 0.4,
    "dance downbeat F": 0.4,
    "songs beat F": 0.4,
    "no beats": 0.6,
    "music kept": 10,
    "whole at a pause": 4,  # most files are one song
    "whole at a gap": 2,
    "labels distinct": 4,
}


def sum_scores(scores: Scores) -> float:
    """Return the weighted sum that the search maximises."""
    return sum(_SCORE_WEIGHTS.get(name, 1) * value for name, value in scores.items())


def _get_value(config: Any, key: Key) -> float:
    return getattr(config, key) if isinstance(key, str) else getattr(config, key[0])[key[1]]


def _replace_value(config: Any, key: Key, value: float) -> Any:
    if isinstance(key, str):
        return replace(config, **{key: value})
    name, index = key
    values = list(getattr(config, name))
    values[index] = value
    return replace(config, **{name: tuple(values)})


def tune_config[Config](config: Config, grids: Grids, score: Callable[[Config], Scores]) -> Config:
    """Move each field in turn along its grid, upwards and then downwards, until the weighted score falls."""
    compute_total = functools.cache(lambda candidate: sum_scores(score(candidate)))
    for key, grid in [*grids.items()] * _N_ROUNDS:
        start = _get_value(config, key)
        higher_values = [value for value in grid if value > start]
        lower_values = [value for value in reversed(grid) if value < start]
        for values in (higher_values, lower_values):
            for value in values:
                candidate = _replace_value(config, key, value)
                gain = compute_total(candidate) - compute_total(config)
                if gain > _MIN_GAIN:
                    config = candidate
                elif gain < -_MIN_GAIN:
                    break
    return config
