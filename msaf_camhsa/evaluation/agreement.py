"""mir_eval's pairwise scores, T-measure and L-measure, without its matrices of frames × frames.

The public functions have the names, arguments and results of mir_eval's. They count frames per label instead of
comparing all pairs, so a track of hours takes a fraction of a second. Labels are case-insensitive. The levels of a
hierarchy are ordered from coarse to fine, and all cover the same interval from 0, without gaps or overlaps.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from mir_eval.util import f_measure

from ..structure import index_labels

PrecisionRecallF = tuple[float, float, float]
_MAX_BATCH_PAIRS = 2**18


def _add_f_measure(precision: float, recall: float) -> PrecisionRecallF:
    return float(precision), float(recall), float(f_measure(precision, recall))


def _encode_labels(labels: Iterable[object]) -> np.ndarray:
    return index_labels(str(label).lower() for label in labels)


def _sample_classes(intervals: np.ndarray, labels: Sequence[object], frame_size: float) -> np.ndarray:
    """Return the class index of each frame. Frames in gaps between `intervals` share one class, as in mir_eval."""
    # mir_eval's frame times are float32, which determines on which side of a boundary a frame falls.
    times = (np.arange(int(intervals.max() / frame_size), dtype=np.float32) * frame_size).astype(float)
    *classes, gap_class = _encode_labels([*labels, None])
    segment_indices = (np.searchsorted(intervals[:, 0], times, "right") - 1).clip(0)
    return np.where(times <= intervals[segment_indices, 1], np.array(classes)[segment_indices], gap_class)


def _count_equal_pairs(classes: np.ndarray) -> np.float64:
    class_sizes = np.unique_counts(classes).counts
    return (class_sizes * (class_sizes - 1)).sum() / 2


def pairwise(
    reference_intervals: np.ndarray,
    reference_labels: Sequence[object],
    estimated_intervals: np.ndarray,
    estimated_labels: Sequence[object],
    frame_size: float = 0.1,
) -> PrecisionRecallF:
    """Score the agreement of two segmentations on which pairs of frames share a label (Levy & Sandler 2008).

    Args:
        reference_intervals: Starts and ends in seconds, n × 2, in order from 0.
        reference_labels: One label for each interval.
        estimated_intervals: The same for the estimate, which ends with the reference.
        estimated_labels: One label for each interval.
        frame_size: The time between frames in seconds.

    Returns:
        Precision, recall and F-measure.

    Example:
        >>> halves = np.array([[0.0, 5.0], [5.0, 10.0]])
        >>> pairwise(halves, ["verse", "chorus"], halves, ["A", "B"])
        (1.0, 1.0, 1.0)
    """
    reference_classes = _sample_classes(reference_intervals, reference_labels, frame_size)
    estimated_classes = _sample_classes(estimated_intervals, estimated_labels, frame_size)
    joint_classes = reference_classes * (len(estimated_labels) + 1) + estimated_classes
    match_count = _count_equal_pairs(joint_classes)
    with np.errstate(invalid="ignore"):  # a clip of one frame has no pairs
        precision = match_count / _count_equal_pairs(estimated_classes)
        recall = match_count / _count_equal_pairs(reference_classes)
    return _add_f_measure(precision, recall)


def _to_frames(seconds: np.ndarray, frame_size: float) -> np.ndarray:
    return ((seconds - np.mod(seconds, frame_size)) / frame_size).astype(int)


def _to_boundary_frames(levels: Iterable[np.ndarray], frame_size: float) -> list[np.ndarray]:
    return [_to_frames(np.append(intervals[:, 0], intervals[-1, 1]), frame_size) for intervals in levels]


def _compute_match_depths(level_matches: Sequence[np.ndarray]) -> np.ndarray:
    """Return the deepest level, counted from 1, whose mask (queries × groups) is true, or 0 if there is none."""
    depths = np.zeros(level_matches[0].shape, np.int16)
    for depth, is_match in enumerate(level_matches, 1):
        depths[is_match] = depth
    return depths


def _count_depths(level_matches: Sequence[np.ndarray], n_reference_levels: int, group_sizes: np.ndarray) -> np.ndarray:
    """Count the frames that match each query frame at each pair of depths.

    Args:
        level_matches: For each level, the reference's first, whether a query matches a group: queries × groups.
        n_reference_levels: How many of the levels belong to the reference.
        group_sizes: The number of frames in each group, broadcastable to queries × groups.

    Returns:
        Queries × reference depths × estimated depths, without the query itself.
    """
    reference_depths = _compute_match_depths(level_matches[:n_reference_levels])
    estimated_depths = _compute_match_depths(level_matches[n_reference_levels:])
    n_queries = len(reference_depths)
    shape = (n_queries, n_reference_levels + 1, len(level_matches) - n_reference_levels + 1)
    cells = np.ravel_multi_index((np.arange(n_queries)[:, None], reference_depths, estimated_depths), shape)
    weights = np.broadcast_to(group_sizes, cells.shape)
    counts = np.bincount(cells.ravel(), weights.ravel(), np.prod(shape)).reshape(shape)
    counts[:, -1, -1] -= 1  # the query matches itself on every level
    return counts


def _compute_ranking_recall(counts: np.ndarray, weights: np.ndarray, transitive: bool) -> float:
    """Return the ratio of the pairs ranked by the first hierarchy that the second ranks alike, averaged over queries.

    `counts` is queries × first depths × second depths, and `weights` has one value per query.
    """
    depths = np.arange(counts.shape[1])
    depth_differences = np.subtract.outer(depths, depths)
    is_compared = depth_differences > 0 if transitive else depth_differences == 1
    shallower_in_first = is_compared.astype(float) @ counts
    shallower_in_both = shallower_in_first.cumsum(axis=2) - shallower_in_first
    pair_counts = (counts.sum(axis=2) * shallower_in_first.sum(axis=2)).sum(axis=1)
    correct_counts = (counts * shallower_in_both).sum(axis=(1, 2))
    has_pairs = pair_counts > 0
    if not has_pairs.any():
        return 0.0
    return np.average(correct_counts[has_pairs] / pair_counts[has_pairs], weights=weights[has_pairs])


def _score_rankings(counts: np.ndarray, weights: np.ndarray, transitive: bool) -> PrecisionRecallF:
    precision = _compute_ranking_recall(counts.swapaxes(1, 2), weights, transitive)
    recall = _compute_ranking_recall(counts, weights, transitive)
    return _add_f_measure(precision, recall)


def tmeasure(
    reference_intervals_hier: Sequence[np.ndarray],
    estimated_intervals_hier: Sequence[np.ndarray],
    transitive: bool = False,
    window: float | None = 15.0,
    frame_size: float = 0.1,
) -> PrecisionRecallF:
    """Score the agreement of two boundary hierarchies (McFee, Nieto & Bello 2015).

    Args:
        reference_intervals_hier: For each level, starts and ends in seconds, n × 2.
        estimated_intervals_hier: The same for the estimate.
        transitive: Whether to compare levels that are more than one apart.
        window: The radius in seconds around each query frame. None is the whole track.
        frame_size: The time between frames in seconds.

    Returns:
        Precision, recall and F-measure.
    """
    levels = _to_boundary_frames([*reference_intervals_hier, *estimated_intervals_hier], frame_size)
    n_frames = levels[0][-1]
    if n_frames == 0:
        return 0.0, 0.0, 0.0
    queries = np.arange(n_frames)
    radius = n_frames if window is None else _to_frames(np.array(window), frame_size)
    window_starts = (queries - radius).clip(0)[:, None]
    window_ends = (queries + radius).clip(max=n_frames)[:, None]
    # Within a query's window, depths change only at the starts and ends of the segments that contain the query.
    query_segments = [level[np.searchsorted(level, queries, "right")[:, None] + np.array([-1, 0])] for level in levels]
    group_edges = np.hstack([window_starts, window_ends, *query_segments]).clip(window_starts, window_ends)
    group_edges.sort(axis=1)
    group_starts = group_edges[:, :-1]
    level_matches = [
        (segments[:, :1] <= group_starts) & (group_starts < segments[:, 1:]) for segments in query_segments
    ]
    counts = _count_depths(level_matches, len(reference_intervals_hier), np.diff(group_edges, axis=1))
    return _score_rankings(counts, np.ones(n_frames), transitive)


def lmeasure(
    reference_intervals_hier: Sequence[np.ndarray],
    reference_labels_hier: Sequence[Sequence[object]],
    estimated_intervals_hier: Sequence[np.ndarray],
    estimated_labels_hier: Sequence[Sequence[object]],
    frame_size: float = 0.1,
) -> PrecisionRecallF:
    """Score the agreement of two label hierarchies (McFee, Nieto, Farbood & Bello 2017).

    Args:
        reference_intervals_hier: For each level, starts and ends in seconds, n × 2.
        reference_labels_hier: For each level, one label for each interval.
        estimated_intervals_hier: The same for the estimate.
        estimated_labels_hier: The same for the estimate.
        frame_size: The time between frames in seconds.

    Returns:
        Precision, recall and F-measure.
    """
    levels = _to_boundary_frames([*reference_intervals_hier, *estimated_intervals_hier], frame_size)
    boundaries = np.unique(np.concatenate(levels))
    if len(boundaries) < 2:
        return 0.0, 0.0, 0.0
    classes = [
        _encode_labels(labels)[np.searchsorted(level, boundaries[:-1], "right") - 1]
        for level, labels in zip(levels, [*reference_labels_hier, *estimated_labels_hier], strict=True)
    ]
    # Frames with the same label on every level have the same score, so each such group is one weighted query.
    groups, group_indices = np.unique(np.column_stack(classes), axis=0, return_inverse=True)
    group_sizes = np.bincount(group_indices.ravel(), np.diff(boundaries))
    counts = []
    for queries in np.array_split(groups, 1 + len(groups) ** 2 // _MAX_BATCH_PAIRS):
        level_matches = [np.equal.outer(queries[:, level], groups[:, level]) for level in range(len(levels))]
        counts.append(_count_depths(level_matches, len(reference_intervals_hier), group_sizes))
    return _score_rankings(np.concatenate(counts), group_sizes, transitive=True)
