"""Parses the raw annotations of SALAMI ("A, a, Verse, (flute") and McGill Billboard ("A, verse, | C:maj |")."""

import re
from dataclasses import replace

from .labels import SILENCE, is_end_marker, parse_function
from .rows import FUNCTION_LEVEL, Row

_SECTION_LETTER = re.compile(r"[A-Z]{1,2}'*")
_PHRASE_LETTER = re.compile(r"[a-z]{1,2}'*")
_LETTER_OR_INSTRUMENT = re.compile(r"(?:[A-Z]{1,2}|[a-z]{1,2})'*|\(.*|.*\)|")
# A section's letter and another token. A lower-case word, as in "A, quiet", is part of a person's label.
_SECTION_LINE = re.compile(r"[A-Z]{1,2}'*, *(?:[A-Z(]|[a-z]{1,2}'*(?:,|$)|[\w -]+, \|)|[a-z]{1,2}'*, *[A-Z]'*(?:,|$)")
_TOKEN_LINE = re.compile(r"(?:^|, *)(?:[A-Za-z]{1,2}'*|\(.*|.*\)|(?i:silence|end))(?:,|$)|\|")


def split_salami_levels(rows: list[Row]) -> dict[str, list[Row]] | None:
    """Split the tokens of `rows` into sections, functions and phrases, or return None if they are in another format."""
    token_line_count = sum(row.is_point and bool(_TOKEN_LINE.search(row.label[:200])) for row in rows)
    if token_line_count < 0.8 * len(rows) or not any(_SECTION_LINE.match(row.label) for row in rows):
        return None
    sections: dict[float, Row] = {}  # by start, so that the later of two rows at one time applies
    functions: dict[float, Row] = {}
    phrases: dict[float, Row] = {}
    for row in rows:
        tokens = [token.strip() for token in row.label.partition("|")[0].split(",")]
        names = [token for token in tokens if not _LETTER_OR_INSTRUMENT.fullmatch(token)]
        silence = next((name for name in names if parse_function(name) == SILENCE or is_end_marker(name)), None)
        section = next(filter(_SECTION_LETTER.fullmatch, tokens), silence)
        phrase = next(filter(_PHRASE_LETTER.fullmatch, tokens), section)
        name = names[0] if names else section and "no_function"
        for level, label in ((sections, section), (functions, name), (phrases, phrase)):
            if label:
                function = SILENCE if label == silence else parse_function(label)
                level[row.start] = replace(row, label=label, function=function)
    levels = {"segment_salami_upper": sections, FUNCTION_LEVEL: functions, "segment_salami_lower": phrases}
    return {name: list(level.values()) for name, level in levels.items() if level is sections or level != sections}
