"""The track's path inside the text of a collection entry, which stored entries omit."""

import csv
import io
import re
from pathlib import Path

from ..utils.text import format_csv, unescape_csv_cell

_LOCATION_ATTRIBUTE = re.compile(r'(?<= Location=")[^"]*')
_FIRST_CSV_CELL = re.compile(r'"(?:[^"]|"")*"|[^,]*')


def replace_location(collection_format: str, entry_text: str, track_path: str | None) -> str:
    """Return the entry with the absolute path `track_path` as its location, or with an empty one for None."""
    if collection_format == "rekordbox":
        from .rekordbox import format_location  # every command loads this module, and few need XML

        pattern = _LOCATION_ATTRIBUTE
        location = format_location(track_path) if track_path else ""
    else:
        pattern = _FIRST_CSV_CELL
        location = format_csv([[track_path]]).rstrip("\r\n") if track_path else ""
    return pattern.sub(lambda _: location, entry_text, count=1)


def parse_locations(collection_format: str, collection_text: str) -> list[str]:
    """Return the paths of the tracks that a collection file lists."""
    if collection_format == "rekordbox":
        uris = _LOCATION_ATTRIBUTE.findall(collection_text)
        return [str(Path.from_uri(uri)) for uri in uris if uri.startswith("file://localhost/")]
    rows = list(csv.reader(io.StringIO(collection_text, newline="")))
    return [unescape_csv_cell(row[0]) for row in rows[1:] if row]
