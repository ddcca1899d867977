"""Assembles the player's markup, styles, scripts, data and audio into one HTML file."""

import binascii
import html
import json
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from string import Template

from ...annotations.captions import CAPTION_PATTERNS
from ...annotations.labels import FUNCTION_RULES
from ...errors import InputError
from ...export.documents import to_json
from ...structure import BEAT_TOLERANCE, FUNCTIONS, MIN_SEGMENT_SECONDS, NON_MUSIC_FUNCTIONS, Structure
from ..colors import SILENCE_COLOR, get_label_color
from ..tables import format_key
from .audio_chunks import MAX_DURATION_SECONDS, CompressedAudio, compress_audio

_STYLES = ("base", "timeline", "table", "transport", "dialog")
# In dependency order: a script uses only those before it.
_SCRIPTS = (
    "dom", "beats", "grid-edits", "captions", "segments", "edits", "drafts", "history", "downloads",
    "chunks", "rendering", "playback", "session",
    "viewport", "waveform", "lanes", "handles", "rename", "table", "transport", "practice", "grid-controls",
    "draft-banner", "actions", "keys", "main",
)  # fmt: skip
_EXTRA_COLOR_COUNT = 64  # for labels that are added in the editor


def _read_asset(*path_parts: str) -> str:
    return files(__package__).joinpath(*path_parts).read_text(encoding="utf-8")


def _to_script_json(value: object) -> str:
    """Serialize `value` as JSON that cannot close its script element or start an HTML comment."""
    text = json.dumps(value, separators=(",", ":"))
    return text.replace("<", r"\u003c").replace(">", r"\u003e").replace("&", r"\u0026")


def _build_palettes(structure: Structure) -> dict[str, list[str]]:
    """Return each level's colours, indexed by the order in which its labels first appear."""
    palettes = {}
    for level, segments in structure.levels.items():
        color_count = len({segment.label for segment in segments}) + _EXTRA_COLOR_COUNT
        palettes[level] = [get_label_color(index, level) for index in range(color_count)]
    return palettes


def _build_settings(structure: Structure, title: str, audio: CompressedAudio) -> dict[str, object]:
    """Return the constants and rules that the scripts share with Python, and the audio's format."""
    keys = [structure.key, *(segment.key for segment in (*structure.sections, *structure.phrases))]
    return {
        "title": title,
        "functions": FUNCTIONS,
        "nonMusicFunctions": NON_MUSIC_FUNCTIONS,
        "functionRules": FUNCTION_RULES,
        "captionPatterns": CAPTION_PATTERNS,
        "minSegmentSeconds": MIN_SEGMENT_SECONDS,
        "beatTolerance": BEAT_TOLERANCE,
        "keyNames": {key: format_key(key) for key in keys if key},
        "palettes": _build_palettes(structure),
        "silenceColor": SILENCE_COLOR,
        "sampleRate": audio.sample_rate,
        "channelCount": audio.channel_count,
        "chunkEnds": audio.chunk_ends,
    }


def to_html(structure: Structure, audio: Path | None) -> str:
    """Build the HTML player for a structure and its track.

    Args:
        structure: The structure to show and edit.
        audio: The track. The page contains its audio and its file stem, but not its directory or tags.

    Raises:
        InputError: If `audio` is None, cannot be decoded, or is longer than two hours.
    """
    if audio is None:
        raise InputError("the html format needs the audio file")
    if structure.duration > MAX_DURATION_SECONDS:
        raise InputError(f"{audio}: the HTML player holds at most {MAX_DURATION_SECONDS // 3600} hours of audio")
    compressed_audio = compress_audio(audio, structure.duration)
    page = Template(_read_asset("page.html")).substitute(
        title=html.escape(audio.stem),
        styles="".join(_read_asset("styles", f"{name}.css") for name in _STYLES),
        structure=_to_script_json(json.loads(to_json(replace(structure, provenance=None), audio))),
        settings=_to_script_json(_build_settings(structure, audio.stem, compressed_audio)),
        scripts="\n".join(_read_asset("scripts", f"{name}.js") for name in _SCRIPTS),
    )
    # The audio comes last, so that the page is usable while the audio loads.
    chunk_elements = (
        f'<script type="text/plain" id="chunk-{index}">{binascii.b2a_base64(chunk).decode()}</script>\n'
        for index, chunk in enumerate(compressed_audio.chunks)
    )
    return "".join([page, *chunk_elements, "</body>\n</html>\n"])
