"""Converts MSAF's results to the library's segments."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from ..structure import Segment, format_label

NO_LABEL = "@"  # MSAF stores the label -1 as chr(64)


def _format_msaf_label(label: str | float) -> str:
    if isinstance(label, str):
        return str(label)
    return format_label(int(label)) if label >= 0 else NO_LABEL


def to_levels(times: Any, labels: Any) -> list[list[Segment]]:
    """Convert a flat or hierarchical result to one list of segments per level.

    Args:
        times: n + 1 boundaries in seconds, or a list of such arrays.
        labels: n numbers or strings, or a list of such arrays. Numbers become letters.
    """
    is_hierarchy = np.ndim(times[0]) > 0
    levels = zip(times, labels, strict=True) if is_hierarchy else [(times, labels)]
    return [
        [
            Segment(float(start), float(end), _format_msaf_label(label))
            for (start, end), label in zip(itertools.pairwise(level_times), level_labels, strict=True)
        ]
        for level_times, level_labels in levels
    ]


def assign_unique_labels(levels: list[list[Segment]]) -> list[list[Segment]]:
    """Give each segment without a label a unique one, since it is not known to repeat another."""
    return [
        [
            replace(segment, label=f"#{index}") if segment.label == NO_LABEL else segment
            for index, segment in enumerate(level)
        ]
        for level in levels
    ]
