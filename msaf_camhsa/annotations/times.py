"""Parses the time notations of label files."""

import functools
import re
import unicodedata

CUE_FRAMES_PER_SECOND = 75
RANGE_MARK = r"(?:-{1,2}>?|[–—~→]|to)"
_NUMBER = r"(?:\d+(?:[.,]\d+|\.)?|\.\d+)(?:[eE][-+]?\d{1,3})?"
_TIME = re.compile(
    rf"(?P<sign>[-+−])?(?:(?:(?P<hours>\d+)(?::|h ?))?(?P<minutes>\d+)(?::|['’′] ?|m(?:in)? ?))?"
    rf"(?P<seconds>{_NUMBER}) ?(?P<unit>ms|s|secs?|seconds?|[\"”]|′′)?"
)
# A thousands separator is unambiguous only if the decimal mark differs from it, or if it is a space or an apostrophe.
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:(?P<mark>[.,])\d{3}(?!(?P=mark))[.,]\d+|(?P<space>[\xa0\u202f'])\d{3}\b.*)")
_MAX_TIME_LENGTH = 40
UNSUPPORTED_TIME = re.compile(r"(?P<timecode>\d\d?:\d\d:\d\d[:;]\d\d)|\d{1,4}[.|]\d\d?[.|]\d{1,3}")


@functools.lru_cache(maxsize=1 << 14)
def parse_time(text: str) -> float | None:
    """Convert 70.25, 70,25, 1:10.25, 0:01:10, 1m10s, 1'10" or 70250 ms to seconds. Return None for other text."""
    if len(text) > _MAX_TIME_LENGTH:
        return None
    if grouped := _THOUSANDS.fullmatch(text):
        text = text.replace(grouped["mark"] or grouped["space"], "")
    match = _TIME.fullmatch(unicodedata.normalize("NFKC", text))
    if not match:
        return None
    seconds = float(match["seconds"].replace(",", "."))
    if match["unit"] == "ms":
        seconds /= 1000
    if match["minutes"]:
        minutes = int(match["minutes"])
        if seconds > 60 or (match["hours"] and minutes >= 60):
            return None
        seconds = round(3600 * int(match["hours"] or 0) + 60 * minutes + seconds, 9)
    return -seconds if match["sign"] in ("-", "−") else seconds


def split_range(text: str) -> list[str]:
    """Split "0:00-0:10" into its start and end. Any other text is the only item."""
    return re.split(rf"(?<=\d) ?{RANGE_MARK} ?(?=\d)", text, maxsplit=1)


def parse_start(text: str) -> float | None:
    """Convert a time, or the start of a range, as `parse_time` does."""
    return parse_time(split_range(text)[0])


@functools.lru_cache(maxsize=1 << 14)
def is_time(text: str) -> bool:
    """Return whether `text` is a time or a range, including one in frames or bars, which cannot be converted."""
    return None not in map(parse_time, split_range(text)) or bool(UNSUPPORTED_TIME.fullmatch(text))
