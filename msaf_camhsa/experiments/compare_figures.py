"""A comparison's figures: every score of every track, and single tracks with every system under the reference."""

import textwrap
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment

from ..display.colors import SILENCE_COLOR, get_label_color
from ..display.tables import format_time_tick
from ..evaluation.scores import HEADLINE_SCORES, SegmentLevel
from ..evaluation.statistics import compute_mean_and_interval
from ..evaluation.tables import Results, format_score, get_score_column, get_song_name
from ..structure import Segment, get_boundaries, get_intervals, index_labels
from ..utils.text import to_single_line

RANKING_SCORES = ("tHR3F", "PWF")
_CHARACTERS_PER_ROW = 130  # the caption length that fits a segment as long as the track
_MAX_OUTLINED_SEGMENTS = 200  # with more, the outlines would hide the segments
_UNPAIRED_SECONDS = 1e-3


def _wrap_name(name: str) -> str:
    return textwrap.fill(to_single_line(name), 36, max_lines=2, placeholder="…")


def plot_scores(results: Results) -> Figure:
    """Plot every track as a dot, behind each system's mean and interval."""
    figure = Figure((2.2 * len(HEADLINE_SCORES) + 2, 0.35 * len(results) + 1), layout="constrained")
    panels = figure.subplots(1, len(HEADLINE_SCORES), sharey=True)
    for axes, score in zip(panels, HEADLINE_SCORES, strict=True):
        for row, tracks in enumerate(results.values()):
            values = get_score_column(tracks, score)
            mean, low, high = compute_mean_and_interval(values, [*map(get_song_name, tracks)])
            axes.plot(values, [row] * len(values), ".", color="#bbb", alpha=0.5)
            axes.plot([low, mean, high], [row] * 3, color="#246", marker="o", markevery=[1])
        axes.set(title=score, xlim=(-0.03, 1.03))
    panels[0].set_yticks(range(len(results)), [*map(_wrap_name, results)], parse_math=False)
    panels[0].invert_yaxis()
    return figure


def find_worst_tracks(results: Results, count: int) -> list[str]:
    """Return the tracks on which the first system scores lowest, worst first."""
    tracks = next(iter(results.values()))
    return sorted(tracks, key=lambda name: np.nanmean([tracks[name][score] for score in RANKING_SCORES]))[:count]


def match_classes(reference: SegmentLevel, estimate: SegmentLevel) -> np.ndarray:
    """Return a class index for each estimated segment.

    Labels are paired with the reference's so that the total overlap is maximal, and take their indices. A label
    without a partner gets a new index.
    """
    reference_classes = index_labels(segment.label for segment in reference)
    estimated_classes = index_labels(segment.label for segment in estimate)
    reference_count = reference_classes.max() + 1
    estimated_count = estimated_classes.max() + 1
    reference_starts, reference_ends = get_intervals(reference).T
    estimated_starts, estimated_ends = get_intervals(estimate).T
    overlap_ends = np.minimum.outer(estimated_ends, reference_ends)
    overlaps = (overlap_ends - np.maximum.outer(estimated_starts, reference_starts)).clip(0)
    # The additional columns have a small positive value, so that labels without any overlap are not paired.
    class_overlaps = np.zeros((estimated_count, reference_count + estimated_count))
    class_overlaps[:, reference_count:] = _UNPAIRED_SECONDS
    np.add.at(class_overlaps, (estimated_classes[:, None], reference_classes), overlaps)
    _, matched_classes = linear_sum_assignment(class_overlaps, maximize=True)
    return matched_classes[estimated_classes]


def _select_caption(segment: Segment, track_seconds: float) -> str:
    """Return the longest caption that fits the segment, or an empty string."""
    captions = [segment.label]
    if segment.function and len(segment.label) < 3:  # a letter does not name the function
        captions.insert(0, f"{segment.label} {segment.function}")
    max_length = (segment.end - segment.start) / track_seconds * _CHARACTERS_PER_ROW
    return next((to_single_line(caption) for caption in captions if len(caption) < max_length), "")


def _draw_level(axes: Axes, row: int, level: SegmentLevel, reference: SegmentLevel, track_seconds: float) -> None:
    colors = [
        get_label_color(class_index) if segment.is_music else SILENCE_COLOR
        for segment, class_index in zip(level, match_classes(reference, level), strict=True)
    ]
    starts, ends = get_intervals(level).T
    line_width = 1.2 if len(level) < _MAX_OUTLINED_SEGMENTS else 0
    axes.barh(row, ends - starts, 0.76, starts, color=colors, edgecolor="white", linewidth=line_width)
    for segment in level:
        if caption := _select_caption(segment, track_seconds):
            center = (segment.start + segment.end) / 2
            axes.text(center, row, caption, ha="center", va="center", size=8, parse_math=False)


def plot_track(name: str, reference: SegmentLevel, estimates: Mapping[str, SegmentLevel], results: Results) -> Figure:
    """Plot one row per system under the reference, with a vertical line at each reference boundary."""
    levels = [reference, *estimates.values()]
    track_seconds = max(level[-1].end for level in levels)
    figure = Figure((13, 0.42 * len(levels) + 1.1), layout="constrained")
    axes = figure.subplots()
    for row, level in enumerate(levels):
        _draw_level(axes, row, level, reference, track_seconds)
    axes.vlines(get_boundaries(reference), 0, len(levels) - 0.5, colors="#222", linewidth=0.8, zorder=0)
    axes.set_yticks(range(len(levels)), ["Reference", *map(_wrap_name, estimates)], parse_math=False)
    score_labels = (
        " / ".join(format_score(results[system][name][score], 2) for score in RANKING_SCORES) for system in estimates
    )
    axes.secondary_yaxis("right").set_yticks(range(len(levels)), [" / ".join(RANKING_SCORES), *score_labels])
    axes.set(xlim=(0, track_seconds), ylim=(len(levels) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(format_time_tick)
    axes.set_title(to_single_line(name), parse_math=False)
    return figure
