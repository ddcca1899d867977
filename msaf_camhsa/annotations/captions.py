"""Encodes a label and a function as one line of text, for the formats that have a single name per segment.

| Caption                        | Label      | Function                      |
|--------------------------------|------------|-------------------------------|
| B chorus                       | B          | chorus                        |
| Verse 2                        | Verse 2    | what its words name, or None  |
| Drop [chorus]                  | Drop       | chorus                        |
| B [function: Guitar solo]      | B          | Guitar solo                   |
| A verse [no function]          | A verse    | None                          |

A caption is parsed without regard to the other captions of its file.
"""

import re

from ..structure import FUNCTIONS, Segment
from ..utils.text import to_single_line
from .labels import normalize_function, parse_function

_FUNCTION = "|".join(FUNCTIONS)
# Valid in Python and JavaScript. Group 1 is the label and group 2 the function; either may be absent.
CAPTION_PATTERNS = (
    rf"^((?!DJ|MC|FX)[A-Z]{{1,2}}['′]*) ({_FUNCTION})$",
    rf"^(.+) \[({_FUNCTION})\]$",
    r"^(?:(.+) )?\[(?:no function|function: ([^\]]{1,200}))\]$",
)


def parse_caption(caption: str) -> tuple[str, str | None]:
    """Split `caption` into a label and a function."""
    for pattern in CAPTION_PATTERNS:
        if match := re.match(pattern, caption):
            return match[1] or "", normalize_function(match[2] or "")
    return caption, parse_function(caption)


def encode_caption(segment: Segment) -> str:
    """Return the shortest caption from which `parse_caption` restores the label and any function. It is never empty."""
    label = to_single_line(segment.label).strip()
    function = to_single_line(segment.function or "").replace("]", ")").strip()
    if not function:
        is_unambiguous = label and parse_caption(label)[0] == label
        return label if is_unambiguous else f"{label} [no function]".lstrip()
    for caption in (label, f"{label} {function}", f"{label} [{function}]"):
        if parse_caption(caption) == (label, function):
            return caption
    return f"{label} [function: {function}]".lstrip()
