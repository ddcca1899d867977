"""Assigns a field to each column of a table: by its heading if that is known, and otherwise by its values."""

import itertools
import re

from ..structure import FUNCTIONS
from .cells import MAX_COLUMNS, MAX_HEAD_LINES, Line
from .headings import COUNTS, TIME_FIELDS, UNIT, parse_heading
from .rows import ROUNDING_TOLERANCE, ContentError
from .times import is_time, parse_start

type Columns = dict[str, Column]


class Column:
    """A column's heading, and what its cells in `rows` hold."""

    def __init__(self, index: int, title: str, rows: list[Line]) -> None:
        self.index = index
        self.name = f"column {index + 1} ({title[:40]!r})" if title else f"column {index + 1}"
        self.heading = parse_heading(title)
        self.values = [row.get_cell(index).lower() for row in rows if row.get_cell(index)]
        self.times = [parse_start(row.get_cell(index)) for row in rows]
        self.is_numeric = 2 * sum(map(is_time, self.values)) >= len(rows)
        self.is_numbering = len(rows) > 2 and self.times in (list(range(len(rows))), list(range(1, len(rows) + 1)))
        is_constant = len(rows) > 1 and self.values == self.values[:1] * len(rows)  # as a song's title is
        self.is_informative = not self.is_numbering and not is_constant and 2 * len(self.values) >= len(rows)


def find_header(lines: list[Line]) -> Line:
    """Find the line with the most known headings, joined with any units below it, or return an empty line 0."""
    header = Line(0, [])
    max_field_count = 0
    is_above_times = True
    for line, next_line in itertools.pairwise(lines[:MAX_HEAD_LINES]):
        is_above_times = is_above_times and not line.has_time
        fields = [parse_heading(cell).field for cell in line.cells[:MAX_COLUMNS]]
        field_count = len(set(fields) - {""})
        time_fields = {field for field, cell in zip(fields, next_line.cells, strict=False) if is_time(cell)}
        is_header = (is_above_times and time_fields & {"", *TIME_FIELDS}) or ("start" in fields and field_count > 1)
        if is_header and not line.has_time and field_count > max_field_count:
            max_field_count = field_count
            has_units = all(map(UNIT.fullmatch, re.findall(r"[\w.:]+", next_line.text.lower())))
            titles = [f"{cell} {next_line.get_cell(index)}" for index, cell in enumerate(line.cells)]
            header = Line(next_line.number, titles) if has_units else line
    return header


def _pair_times(start: Column, other: Column) -> list[tuple[float, float]]:
    return sorted({(a, b) for a, b in zip(start.times, other.times, strict=True) if a is not None and b is not None})


def _infer_time_columns(columns: list[Column], start: Column | None) -> Columns:
    """Find an end or duration with which most rows end where the next starts, and the start if `start` is None."""
    numeric = [column for column in columns if column.is_numeric and not column.heading.field]
    for field, first, other in itertools.product(("end", "duration"), [start] if start else numeric, numeric):
        pairs = _pair_times(first, other)
        ends = [time + value if field == "duration" else value for time, value in pairs]
        match_count = sum(abs(end - pair[0]) <= ROUNDING_TOLERANCE for end, pair in zip(ends, pairs[1:], strict=False))
        if first is not other and 2 * match_count >= len(pairs) > 0 and (field == "end" or not first.is_numbering):
            return {"start": first, field: other}
    candidates = [start] if start else [column for column in numeric if column.is_informative]
    if not candidates:
        raise ContentError("holds no rows that have a start time")
    start, *others = candidates
    if others and all(time <= value for time, value in _pair_times(start, others[0])):
        return {"start": start, "end": others[0]}
    has_text = any(column.values and not column.is_numeric for column in columns)
    if len(others) > (0 if has_text else 1):  # without text, one numeric column is the label
        raise ContentError(f"{others[0].name} holds numbers that could be ends, durations or neither; add a header")
    return {"start": start}


def _select_label_column(unused: list[Column], fields: Columns, header: Line) -> Column | None:
    """Select a name, or else take the function, the first informative text, a number, the notes or the file."""
    names = [column for column in unused if column.heading.field == "name"]
    if not names and "function" in fields:
        return fields.pop("function")
    texts = [column for column in unused if not column.heading.field and not column.is_numeric]
    candidates = [name for name in names if name.is_informative] or [text for text in texts if text.is_informative]
    if header.cells and len(candidates) > 1 and candidates[0].heading == candidates[1].heading:
        raise ContentError(f"{candidates[0].name} and {candidates[1].name} could both hold the labels; call one label")
    numbers = [column for column in unused if not column.heading.field and column.index > fields["start"].index]
    candidates += names + texts + numbers + [column for column in unused if column.heading.field == "notes"]
    return candidates[0] if candidates else fields.pop("file", None)


def _check_not_transposed(row: Line) -> None:
    times = [time for time in map(parse_start, row.cells) if time is not None]
    is_start_list = (len(times) > 2 and times == sorted(set(times))) or parse_heading(row.cells[0]).field == "start"
    if is_start_list or re.search(r"[,;] \d+:\d\d ", row.text):
        raise ContentError(f"line {row.number} holds several times; put each section on a line of its own")


def assign_columns(header: Line, lines: list[Line]) -> Columns:
    """Return the column of each field. `lines` follow `header`."""
    rows = [line for line in lines[:MAX_HEAD_LINES] if line.has_time]
    width = min(max((len(row.cells) for row in rows), default=0), MAX_COLUMNS)
    columns = [Column(index, header.get_cell(index), rows) for index in range(width)]
    columns.sort(key=lambda column: column.heading.priority)
    fields: Columns = {}
    for column in columns:
        field, _, unit = column.heading
        is_usable_time = any(map(is_time, column.values)) and (field == "start" or not re.fullmatch(COUNTS, unit))
        if field not in ("", "name", "notes") and (is_usable_time or field not in TIME_FIELDS):
            fields.setdefault(field, column)
    if "start" not in fields and 0 < len(rows) <= 2:
        _check_not_transposed(rows[0])
    if "start" not in fields or fields.keys().isdisjoint(("end", "duration")):
        fields = _infer_time_columns(columns, fields.get("start")) | fields
    unused = [column for column in columns if column.values and column not in fields.values()]
    has_label = "label" in fields and (fields["label"].values or "function" in fields)
    if not has_label and (label := _select_label_column(unused, fields, header)):
        fields["label"] = label
    for column in unused:
        if column is not fields.get("label") and column.is_informative and set(column.values) <= set(FUNCTIONS):
            fields.setdefault("function", column)
    return fields
