"""Selects the section that represents a track."""

import itertools
import math
from collections import defaultdict

import numpy as np

from ..structure import MIN_SEGMENT_SECONDS, Segment, Structure

_MIN_VOCAL_RATIO = 0.3
_MIN_SONG_VOCAL_RATIO = 0.2  # a track with less singing is an instrumental
_MIN_DROP_SECONDS = 8.0
_DROP_TOLERANCE_DB = 1.5
_WHOLE_BARS_BONUS = 0.5  # only a clip of whole bars loops in time


def _get_duration(section: Segment) -> float:
    return section.end - section.start


def _is_sung(section: Segment) -> bool:
    return (section.vocals or 0) >= _MIN_VOCAL_RATIO


def _sum_confident_seconds(sections: list[Segment]) -> float:
    return sum(_get_duration(section) * (section.confidence or 1) for section in sections)


def _select_candidates(structure: Structure) -> list[Segment]:
    """Return the choruses, and in a song only the sung ones. A condition that no section meets is dropped."""
    music = [section for section in structure.sections if section.is_music] or list(structure.sections)
    candidates = [section for section in music if section.function == "chorus"] or music
    sung_seconds = sum(_get_duration(section) * (section.vocals or 0) for section in music)
    if sung_seconds < _MIN_SONG_VOCAL_RATIO * sum(map(_get_duration, music)):
        return candidates
    return [section for section in candidates if _is_sung(section)] or candidates


def rank_choruses(structure: Structure) -> list[Segment]:
    """Return the repeats of the longest-running chorus, most typical first."""
    sections_by_label = defaultdict(list)
    for section in _select_candidates(structure):
        sections_by_label[section.label].append(section)
    repeats = max(sections_by_label.values(), key=lambda group: (len(group) > 1, _sum_confident_seconds(group)))
    median_duration = float(np.median([_get_duration(section) for section in repeats]))

    def score_section(section: Segment) -> float:
        duration_ratio = (_get_duration(section) + MIN_SEGMENT_SECONDS) / (median_duration + MIN_SEGMENT_SECONDS)
        score = (section.confidence or 1) + (section.vocals or 0) - abs(math.log(duration_ratio))
        if (structure.bars(section) or 0.0).is_integer():
            score += _WHOLE_BARS_BONUS
        return score

    return sorted(repeats, key=score_section, reverse=True)


def select_main_chorus(structure: Structure) -> Segment:
    """Return the most typical repeat of the longest-running chorus."""
    return rank_choruses(structure)[0]


def select_highlights(structure: Structure) -> list[Segment]:
    """Return the sections that a preview may present, best first: the repeats of a sung chorus, or else the drop.

    The drop is the main chorus, in each of its loud repeats. If another section is clearly louder than all of them,
    it is the loud section that follows the largest rise in level.
    """
    choruses = rank_choruses(structure)
    if _is_sung(choruses[0]):
        return choruses
    rises = {}
    levels = {}
    for previous, section in itertools.pairwise(structure.sections):
        is_candidate = previous.is_music and section.is_music and _get_duration(section) >= _MIN_DROP_SECONDS
        if is_candidate and section.loudness is not None and previous.loudness is not None:
            levels[section] = section.loudness
            rises[section] = section.loudness - previous.loudness
    min_level = max(levels.values(), default=-math.inf) - _DROP_TOLERANCE_DB
    if drops := [chorus for chorus in choruses if chorus.loudness is None or chorus.loudness >= min_level]:
        return drops
    return [max((section for section, level in levels.items() if level >= min_level), key=rises.__getitem__)]
