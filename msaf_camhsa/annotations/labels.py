"""Interprets the words of human labels. An empty label, or a function of None, is unknown."""

import re
import unicodedata
from dataclasses import replace

from ..structure import FUNCTIONS, Segment, Structure

SILENCE = "silence"
UNLABELLED = "(unlabelled)"
FUNCTION_PATTERNS = {
    "silence": r"^(si|silence|silent)$",
    "non-music": r"^(non.?music|applause)$",
    "pre-chorus": r"pr[eé].?(chorus|refrain)",
    "intro": r"^(intro|fade.?in)",
    "outro": r"^(outro|coda|ending|fade.?out|closing)",
    "verse": r"^(verse|strophe|couplet)",
    "chorus": r"^(chorus|refrain|hook)",
    "bridge": r"^(bridge|middle.?(eight|8))",
    "instrumental": r"solo|interlude|instrumental|^(inst|break|transition|impro)",
}
# (function, pattern) pairs, valid in Python and JavaScript. The first that matches a lower-case label applies.
# The second group matches a qualified function, as in "last chorus".
FUNCTION_RULES = (
    *FUNCTION_PATTERNS.items(),
    *((function, rf"(?<!pre)(?<!post) {function}$") for function in FUNCTIONS),
)
_VARIATION = re.compile(r"^(intro|outro|verse|refrain|chorus|bridge)(?:[a-z]{0,2}|[\W_].*|\d+)$")
_END_MARKERS = {"end", "the end", "end of track", "end of song", "eof", "stop", "ende", "fin", "fine", "fim"}
_MIN_TRAILING_SILENCE_SECONDS = 0.1


def normalize_label(text: str) -> str:
    """Strip the padding of a label, and convert it to Unicode form NFC."""
    return unicodedata.normalize("NFC", text.replace("\0", "").strip())


def is_end_marker(label: str) -> bool:
    """Return whether `label`, on a final row without a duration, only marks the end of the track."""
    return label.strip("()[]<>-_. ").lower() in _END_MARKERS


def parse_function(label: str) -> str | None:
    """Return the function that the words of `label` name, or None."""
    words = label.strip().lower()
    return next((function for function, pattern in FUNCTION_RULES if re.search(pattern, words)), None)


def normalize_function(name: str) -> str | None:
    """Convert a function that a file states to lower case if it is in `FUNCTIONS`. Custom names are unchanged."""
    if name.lower() in FUNCTIONS:
        return name.lower()
    return name or None


def strip_variation(label: str) -> str:
    """Remove variation marks: A' becomes a, and VerseA and "verse 2" become verse."""
    if parse_function(label) == SILENCE:
        return SILENCE
    base_label = label.strip().lower().rstrip("'′’")
    match = _VARIATION.match(base_label)
    return match[1] if match else base_label


def strip_reference_variations(reference: Structure) -> Structure:
    """Remove the variation marks from the labels of both levels. Boundaries are unchanged."""
    sections, phrases = (
        tuple(replace(segment, label=strip_variation(segment.label)) for segment in level)
        for level in reference.levels.values()
    )
    return replace(reference, sections=sections, phrases=phrases)


def fit_to_duration(segments: tuple[Segment, ...], duration: float) -> tuple[Segment, ...]:
    """Truncate `segments` at `duration` seconds, or append silence if they end earlier."""
    fitted = [
        replace(segment, end=min(segment.end, duration)) for segment in segments if segment.start < duration - 1e-3
    ]
    if fitted and fitted[-1].end < duration:
        if fitted[-1].function == SILENCE or duration - fitted[-1].end < _MIN_TRAILING_SILENCE_SECONDS:
            fitted[-1] = replace(fitted[-1], end=duration)
        else:
            fitted.append(Segment(fitted[-1].end, duration, SILENCE, SILENCE))
    return tuple(fitted)
