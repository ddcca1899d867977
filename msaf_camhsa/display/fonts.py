"""Fallback fonts for characters that Matplotlib's default font lacks."""

import functools
import unicodedata
from contextlib import suppress
from pathlib import Path

from matplotlib import font_manager, rcParams
from matplotlib.ft2font import FT2Font, LoadFlags

_BLANK_CATEGORIES = ("Zs", "Cf", "Mn")  # spaces, joiners and variation selectors have no outline in any font


def _can_draw(font: FT2Font, character: str) -> bool:
    """Return whether `font` has an outline for `character`. Colour emoji fonts map characters to empty outlines."""
    if not font.get_char_index(ord(character)):
        return False
    font.load_char(ord(character), LoadFlags.NO_HINTING)
    vertices, _ = font.get_path()
    return len(vertices) > 0 or unicodedata.category(character) in _BLANK_CATEGORIES


def _register_font_file(path: str, family: str) -> str:
    """Register a font file under a family name of its own, and return that name.

    Matplotlib resolves a real family name to one file, which can be another style or version without the glyph.
    """
    unique_family = f"{family} {Path(path).stem}"
    entry = font_manager.FontEntry(fname=path, name=unique_family, size="scalable")
    if entry not in font_manager.fontManager.ttflist:
        font_manager.fontManager.ttflist.append(entry)
    return unique_family


@functools.cache
def _find_fallback_families(characters: frozenset[str]) -> list[str]:
    families = []
    missing_characters = set(characters)
    # Matplotlib's font list is a cache that lacks fonts installed later. Short paths are usually the regular styles.
    for path in sorted(font_manager.findSystemFonts(), key=lambda path: ("sans" not in path.lower(), len(path), path)):
        with suppress(OSError, RuntimeError):  # a damaged font
            font = FT2Font(path)
            covered_characters = {
                character for character in missing_characters if font.scalable and _can_draw(font, character)
            }
            if covered_characters:
                families.append(_register_font_file(path, font.family_name))
                missing_characters -= covered_characters
        if not missing_characters:
            break
    return families


def find_font_families(text: str) -> list[str]:
    """Return the default font families, followed by installed fonts that cover the other characters of `text`."""
    default_font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    missing_characters = frozenset(
        character for character in set(text) if not default_font.get_char_index(ord(character))
    )
    fallback_families = _find_fallback_families(missing_characters) if missing_characters else []
    return [*rcParams["font.family"], *fallback_families]
