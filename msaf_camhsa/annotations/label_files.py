"""Reads tables and typed lists: .lab, .tsv, .csv, and the .txt files of Audacity and SALAMI.

    file = title* [header [units]] row+ [total] remark*
    row  = cells, separated by one of tab ; | ,   or   time+ label   or   label time+

Blank lines and comments may be anywhere. Every other line from the first row to the last must be a row.
"""

import itertools
import re
import statistics
from collections import defaultdict

from .captions import parse_caption
from .cells import EXPORT, TIME_FIRST, Line, split_cells
from .columns import Column, Columns, assign_columns, find_header
from .headings import COUNTS, UNIT_SECONDS
from .keys import parse_key
from .labels import is_end_marker, normalize_function, normalize_label, parse_function
from .levels import split_nested_levels
from .rows import ContentError, Contents, ReadRequest, Report, Row
from .salami import split_salami_levels
from .times import UNSUPPORTED_TIME, is_time, parse_start, parse_time, split_range
from .tracks import fold_name, select_track

_TOTAL = re.compile(r"(totals?|total (time|length|duration)|sum|summe|gesamt):?", re.IGNORECASE)


def _get_field(line: Line, columns: Columns, field: str) -> str:
    return normalize_label(line.get_cell(columns[field].index)) if field in columns else ""


def _is_detached(lines: list[Line]) -> bool:
    """Return whether the last of `lines` follows the only blank line among them."""
    detached_lines = [line for previous, line in itertools.pairwise(lines) if line.number > previous.number + 1]
    return detached_lines == lines[-1:]


def _select_rows(lines: list[Line], columns: Columns, report: Report) -> list[Line]:
    """Drop titles, totals and remarks. A line that may be a mistyped row is kept, so that parsing it fails."""

    def may_be_row(line: Line) -> bool:
        is_name = len(line.text.split()) <= 2 and parse_function(line.text)
        has_row_cells = len(line.cells) > 1 and (any(line.cells[1:]) or _get_field(line, columns, "label"))
        return bool(is_name or has_row_cells or line.text[0].isdigit()) and not any(map(_TOTAL.fullmatch, line.cells))

    min_width = min(len(columns), 2)
    starts = [_get_field(line, columns, "start") if len(line.cells) >= min_width else "" for line in lines]
    indices = [index for index, start in enumerate(starts) if is_time(start)] or [0]
    first, last = indices[0], indices[-1]
    if first and 0 not in map(parse_start, starts) and may_be_row(lines[first - 1]):
        first -= 1
    rows = lines[first : last + 1]
    remarks = list(filter(may_be_row, lines[last + 1 :]))
    if remarks and not _is_detached(lines[first : last + 2]):
        return rows + remarks
    if first < last and any(map(_TOTAL.fullmatch, rows[-1].cells)) and starts[last] not in rows[-2].cells:
        remarks.append(rows.pop())
    for line in remarks:
        report(f"line {line.number} is ignored as a remark: {line.text[:80]!r}")
    return rows


def _check_starts(rows: list[Line], columns: Columns, separator: str) -> None:
    """Reject a number that could have a decimal comma or thousands, or could be the first word of a remark."""
    starts = [_get_field(row, columns, "start") for row in rows]
    next_cells = [row.get_cell(columns["start"].index + 1) for row in rows]
    has_integer_pairs = separator == "," and all(map(str.isdigit, starts + next_cells)) and next_cells[0][0] == "0"
    is_next_end = "end" in columns and columns["end"].index == columns["start"].index + 1
    if has_integer_pairs and not is_next_end and not columns["start"].heading.field:
        raise ContentError(f"line {rows[0].number}: its commas could be separators or decimal marks; add a header")
    times = [parse_start(start) or 0 for start in starts]
    for index, (previous, start) in enumerate(itertools.pairwise(starts), 1):
        if times[index] < times[index - 1] and re.fullmatch(r"[1-9]\d?[.,]\d{3}", start) and start[-4] not in previous:
            raise ContentError(f"line {rows[index].number}: {start} could have decimals or thousands; write it without")
    if separator == TIME_FIRST and columns.keys() == {"start", "label"}:
        is_footer = _is_detached(rows) and " " in rows[-1].cells[-1] and not parse_function(rows[-1].cells[-1])
        for index, is_misplaced in ((0, times[0] > min(times)), (-1, is_footer or times[-1] < max(times))):
            if is_misplaced and starts[index].isdigit():
                raise ContentError(f"line {rows[index].number} could be a section or a remark; start a remark with #")


def _check_not_beat_list(times: list[float], labels: list[str]) -> None:
    """Reject 12 or more `times`, in seconds, that are a beat apart, or a bar apart with mostly repeated `labels`."""
    intervals = [after - before for before, after in itertools.pairwise(sorted(set(times)))]
    max_interval = 3.5 if 0 < len(list(itertools.groupby(labels))) <= len(labels) / 4 else 1.5
    if len(intervals) > 10 and (interval := statistics.median(intervals)) < max_interval:
        raise ContentError(f"is a beat list, with a row every {interval:.2f} s; keep only the rows that start sections")


def _select_track_lines(lines: list[Line], columns: Columns, request: ReadRequest) -> list[Line]:
    """Select one track's lines by the file column, in which an empty cell repeats the cell above it."""
    track_lines = defaultdict(list)
    track_name = ""
    for line in lines:
        track_name = line.get_cell(columns["file"].index) or track_name
        track_lines[track_name].append(line)
    starts = [parse_start(_get_field(line, columns, "start")) or 0 for line in lines]
    is_mix = len(track_lines) > 1 and starts == sorted(set(starts))  # several songs on one timeline
    return lines if is_mix or not track_name else select_track(list(track_lines.items()), request)


def _parse_seconds(cell: str, column: Column, location: str) -> float:
    time = parse_time(cell)
    unit = column.heading.unit
    is_number = re.fullmatch(r"[\d.,eE+-]+", cell)
    if match := UNSUPPORTED_TIME.fullmatch(cell):
        notation = "timecode with frames" if match["timecode"] else "bars and beats"
        raise ContentError(f"{location} has the time {cell!r} in {notation}; export the file with times in seconds")
    if time is None:
        raise ContentError(f"{location} has a time that cannot be read: {cell[:40]!r}; write seconds, or m:ss")
    if unit not in UNIT_SECONDS and (is_number or re.fullmatch(COUNTS, unit)):
        raise ContentError(f"{location}: {column.name} has the unit {unit!r}; write seconds or m:ss, in one column")
    return time * UNIT_SECONDS[unit] if is_number else time


def _parse_ratio(cell: str) -> float | None:
    value = parse_time(cell.replace("%", "e-2"))
    return value if value is not None and 0 <= value <= 1 else None


def _parse_row(line: Line, columns: Columns, separator: str, row_width: int) -> Row:
    """Parse a row. Cells past `row_width` result from a comma that is not quoted, or from a doubled separator."""
    location = f"line {line.number}"
    cells = defaultdict(str, {field: _get_field(line, columns, field) for field in columns})
    if any(line.cells[row_width:]) and "label" in columns and (separator == "," or not cells["label"]):
        if columns["label"].index == row_width - 1:
            cells["label"] = normalize_label(", ".join(filter(None, line.cells[row_width - 1 :])))
        elif columns["start"].heading.field:
            raise ContentError(f"{location} has more cells than the header; quote any cell that has a comma")
    if is_end_marker(cells["end"]) and not cells["label"]:  # a final "40 End" after rows with two times
        cells["label"] = cells.pop("end")
    times = [_parse_seconds(cell, columns["start"], location) for cell in split_range(cells["start"])]
    if cells["end"]:
        times.append(_parse_seconds(cells["end"], columns["end"], location))
    elif cells["duration"]:
        times.append(times[0] + _parse_seconds(cells["duration"], columns["duration"], location))
    label, function = parse_caption(cells["label"])
    if "function" in columns:
        label, function = cells["label"], normalize_function(cells["function"])
    ratios = _parse_ratio(cells["confidence"]), _parse_ratio(cells["vocals"])
    loudness = parse_time(cells["loudness"]) if "track loudness" in columns else None  # elsewhere its unit is unknown
    return Row(times[0], times[-1], label, function, *ratios, parse_key(cells["key"]), loudness, location=location)


def _split_levels(lines: list[Line], rows: list[Row], columns: Columns) -> dict[str, list[Row]]:
    """Group rows by the level column if every group starts at the same time, and otherwise by their nesting."""
    levels = defaultdict(list)
    for line, row in zip(lines, rows, strict=True):
        levels[fold_name(_get_field(line, columns, "level")).rstrip(".")].append(row)
    first_starts = {round(min(row.start for row in level)) for level in levels.values()}
    if len(levels) > 1 and (len(first_starts) == 1 or levels.keys() == {"sections", "phrases"}):
        return dict(sorted(levels.items(), key=lambda item: (item[0] != "sections", len(item[1]))))
    return split_salami_levels(rows) or split_nested_levels(rows)


def read_label_file(text: str, request: ReadRequest) -> Contents:
    """Read a table or a typed list whose lines end with line feeds."""
    lines, separator = split_cells(text)
    header = find_header(lines)
    lines = [line for line in lines if line.number > header.number and line.cells != header.cells]
    lines = [line for line in lines if separator == EXPORT or not line.is_comment]
    if not header.cells:  # before the columns are assigned, since beat numbers resemble ends
        _check_not_beat_list([time for line in lines if (time := parse_time(line.cells[0])) and time % 1], [])
    columns = assign_columns(header, lines)
    if separator != EXPORT:  # in which every line is a row, whatever its text
        lines = _select_rows(lines, columns, request.report)
        _check_starts(lines, columns, separator)
    if "file" in columns:
        lines = _select_track_lines(lines, columns, request)
    row_width = len(header.cells) or min(len(line.cells) for line in lines)
    rows = [_parse_row(line, columns, separator, row_width) for line in lines]
    levels = _split_levels(lines, rows, columns)
    sections = [row for row in next(iter(levels.values())) if row.is_point or separator != EXPORT]
    _check_not_beat_list([row.start for row in sections], [row.label for row in sections])
    key = parse_key(_get_field(lines[0], columns, "track key"))
    loudness = parse_time(_get_field(lines[0], columns, "track loudness"))
    return Contents(levels, key=key, loudness=loudness)
