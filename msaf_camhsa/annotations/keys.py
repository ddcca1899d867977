"""Parses the notations of musical keys."""

import re

_KEY = re.compile(r"([A-G])([#b]?)[ :]?(major|minor|maj|min|m)?")
_CAMELOT_CODE = re.compile(r"(0?[1-9]|1[0-2])([AB])")
# The tonics of the Camelot codes 1 to 12, spelled as rekordbox does.
CAMELOT_TONICS = {
    "minor": ("Ab", "Eb", "Bb", "F", "C", "G", "D", "A", "E", "B", "F#", "Db"),
    "major": ("B", "F#", "Db", "Ab", "Eb", "Bb", "F", "C", "G", "D", "A", "E"),
}


def parse_key(text: str) -> str | None:
    """Convert "F#:minor", "F#m" or "11A" to mir_eval's spelling, "F# minor". Return None for any other text."""
    if match := _CAMELOT_CODE.fullmatch(text):
        mode = "minor" if match[2] == "A" else "major"
        return f"{CAMELOT_TONICS[mode][int(match[1]) - 1]} {mode}"
    if match := _KEY.fullmatch(text):
        mode = "minor" if match[3] in ("minor", "min", "m") else "major"
        return f"{match[1]}{match[2]} {mode}"
    return None
