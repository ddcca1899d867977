"""Maps a whole column heading, or a JSON key, to the field that it names."""

import functools
import re
import unicodedata
from typing import NamedTuple

TIME_FIELDS = ("start", "end", "duration")
UNIT_SECONDS = dict.fromkeys("s ss sec secs second seconds sekunden m:ss mm:ss h:mm:ss hh:mm:ss min:sec".split(), 1.0)
UNIT_SECONDS |= dict.fromkeys("ms msec millis milliseconds".split(), 1e-3)
_MINUTES = r"(?:mm?|mins?|minute[sn]?)(?:\.(?:ss?|secs?|seconds))?|hours?"  # decimal, min.sec or half of a time
COUNTS = r"(?:bar|beat|measure|sample|frame|tick)s?"  # these need a tempo or a rate
UNIT = re.compile("|".join([*UNIT_SECONDS, _MINUTES, COUNTS]))
_NOUN = "(?:song )?(?:section|segment|part|marker|region|chapter|cue)"
_NAME = "name|letter|abschnitt|teil|bezeichnung|nom|nombre"
_TIME = rf"(?:{_NOUN} |time )?(?:%s)(?: ?time| at)?"
# (field, pattern) pairs. Among several columns of one field, the earliest pattern is used.
_FIELD_PATTERNS = (
    ("start", _TIME % "starts?|begin|onset|from|in|beginn|anfang|von|debut|inicio|inizio"),
    ("start", r"time|times|time ?stamp|time ?code|position|zeit|temps|tiempo"),
    ("start", ""),  # a unit alone, as in "Seconds"
    ("end", _TIME % "ends?|stop|finish|to|out|until|ende|bis|fin|fim|fine"),
    ("end", r"offset"),
    ("duration", rf"(?:{_NOUN} )?(?:duration|length|dur|dauer|lange|duree|duracion|durata)"),
    ("label", rf"(?:{_NOUN} )?labels?"),
    ("name", rf"{_NOUN}s?(?: name| title)?|(?:song )?(?:form|structure)|{_NAME}"),
    ("name", rf"(?:{_NOUN} )?type|annotation|value|text|title"),
    ("function", rf"(?:{_NOUN} )?function"),
    ("file", r"(?:audio )?(?:file|file ?name|file ?path|path)|audio"),
    ("file", r"(?:track|song)(?: name| title| id)?"),
    ("notes", r"notes?|comments?|remarks?|lyrics|chords|colou?r"),
    *((name, name) for name in ("confidence", "vocals", "level", "key", "loudness", "track key", "track loudness")),
)


class Heading(NamedTuple):
    """The field that a heading names, or "" if it is unknown. A "name" is the label unless it is constant."""

    field: str = ""
    rank: int = 0
    unit: str = "s"

    @property
    def priority(self) -> tuple[bool, int, bool]:
        """A sort key. Bars yield to any time, and minutes precede seconds, so that no half of a time is read alone."""
        return bool(re.fullmatch(COUNTS, self.unit)), self.rank, self.unit in UNIT_SECONDS


@functools.lru_cache(maxsize=1024)
def parse_heading(text: str) -> Heading:
    """Parse a heading such as "Start (ms)", "endTime" or "Song Section"."""
    spaced_text = unicodedata.normalize("NFKD", re.sub(r"([a-z])([A-Z])", r"\1 \2", text[:100])).lower()
    words = re.findall(r"[^\W_]+(?:[.:][^\W_]+)*", re.sub(r"[\u0300-\u036f]", "", spaced_text))
    unit = words.pop() if words and UNIT.fullmatch(words[-1]) else ""
    name = " ".join(words).replace(".", " ").removesuffix(" in" if unit else "")
    for rank, (field, pattern) in enumerate(_FIELD_PATTERNS):
        if re.fullmatch(pattern, name) and (field in TIME_FIELDS if unit else name):
            return Heading(field, rank, unit or "s")
    return Heading()
