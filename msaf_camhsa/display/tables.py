"""Text summary and section table of a structure."""

from ..export.keys import to_camelot
from ..structure import Structure


def format_timestamp(seconds: float) -> str:
    """Format seconds as minutes:seconds.tenths."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f"{minutes}:{tenths / 10:04.1f}"


def format_time_tick(seconds: float, _tick_index: float) -> str:
    """Format seconds as minutes:seconds, with tenths only if they are nonzero. It is a Matplotlib tick formatter."""
    return format_timestamp(seconds).removesuffix(".0")


def format_bar_count(bar_count: float | None) -> str:
    """Format a length in bars with at most two decimals. None gives an empty string."""
    return f"{round(bar_count, 2):g}" if bar_count else ""


def format_key(key: str | None) -> str:
    """Format a key with its Camelot code, as in "F# minor (11A)". None gives an empty string."""
    return f"{key} ({to_camelot(key)})" if key else ""


def _format_loudness(loudness: float | None) -> str:
    return "" if loudness is None else f"{loudness:z.1f}"


def _format_percent(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.0%}"


def format_summary(structure: Structure) -> str:
    """Format the duration and the known track properties, as in "3:20.0, 128 BPM, 4 beats per bar"."""
    fields = [format_timestamp(structure.duration)]
    if structure.tempo:
        fields.append(f"{round(structure.tempo, 2):g} BPM")
    if structure.beats_per_bar:
        fields.append(f"{structure.beats_per_bar} beats per bar")
    if structure.key:
        fields.append(format_key(structure.key))
    if structure.loudness is not None:
        fields.append(f"{_format_loudness(structure.loudness)} dBFS")
    return ", ".join(fields)


def build_section_table(structure: Structure) -> dict[str, list[str]]:
    """Return the sections' formatted cells by column name. Empty columns are omitted."""
    sections = structure.sections
    columns = {
        "Start": [format_timestamp(section.start) for section in sections],
        "End": [format_timestamp(section.end) for section in sections],
        "Label": [section.label for section in sections],
        "Function": [section.function or "" for section in sections],
        "Confidence": [_format_percent(section.confidence) for section in sections],
        "Bars": [format_bar_count(structure.bars(section)) for section in sections],
        "Vocals": [_format_percent(section.vocals) for section in sections],
        "Key": [format_key(section.key) for section in sections],
        "dBFS": [_format_loudness(section.loudness) for section in sections],
    }
    return {name: cells for name, cells in columns.items() if any(cells)}
