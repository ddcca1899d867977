"""Converts rows to levels of segments without gaps or overlaps. Times are in seconds."""

import itertools
from bisect import bisect_left, bisect_right

from ..structure import Segment
from .labels import SILENCE, UNLABELLED, is_end_marker
from .rows import BOUNDARY_TOLERANCE, FLAT_LEVEL, ROUNDING_TOLERANCE, ContentError, Report, Row


def _partition_nested_rows(rows: list[Row]) -> tuple[list[Row], list[Row]]:
    """Return the outer rows and the rows that lie within another, both sorted by start."""
    rows = sorted(rows, key=lambda row: (row.start, -row.end, row.function == SILENCE or not row.label))
    outer_rows = rows[:1]
    inner_rows = []
    for row in rows[1:]:
        parent = outer_rows[-1]
        is_inside = row.start < parent.end - BOUNDARY_TOLERANCE and row.end <= parent.end + ROUNDING_TOLERANCE
        if is_inside or row.start == parent.start:
            inner_rows.append(row)
        else:
            outer_rows.append(row)
    return outer_rows, inner_rows


def split_nested_levels(rows: list[Row]) -> dict[str, list[Row]]:
    """Return one level, or two if nested rows cover 80% of the others and share 80% of their starts."""
    outer_rows, inner_rows = _partition_nested_rows(rows)
    starts = [row.start for row in inner_rows]
    shared_count = sum(
        bisect_left(starts, row.start - BOUNDARY_TOLERANCE) < bisect_left(starts, row.start + BOUNDARY_TOLERANCE)
        for row in outer_rows
    )
    is_covered = sum(row.end - row.start for row in inner_rows) > 0.8 * sum(row.end - row.start for row in outer_rows)
    if not is_covered or len(inner_rows) <= len(outer_rows) or shared_count <= 0.8 * len(outer_rows):
        return {FLAT_LEVEL: rows}
    if len(outer_rows) == 1:  # a row that spans all the others is the song's title
        return {FLAT_LEVEL: inner_rows}
    return {FLAT_LEVEL: outer_rows, "phrases": inner_rows}


def _sort_rows(rows: list[Row], report: Report) -> list[Row]:
    """Sort `rows` without duplicates and the points within a segment. Reject backward and nested rows."""
    outer_rows, inner_rows = _partition_nested_rows(list(dict.fromkeys(rows)))
    starts = [row.start for row in outer_rows]
    for row in rows:
        is_final_silence = row.start >= starts[-1] and (row.function == SILENCE or is_end_marker(row.label))
        if row.end < row.start - ROUNDING_TOLERANCE and not is_final_silence:
            raise ContentError(f"{row.location} ends before it starts: {row.start:g} s to {row.end:g} s")
    for row in inner_rows:
        parent = outer_rows[bisect_right(starts, row.start) - 1]
        is_named = row.label and row.function != SILENCE and not is_end_marker(row.label)
        if row.end - row.start > BOUNDARY_TOLERANCE:
            raise ContentError(f"{row.location} ({row.start:g} s to {row.end:g} s) overlaps {parent.location}; fix one")
        if parent.is_point and is_named:
            raise ContentError(f"{parent.location} and {row.location} both start at {row.start:g} s; move one of them")
        report(f"{row.location}: {row.label[:40]!r} at {row.start:g} s is ignored as a note on {parent.location}")
    return outer_rows


def _find_last_end(rows: list[Row], duration: float | None) -> float:
    """Return the last row's end. A row without a duration either marks the end or extends to `duration`."""
    row = rows[-1]
    if not row.is_point:
        return duration if duration and abs(duration - row.end) < 1e-3 else row.end
    is_only_unlabelled_row = not row.label and any(other.label for other in rows)
    if row.can_mark_end and (is_end_marker(row.label) or is_only_unlabelled_row):
        return row.start
    if duration is not None:
        tolerance = BOUNDARY_TOLERANCE if row.can_mark_end and not row.label else ROUNDING_TOLERANCE
        return row.start if row.start > duration - tolerance else duration
    if row.label and row.function != SILENCE:
        raise ContentError(
            f"{row.location} starts {row.label[:40]!r} at {row.start:g} s, and nothing says where it ends; "
            "give the audio, or add a last row with the time of the end and the label End"
        )
    return row.start


def build_level(rows: list[Row], duration: float | None, report: Report) -> tuple[Segment, ...]:
    """Build contiguous segments from the first row's start to the last row's end. `rows` must not be empty."""
    rows = _sort_rows(rows, report)
    pairs = list(itertools.pairwise(rows))
    # Ranges in whole seconds may include their end, as in 0:00-0:09, 0:10-0:24.
    has_inclusive_ends = len(pairs) > 1 and all(next_row.start - row.end == 1 for row, next_row in pairs)
    segments = []
    for row, next_row in pairs:
        gap = 0 if row.is_point or has_inclusive_ends else next_row.start - row.end
        if gap > BOUNDARY_TOLERANCE:
            report(f"{row.location}: a gap follows, from {row.end:g} s to {next_row.start:g} s; it is left unlabelled")
            segments += [row.to_segment(row.end), Segment(row.end, next_row.start, UNLABELLED)]
            continue
        if abs(gap) > ROUNDING_TOLERANCE:
            relation = "leaves a gap before" if gap > 0 else "overlaps"
            report(f"{row.location}: {relation} {next_row.location} by {abs(gap):.3g} s, and now ends at its start")
        segments.append(row.to_segment(next_row.start))
    segments.append(rows[-1].to_segment(_find_last_end(rows, duration)))
    return tuple(segment for segment in segments if segment.end > segment.start)
