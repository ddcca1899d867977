"""Escapes users' text for single-line formats, CSV files and terminals."""

import csv
import io
import re
from collections.abc import Sequence

CSV_ENCODING = "utf-8-sig"  # Excel reads a CSV file as UTF-8 only if it starts with a byte-order mark
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
# Where a spreadsheet's separator is not the comma, a cell also starts after a semicolon, a tab or a line break.
_CELL_START = r"(?:^|(?<=[;\t\r\n]))"
_FORMULA_AHEAD = r"(?=['\" \xa0\u3000]*[=+\-@＝＋－＠\t\r\n])"


def to_single_line(text: str) -> str:
    """Replace control characters, line breaks and surrogates with spaces."""
    return _CONTROL_CHARACTER.sub(" ", text)


def to_printable(text: object) -> str:
    """Escape non-printable characters, so that a file name cannot send control sequences to a terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in str(text))


def escape_csv_cell(value: object) -> object:
    """Insert an apostrophe wherever a spreadsheet could start a formula in a string. Other values are unchanged."""
    return re.sub(_CELL_START + _FORMULA_AHEAD, "'", value) if isinstance(value, str) else value


def unescape_csv_cell(text: str) -> str:
    """Remove the apostrophes that `escape_csv_cell` inserts."""
    return re.sub(f"{_CELL_START}'{_FORMULA_AHEAD}", "", text) if "'" in text else text


def format_csv(rows: Sequence[Sequence[object]]) -> str:
    """Format `rows` as CSV with escaped cells. Encode the result with `CSV_ENCODING` to write a file."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows([escape_csv_cell(cell) for cell in row] for row in rows)
    return buffer.getvalue()
