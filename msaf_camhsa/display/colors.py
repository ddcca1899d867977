"""Label colours, shared by figures, the HTML player and exports."""

import colorsys
from collections.abc import Sequence

from ..structure import Segment

_SECTION_PALETTE = (
    "#5b9bd5", "#f2a541", "#6cc08b", "#e8737a", "#a98ad8", "#54c2c8",
    "#d9c64a", "#e593c4", "#b5906f", "#9cbf53", "#8794e8", "#f08a5d",
)  # fmt: skip
SILENCE_COLOR = "#b8bcc2"
TEXT_COLOR = "#111111"  # readable on every label colour
_HUE_STEP = 0.381966  # the golden angle as a fraction of the hue circle, so that hues do not repeat
_LIGHTNESS_CYCLES = {"sections": (0.66, 0.74, 0.70), "phrases": (0.86, 0.82, 0.90)}


def get_label_color(label_index: int, level: str = "sections") -> str:
    """Return the colour of a level's label with index `label_index`, as #rrggbb.

    Phrases get paler colours in a different order, because phrase labels are independent of section labels.
    """
    if level == "sections" and label_index < len(_SECTION_PALETTE):
        return _SECTION_PALETTE[label_index]
    hue = (0.2 + label_index * _HUE_STEP) % 1
    lightness = _LIGHTNESS_CYCLES[level][label_index % 3]
    saturation = 0.45 + 0.4 * (label_index * 2**0.5 % 1)
    channels = colorsys.hls_to_rgb(hue, lightness, saturation)
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)


def get_segment_colors(segments: Sequence[Segment], level: str = "sections") -> list[str]:
    """Return each segment's colour: one per label, and grey for silence and non-music.

    Args:
        segments: One level of a structure.
        level: "sections" or "phrases".
    """
    labels = dict.fromkeys(segment.label for segment in segments if segment.is_music)
    label_colors = {label: get_label_color(index, level) for index, label in enumerate(labels)}
    return [label_colors[segment.label] if segment.is_music else SILENCE_COLOR for segment in segments]
