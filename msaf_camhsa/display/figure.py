"""Layout and rendering of a structure's Matplotlib figure. Sizes are in inches."""

import io
import warnings

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties

from ..export.documents import format_caption
from ..structure import Structure
from ..utils.text import to_single_line
from . import figure_rows
from .figure_rows import FONT_SIZE, LINE_HEIGHT, MAX_CALLOUT_COUNT, MUTED_COLOR, TextRenderer
from .fonts import find_font_families
from .tables import format_summary

_MIN_AXIS_WIDTH = 9.0
_LEFT_MARGIN = 0.95
_RIGHT_MARGIN = 0.25
_TOP_MARGIN = 0.65
_BOTTOM_MARGIN = 0.4
_ROW_GAP = 0.07
_PHRASES_FOOTNOTE = (
    "Sections with the same letter repeat. Phrases are shorter and have letters of their own, in lower case: "
    "phrase a need not lie in section A."
)
_CALLOUTS_FOOTNOTE = f"Of the sections that are narrower than their names, the {MAX_CALLOUT_COUNT} longest are named."
_METADATA_WITHOUT_DATE = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


def _add_row(figure: Figure, name: str) -> Axes:
    axes = figure.add_axes((0, 0, 1, 1), label=name, xticks=[], yticks=[])
    axes.set_ylabel(name, rotation=0, ha="right", va="center")
    axes.spines[:].set_visible(False)
    return axes


def _draw_rows(
    figure: Figure, structure: Structure, reference: Structure | None, renderer: TextRenderer
) -> list[float]:
    """Add an axes for each row that has data, from top to bottom, and return the row heights."""
    heights = []
    if reference:
        heights.append(figure_rows.draw_sections(_add_row(figure, "Reference"), reference.sections, renderer))
    heights.append(figure_rows.draw_sections(_add_row(figure, "Sections"), structure.sections, renderer))
    if structure.beats:
        heights.append(figure_rows.draw_bars(_add_row(figure, "Bars"), structure, renderer))
    if structure.phrases:
        heights.append(figure_rows.draw_phrases(_add_row(figure, "Phrases"), structure.phrases, renderer))
    for segments in (structure.phrases, structure.sections):  # the finest level that has vocal ratios
        if any(segment.vocals is not None for segment in segments):
            heights.append(figure_rows.draw_vocals(_add_row(figure, "Voice"), segments))
            break
    trace = structure.trace
    if trace and trace.boundary_activation is not None:
        axes = _add_row(figure, "Boundary")
        activation = trace.boundary_activation
        heights.append(figure_rows.draw_boundary_activation(axes, structure.sections, trace.span, activation))
    for axes, height in zip(figure.axes, heights, strict=True):
        axes.set_ylim(0, height)
    if trace:  # its y axis is in seconds
        heights.append(figure_rows.draw_similarity(_add_row(figure, "Similarity"), trace))
    return heights


def _stack_rows(figure: Figure, heights: list[float], *, axis_width: float, bottom: float) -> None:
    """Size the figure for rows of the given `heights`, and position them above `bottom`."""
    figure_width = _LEFT_MARGIN + axis_width + _RIGHT_MARGIN
    figure_height = _TOP_MARGIN + sum(heights) + _ROW_GAP * len(heights) + bottom
    figure.set(size_inches=(figure_width, figure_height), layout_engine="none", dpi=110)
    for axes, height in zip(reversed(figure.axes), reversed(heights), strict=True):
        axes.set_position(
            (_LEFT_MARGIN / figure_width, bottom / figure_height, axis_width / figure_width, height / figure_height)
        )
        bottom += height + _ROW_GAP


def plot(
    structure: Structure, *, title: str = "", reference: Structure | None = None, figure: Figure | None = None
) -> Figure:
    """Draw the sections, bars, phrases and vocals, and the boundary activation and self-similarity matrix.

    Args:
        structure: The structure to draw. Rows without data are omitted.
        title: The heading, in any script that an installed font covers.
        reference: An annotation whose sections are drawn in the top row.
        figure: A figure to clear and draw on, such as one from pyplot. By default a new one.

    Returns:
        The figure. Its width grows with the number of sections, so that up to 300 names fit.

    Example:
        >>> plot(analyze("song.wav"), title="Song").savefig("song.svg")  # doctest: +SKIP
    """
    title = to_single_line(title)
    reference_sections = reference.sections if reference else ()
    section_count = max(len(structure.sections), len(reference_sections))
    axis_width = max(1.5 * LINE_HEIGHT * min(section_count, MAX_CALLOUT_COUNT), _MIN_AXIS_WIDTH)
    captions = map(format_caption, (*structure.sections, *reference_sections, *structure.phrases))
    families = find_font_families(title + "".join(captions))
    renderer = TextRenderer(FontProperties(family=families, size=FONT_SIZE), axis_width / structure.duration)
    footnotes = [_PHRASES_FOOTNOTE] if structure.phrases else []
    if section_count > MAX_CALLOUT_COUNT:
        footnotes.append(_CALLOUTS_FOOTNOTE)

    figure = figure or Figure()
    figure.clear()
    heights = _draw_rows(figure, structure, reference, renderer)
    _stack_rows(figure, heights, axis_width=axis_width, bottom=_BOTTOM_MARGIN + 2 * LINE_HEIGHT * len(footnotes))
    for axes in figure.axes:
        axes.set_xlim(0, structure.duration)
    figure_rows.set_time_ticks(figure.axes[-1].xaxis, structure.duration, 1.3 * axis_width)

    figure_width, figure_height = figure.get_size_inches()
    left = _LEFT_MARGIN / figure_width
    title_size = np.clip(FONT_SIZE * axis_width / (renderer.measure_width(title) + 1e-9), 6, 12)
    figure.suptitle(
        title, x=left, y=1 - 0.14 / figure_height, size=title_size, ha="left", family=families, parse_math=False
    )
    figure.text(left, 1 - 0.52 / figure_height, format_summary(structure), size=9, color=MUTED_COLOR)
    if footnotes:
        figure.text(left, LINE_HEIGHT / figure_height, "\n".join(footnotes), size=FONT_SIZE, color=MUTED_COLOR)
    return figure


def render_figure(structure: Structure, output_format: str, *, title: str, reference: Structure | None) -> bytes:
    """Render the figure as png, svg or pdf. The output is deterministic, and an SVG keeps its text as text."""
    buffer = io.BytesIO()
    with warnings.catch_warnings(), matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "msaf-camhsa"}):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # no installed font has the glyph; a box replaces it
        figure = plot(structure, title=title, reference=reference)
        figure.savefig(buffer, format=output_format, metadata=_METADATA_WITHOUT_DATE.get(output_format))
    return buffer.getvalue()
