"""The rows of the figure. Each `draw_*` function returns its row's height. Sizes are in inches."""

import heapq
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MultipleLocator

from ..export.documents import format_caption, get_displayed_function
from ..structure import Segment, Structure, Trace, get_boundaries
from ..utils.text import to_single_line
from .colors import TEXT_COLOR, get_segment_colors
from .tables import format_bar_count, format_time_tick

FONT_SIZE = 8  # points
LINE_HEIGHT = 1.3 * FONT_SIZE / 72
MUTED_COLOR = "#555555"
MAX_CALLOUT_COUNT = 300  # per row; Matplotlib takes milliseconds to draw each text
_MAX_MATRIX_SIZE = 1000  # frames along a side of the self-similarity matrix
_LEADER_HEIGHT = 0.14  # of the line from a narrow section to its callout
_MAX_NAME_LENGTH = 40  # characters
_MAX_BEAT_TICKS_PER_INCH = 30
_TIME_TICK_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1200, 1800, 3600)  # seconds


@dataclass(frozen=True)
class TextRenderer:
    """Measures and draws users' text literally, without Matplotlib's math parsing."""

    font: FontProperties
    inches_per_second: float
    _character_widths: dict[str, float] = field(default_factory=dict)

    def _measure_character(self, character: str) -> float:
        if character not in self._character_widths:
            # The bars on both sides make the width include the side bearings, and give a space a width.
            padded_width = text_to_path.get_text_width_height_descent(f"|{character}|", self.font, ismath=False)[0]
            padding_width = text_to_path.get_text_width_height_descent("||", self.font, ismath=False)[0]
            self._character_widths[character] = (padded_width - padding_width) / 72
        return self._character_widths[character]

    def measure_width(self, text: str) -> float:
        """Return the width of one line of text, without kerning. Laying out each text would be far slower."""
        return sum(map(self._measure_character, text))

    def fits_segment(self, text: str, segment: Segment) -> bool:
        """Return whether every line of `text` is narrower than the segment."""
        text_width = max(map(self.measure_width, text.split("\n")))
        return text_width + 0.03 < (segment.end - segment.start) * self.inches_per_second

    def draw_text(self, axes: Axes, time: float, y: float, text: str, **style: Any) -> None:
        style = {"ha": "center", "va": "center", "color": TEXT_COLOR} | style
        axes.text(time, y, text, fontproperties=self.font, parse_math=False, **style)


def _get_midpoint(segment: Segment) -> float:
    return (segment.start + segment.end) / 2


def _truncate_name(name: str) -> str:
    if len(name) > _MAX_NAME_LENGTH:
        name = name[: _MAX_NAME_LENGTH - 1] + "…"
    return to_single_line(name)


def _spread_positions(positions: np.ndarray, min_gap: float, max_position: float) -> np.ndarray:
    """Move sorted `positions` at least `min_gap` apart, between 0 and `max_position`."""
    packed_positions = min_gap * (np.arange(len(positions)) + 0.5)
    # Positions are `min_gap` apart exactly when their offsets from the packed layout never decrease.
    offsets = positions - packed_positions
    right_pushed_offsets = np.maximum.accumulate(offsets)
    left_pushed_offsets = np.minimum.accumulate(offsets[::-1])[::-1]
    max_offset = max(max_position - min_gap * len(positions), 0)
    return packed_positions + np.clip((right_pushed_offsets + left_pushed_offsets) / 2, 0, max_offset)


def _draw_blocks(axes: Axes, segments: Sequence[Segment], level: str, height: float) -> None:
    spans = [(segment.start, segment.end - segment.start) for segment in segments]
    colors = get_segment_colors(segments, level)
    axes.broken_barh(spans, (0, height), facecolors=colors, edgecolor="white", linewidth=0.6)


def _draw_callouts(
    axes: Axes, sections: Sequence[Segment], renderer: TextRenderer, *, bottom: float, duration: float
) -> float:
    """Draw rotated captions above `bottom`, each with a leader line to its section, and return their top.

    Only the `MAX_CALLOUT_COUNT` longest sections get one.
    """
    longest_sections = heapq.nlargest(MAX_CALLOUT_COUNT, sections, key=lambda section: section.end - section.start)
    sections = sorted(longest_sections, key=lambda section: section.start)
    midpoints = np.array([_get_midpoint(section) for section in sections])
    captions = [_truncate_name(format_caption(section)) for section in sections]
    positions = _spread_positions(midpoints, LINE_HEIGHT / renderer.inches_per_second, duration)
    leader_top = bottom + _LEADER_HEIGHT
    axes.plot([midpoints, positions], [bottom, leader_top], color=MUTED_COLOR, linewidth=0.5)
    for position, caption in zip(positions, captions, strict=True):
        renderer.draw_text(axes, position, leader_top + 0.02, caption, rotation=90, va="bottom")
    # Hinting makes raster text up to 5% longer than its measured width.
    return leader_top + 0.06 + 1.05 * max(map(renderer.measure_width, captions))


def draw_sections(axes: Axes, sections: Sequence[Segment], renderer: TextRenderer) -> float:
    """Draw a named block per section. A section that is narrower than its name gets a callout."""
    block_height = 0.45
    _draw_blocks(axes, sections, "sections", block_height)
    narrow_sections = []
    for section in sections:
        label = _truncate_name(section.label)
        name = f"{label}\n{_truncate_name(get_displayed_function(section))}".strip()
        if renderer.fits_segment(name, section):
            renderer.draw_text(axes, _get_midpoint(section), block_height / 2, name)
        elif name:
            narrow_sections.append(section)
            if renderer.fits_segment(label, section):
                renderer.draw_text(axes, _get_midpoint(section), block_height / 2, label)
    if not narrow_sections:
        return block_height
    row_height = _draw_callouts(axes, narrow_sections, renderer, bottom=block_height, duration=sections[-1].end)
    axes.yaxis.label.set_y(block_height / 2 / row_height)
    return row_height


def draw_phrases(axes: Axes, phrases: Sequence[Segment], renderer: TextRenderer) -> float:
    """Draw a block per phrase, with its label where that fits."""
    height = 0.25
    _draw_blocks(axes, phrases, "phrases", height)
    for phrase in phrases:
        name = phrase.label.lower() if re.fullmatch("[A-Z]{1,3}", phrase.label) else _truncate_name(phrase.label)
        if renderer.fits_segment(name, phrase):
            renderer.draw_text(axes, _get_midpoint(phrase), height / 2, name)
    return height


def draw_vocals(axes: Axes, segments: Sequence[Segment]) -> float:
    """Fill each segment up to its vocal ratio."""
    height = 0.25
    axes.set_facecolor("#f1f1f4")
    fill_heights = [height * (segment.vocals or 0) for segment in segments]
    axes.stairs(fill_heights, get_boundaries(segments), fill=True, color="#7a4a8c")
    return height


def draw_bars(axes: Axes, structure: Structure, renderer: TextRenderer) -> float:
    """Draw each section's bar count, and ticks for beats and downbeats unless they are too dense."""
    height = 0.28
    max_tick_count = _MAX_BEAT_TICKS_PER_INCH * structure.duration * renderer.inches_per_second
    for times, tick_height in ((structure.beats, 0.04), (structure.downbeats, 0.1)):
        if len(times) < max_tick_count:
            axes.vlines(times, 0, tick_height, colors=MUTED_COLOR, linewidth=0.5)
    axes.vlines(get_boundaries(structure.sections)[1:-1], 0, height, colors=TEXT_COLOR, linewidth=0.7)
    for section in structure.sections:
        text = format_bar_count(structure.bars(section))
        if text and renderer.fits_segment(text, section):
            renderer.draw_text(axes, _get_midpoint(section), 0.19, text)
    return height


def draw_boundary_activation(
    axes: Axes, sections: Sequence[Segment], span: tuple[float, float], activation: np.ndarray
) -> float:
    """Draw `activation`, shape (frames,), which covers `span` in seconds, over the section boundaries."""
    height = 0.7
    axes.fill_between(np.linspace(*span, len(activation), endpoint=False), height * activation, color="#334")
    axes.vlines(get_boundaries(sections), 0, height, colors="#bbb", linewidth=0.6, zorder=0)
    return height


def set_time_ticks(axis: Axis, duration: float, max_tick_count: float) -> None:
    """Put minutes:seconds ticks on an axis that spans `duration` seconds."""
    step = next((step for step in _TIME_TICK_STEPS if duration / step <= max_tick_count), _TIME_TICK_STEPS[-1])
    axis.set_major_locator(MultipleLocator(step))
    axis.set_major_formatter(format_time_tick)


def draw_similarity(axes: Axes, trace: Trace) -> float:
    """Draw the cosine self-similarity matrix of the trace's features."""
    # Imported here because only an analysis has a trace, and `convert` does not load the feature libraries.
    from ..features.spectra import normalize_rows, pool_frames

    pool_size = int(np.ceil(len(trace.features) / _MAX_MATRIX_SIZE))
    features = pool_frames(trace.features.astype(np.float32), pool_size)
    unit_vectors = normalize_rows(features - features.mean(axis=0))
    start, end = trace.span
    axes.imshow(unit_vectors @ unit_vectors.T, extent=(start, end, end, start), aspect="auto", cmap="magma")
    set_time_ticks(axes.yaxis, end, 8)
    axes.yaxis.label.set(rotation=90, ha="center", va="bottom")
    return 3.6
