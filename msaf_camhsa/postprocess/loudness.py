"""Adds the RMS levels of a track and its segments to a structure."""

from dataclasses import replace

import numpy as np

from ..audio.loudness import measure_loudness
from ..structure import Segment, Structure


def add_loudness(structure: Structure, mean_squares: np.ndarray) -> Structure:
    """Give each segment its level in dBFS, and the structure that of its music, from the audio's `mean_squares`."""

    def measure_segments(segments: tuple[Segment, ...]) -> tuple[Segment, ...]:
        return tuple(
            replace(segment, loudness=round(measure_loudness(mean_squares, segment.start, segment.end), 2))
            for segment in segments
        )

    sections = measure_segments(structure.sections)
    music = [section for section in sections if section.is_music] or sections
    powers = [10 ** ((section.loudness or 0) / 10) for section in music]
    mean_power = np.average(powers, weights=[max(section.end - section.start, 1e-9) for section in music])
    loudness = round(float(10 * np.log10(mean_power)), 2)
    return replace(structure, sections=sections, phrases=measure_segments(structure.phrases), loudness=loudness)
