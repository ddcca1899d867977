"""Splits a label file into lines of cells, with one separator for the whole file."""

import csv
import io
import itertools
import re
import statistics
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ..utils.text import unescape_csv_cell
from .headings import parse_heading
from .times import RANGE_MARK, is_time, parse_time, split_range

MAX_HEAD_LINES = 200  # the separator, the header and the columns are detected within this many lines
MAX_COLUMNS = 32  # later columns are ignored
CSV_EXPORT_HEADER = "file,level,start,end,label,function,"
EXPORT = "our CSV or lab export"
TIME_FIRST = "time first"
_LABEL_FIRST = "label first"
_SEPARATORS = ("\t", ";", "|", TIME_FIRST, ",", _LABEL_FIRST)  # the first wins a tie
_OPENER = r"[\[(](?=\d)"
_CLOSER = r"(?<=\d)(?<![A-Za-z(]\d)[\])]"  # of a time, but not of a label such as "Chorus (x2)"
# What separates the cells of a typed line: "[0:00] Intro", "0:00 - 0:10: Intro", "Intro (0:00-0:10)".
_SPACES = rf"(?:{_CLOSER})?:?\s+(?:(?:{RANGE_MARK}|[|:=])\s+)?"
_TYPED_SEPARATOR = re.compile(rf"(?:{_SPACES}|(?<=\d){RANGE_MARK}(?=\d)|(?<=:\d\d)-(?=\w)|{_CLOSER})(?:{_OPENER})?")
_TYPED_HEADING = re.compile(r"(?:# )?\S+(?:(?<=start|..end)\stime)?(?:\s[\[(][^\s\])]+[\])])?", re.IGNORECASE)
_BULLET_OR_TEMPO = re.compile(r"^(?:[-*•]|\d{1,3}[.)](?=\s+[\[(]?(?:\d+:|[^\W\d])))\s+|^\d+ (?i:bpm)\b(?! \w).*")
_NUMBERED_TEXT = re.compile(r"0*[1-9]\d*s? +(?!end$)[^\W\d]", re.IGNORECASE)  # a row, or a title: "20 Years Gone"
_MISTYPED_TIME = re.compile(r"\d[:.,]\d|^[\dOo:.,]+$|^\d\S$")
_LAB_FILE = re.compile(r"(?:(?:\d+\.\d{6}\t\d+\.\d{6}\t[^\t\n]*|\\\t.*)(?:\n+|\Z))++")  # labels are not quoted
# Blank lines, rules, code fences and the frequency lines of Audacity's spectral labels.
_FILLER = re.compile(r"[\s\-=_*:|+`\"\0\x1a]*$|```|\\ ")


class Line(NamedTuple):
    """A line's number, counted from 1, and its cells."""

    number: int
    cells: list[str]

    def get_cell(self, index: int) -> str:
        """Return the cell at `index`, or "" if there is none."""
        return self.cells[index] if index < len(self.cells) else ""

    @property
    def text(self) -> str:
        """The cells, joined by spaces."""
        return " ".join(self.cells)

    @property
    def has_time(self) -> bool:
        """Whether any cell is a time."""
        return any(map(is_time, self.cells))

    @property
    def is_comment(self) -> bool:
        """Whether it starts with # or //, other than in a spreadsheet's "#N/A" or a title such as "#9 Dream"."""
        return bool(re.match(r"//|#(?!N/A|[A-Z/0]+[!?]|#+$|\d+ \D)", self.cells[0]))


def _build_line(number: int, cells: list[str]) -> Line:
    return Line(number, [re.sub(r'^"([^"]*)"$', r"\1", cell.strip()) for cell in cells])


def _split_delimited(text: str, separator: str) -> list[Line]:
    """Split as CSV, unless a quote is unbalanced or spans rows: programs such as Audacity do not escape quotes."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    with suppress(csv.Error):
        lines = [Line(reader.line_num, [unescape_csv_cell(cell).strip() for cell in cells]) for cells in reader]
        if text.startswith(CSV_EXPORT_HEADER) or not any(re.search(r"\n[\d.:]+[\t;|,]", line.text) for line in lines):
            return lines
    return [_build_line(number, line.split(separator)) for number, line in enumerate(text.split("\n"), 1)]


def _count_times(words: list[str]) -> int:
    """Count the times at the start of `words`, up to 4. After a clock time, a plain number belongs to the label."""
    times = list(itertools.takewhile(is_time, words[:4]))
    return max((count for count, time in enumerate(times, 1) if ":" in time), default=len(times))


def _split_typed(text: str, is_label_first: bool) -> Iterator[Line]:
    """Split each line into the median number of times and a label. Titles and remarks remain one cell."""
    outer_bracket = f"{_CLOSER}$" if is_label_first else f"^{_OPENER}"
    texts = [re.sub(outer_bracket, "", _BULLET_OR_TEMPO.sub("", line.strip())) for line in text.split("\n")]
    lines = [(line, _TYPED_SEPARATOR.split(line)[:: -1 if is_label_first else 1]) for line in texts]
    counts = [count for _, words in lines if (count := _count_times(words))] or [1]
    time_count = statistics.median_high(counts)
    if is_label_first:  # in "Verse 1 10" the 1 could be a time, so the row that starts at 0 decides
        zero_counts = [n for _, words in lines for n, word in enumerate(words[:4], 1) if parse_time(word) == 0]
        time_count = min(time_count, max(zero_counts, default=time_count))
    plain_count = sum("\t" not in line and is_time(words[0]) and ":" not in words[0] for line, words in lines)
    has_plain_starts = time_count == 1 and 2 * plain_count > len(counts)
    for number, (line, words) in enumerate(lines, 1):
        is_numbered_text = "\t" not in line and _NUMBERED_TEXT.match(" ".join(words))
        if not is_time(words[0]) and not _MISTYPED_TIME.search(words[0]):
            headings = _TYPED_HEADING.findall(line)
            is_header = len(headings) > time_count and all(parse_heading(word).field for word in headings)
            cells = headings if is_header else [line]
        elif is_numbered_text and (words[0].startswith("0") or not has_plain_starts):
            cells = ["", line] if is_label_first else [line]
        elif is_label_first and len(words) > time_count:
            label_end = list(_TYPED_SEPARATOR.finditer(line))[-time_count].start()
            cells = [line[:label_end].rstrip(":"), *reversed(words[:time_count])]
        else:
            cells = _TYPED_SEPARATOR.split(line, time_count)
        yield _build_line(number, cells)


def _split_lines(text: str, separator: str) -> list[Line]:
    is_typed = separator in (TIME_FIRST, _LABEL_FIRST)
    lines = _split_typed(text, separator == _LABEL_FIRST) if is_typed else _split_delimited(text, separator)
    return [line for line in lines if not _FILLER.match(line.text)]


def _count_distinct_times(lines: list[Line]) -> int:
    """Count the distinct times of each column, in the lines that the separator divides."""
    cells = {cell for line in lines if len(line.cells) > 1 and not line.is_comment for cell in enumerate(line.cells)}
    return sum(len(split_range(text)) for _, text in cells if is_time(text))


def split_cells(text: str) -> tuple[list[Line], str]:
    """Return the non-blank lines of `text`, and `EXPORT` or the separator that yields the most times."""
    if text.startswith(CSV_EXPORT_HEADER):
        return _split_lines(text, ","), EXPORT
    if _LAB_FILE.fullmatch(text):
        rows = [Line(number, line.split("\t")) for number, line in enumerate(text.split("\n"), 1) if line[:1].isdigit()]
        return [Line(0, ["start", "end", "label"]), *rows], EXPORT
    text = re.sub("[\u200b\u200e\u200f]", "", text)  # invisible marks in text that was copied from a web page
    head = "\n".join(text[: 1 << 15].split("\n")[:MAX_HEAD_LINES])
    separator = max(_SEPARATORS, key=lambda candidate: _count_distinct_times(_split_lines(head, candidate)))
    return _split_lines(text, separator), separator
