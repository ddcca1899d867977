"""Dispatches on how a file's text begins, since suffixes are not reliable."""

import re

from .cells import CSV_EXPORT_HEADER
from .encodings import decode_text
from .exports import read_chapters, read_cue, read_player
from .json_files import check_single_annotator, read_json
from .label_files import read_label_file
from .rekordbox import read_rekordbox
from .rows import ContentError, Contents, ReadRequest

_MAX_TABLE_LENGTH = 1 << 24
_MAX_TABLE_LINES = 200_000
_MAX_LINE_LENGTH = 100_000
_UNSUPPORTED_FORMATS = {
    "a WebVTT file": r"WEBVTT",
    "a SubRip (SRT) subtitle file": r"\d+\n[\d:,.]+ --> ",
    "a Praat TextGrid": r'File type = "ooTextFile',
    "an RTF document": r"\{\\rtf",
    "a REAPER project": r"<REAPER_PROJECT",
    "an edit decision list (EDL)": r"TITLE:.*\n+FCM:",
    "a library table, which has no section times": r"file\W+artist\W+title\W+duration\W+tempo",
    "a Sonic Visualiser layer (SVL)": r"(?s)<.*<sv>",
    "a Traktor collection (NML)": r"(?s)<.*<NML\b",
    "an ELAN annotation (EAF)": r"(?s)<.*<ANNOTATION_DOCUMENT\b",
    "an Audacity project": r"(?s)<.*audacityproject",
    "an SVG figure": r"(?s)<\?xml.*<svg\b",
    "an XML file other than a rekordbox collection": r"<\?xml",
}


def read_contents(data: bytes, request: ReadRequest) -> Contents:
    """Read the requested track from the bytes of a file in any supported format."""
    text = decode_text(data)
    head = text[:4096].lstrip()
    suffix = request.path.suffix.lower() if request.path else ""
    if suffix in (".json", ".jsonl", ".jams") or re.match(r'(\[\s*)?\{\s*"|\[\s*\[\s*[\d"]', head):
        return read_json(text, request)
    check_single_annotator(request)
    if head.startswith(";FFMETADATA"):
        return read_chapters(text, request)
    if head.lower().startswith(("<!doctype html", "<html")):
        return read_player(text, request)
    if head.startswith("<") and "<DJ_PLAYLISTS" in head:
        return read_rekordbox(text, request)
    for description, pattern in _UNSUPPORTED_FORMATS.items():
        if re.match(pattern, head):
            raise ContentError(f"is {description}; that format is not read, so export the labels as CSV or text")
    if len(text) > _MAX_TABLE_LENGTH or text.count("\n") > _MAX_TABLE_LINES:
        raise ContentError(
            f"is past a label file's limit of {_MAX_TABLE_LENGTH >> 20} MB or {_MAX_TABLE_LINES:,} lines"
        )
    if max(map(len, text.split("\n"))) > _MAX_LINE_LENGTH:
        raise ContentError(f"has a line of more than {_MAX_LINE_LENGTH:,} characters")
    is_cue = suffix == ".cue" or re.search(r"(?m)^[ \t]*TRACK \d+ AUDIO", head)
    if is_cue and not text.startswith(CSV_EXPORT_HEADER):
        return read_cue(text, request)
    return read_label_file(text, request)
