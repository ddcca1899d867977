"""Merges neighbouring sections for a coarser result, by their functions first and their boundaries' strength second."""

from collections.abc import Sequence
from dataclasses import replace

from ..structure import Segment

_SAME_FUNCTION, _OTHER_FUNCTION, _VERSE_AND_CHORUS = range(3)  # the order in which boundaries are removed


def _rank_merge(first: Sequence[Segment], second: Sequence[Segment]) -> int:
    functions = {section.function for section in (*first, *second)}
    if {"verse", "chorus"} <= functions:
        return _VERSE_AND_CHORUS
    return _SAME_FUNCTION if len(functions) == 1 else _OTHER_FUNCTION


def _join_sections(group: Sequence[Segment]) -> Segment:
    """Return one section with the label and function that last longest in `group`."""

    def measure_part(section: Segment) -> tuple[float, float]:
        same_function = [other for other in group if other.function == section.function]
        return (
            sum(other.end - other.start for other in same_function),
            sum(other.end - other.start for other in same_function if other.label == section.label),
        )

    joined = replace(max(group, key=measure_part), start=group[0].start, end=group[-1].end)
    if joined.vocals is None:
        return joined
    vocal_seconds = sum((section.vocals or 0) * (section.end - section.start) for section in group)
    return replace(joined, vocals=round(vocal_seconds / (joined.end - joined.start), 3))


def merge_sections(
    sections: Sequence[Segment], strengths: Sequence[float], target_count: int, *, is_exact: bool
) -> list[Segment]:
    """Merge adjacent sections until `target_count` are left. The result for a lower count nests in that for a higher.

    Args:
        sections: The music's sections. Those with a gap between them never merge.
        strengths: The boundary activation at each section's start, or infinity where it may not merge backwards.
        target_count: The number of sections to reach.
        is_exact: Whether a verse may merge with a chorus when nothing else reaches `target_count`.
    """
    groups = [[section] for section in sections]
    strengths = list(strengths)

    def compute_cost(index: int) -> tuple[float, float]:
        if strengths[index] == float("inf"):
            return strengths[index], 0
        before, after = groups[index - 1], groups[index]
        is_new_label = before[-1].label != after[0].label
        return _rank_merge(before, after), strengths[index] + (1 if is_new_label else 0)

    costs = [compute_cost(index) for index in range(len(groups))]
    max_rank = _VERSE_AND_CHORUS if is_exact else _OTHER_FUNCTION
    while len(groups) > target_count and (lowest := min(costs))[0] <= max_rank:
        index = costs.index(lowest)
        groups[index - 1] += groups.pop(index)
        del strengths[index], costs[index]
        for neighbour in range(index - 1, min(index + 1, len(groups))):
            costs[neighbour] = compute_cost(neighbour)
    return [_join_sections(group) for group in groups]
