"""HTML rendering of a structure for notebooks."""

import html
from collections.abc import Iterable, Sequence

from ..structure import Segment, Structure
from .colors import TEXT_COLOR, get_segment_colors
from .tables import build_section_table, format_summary


def _render_timeline(segments: Sequence[Segment], level: str, duration: float) -> str:
    blocks = []
    for segment, color in zip(segments, get_segment_colors(segments, level), strict=True):
        width_percent = 100 * (segment.end - segment.start) / duration
        blocks.append(
            f'<div style="width:{width_percent:.3f}%;background:{color};color:{TEXT_COLOR};overflow:hidden;'
            f'text-align:center;box-shadow:inset -1px 0 #fff">{html.escape(segment.label)}</div>'
        )
    return f'<div style="display:flex;margin:2px 0">{"".join(blocks)}</div>'


def _render_row(cells: Iterable[str], tag: str) -> str:
    return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def render_notebook_html(structure: Structure) -> str:
    """Render the summary, a timeline per level and the section table as an HTML fragment."""
    timelines = "".join(
        _render_timeline(segments, level, structure.duration) for level, segments in structure.levels.items()
    )
    columns = build_section_table(structure)
    rows = "".join(_render_row(cells, "td") for cells in zip(*columns.values(), strict=True))
    return f"{html.escape(format_summary(structure))}{timelines}<table>{_render_row(columns, 'th')}{rows}</table>"
