"""Formats a key such as "F# minor" in the notations that DJs use."""

from ..annotations.keys import CAMELOT_TONICS

_CIRCLE_OF_FIFTHS = "FCGDAEB"
_CAMELOT_NUMBER_OF_F = {"major": 7, "minor": 4}


def _get_camelot_number(tonic: str, mode: str) -> int:
    fifths_above_f = _CIRCLE_OF_FIFTHS.index(tonic[0]) + 7 * (tonic.count("#") - tonic.count("b"))
    return (_CAMELOT_NUMBER_OF_F[mode] + fifths_above_f - 1) % 12 + 1


def to_camelot(key: str) -> str:
    """Convert `key` to its Camelot code.

    Example:
        >>> to_camelot("F# minor"), to_camelot("C major")
        ('11A', '8B')
    """
    tonic, mode = key.split()
    return f"{_get_camelot_number(tonic, mode)}{'A' if mode == 'minor' else 'B'}"


def to_rekordbox_tonality(key: str) -> str:
    """Convert `key` to rekordbox's spelling, as in "Abm" for "G# minor"."""
    tonic, mode = key.split()
    rekordbox_tonic = CAMELOT_TONICS[mode][_get_camelot_number(tonic, mode) - 1]
    return f"{rekordbox_tonic}m" if mode == "minor" else rekordbox_tonic
