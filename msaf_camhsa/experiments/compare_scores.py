"""The scores of one estimate in a comparison. A score that has one of MSAF's names has MSAF's value."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..annotations.labels import UNLABELLED, strip_variation
from ..evaluation.estimates import Estimate
from ..evaluation.scores import SegmentLevel, compute_function_accuracy, compute_l_measure, score_beats, score_level
from ..structure import Segment, Structure

Scores = dict[str, float]
PART_PREFIX = "part"  # marks the label scores for which "Verse 1" and "Verse 2", or A and A', are one part
_PAIRWISE_SCORES = ("PWP", "PWR", "PWF")
_L_SCORES = ("LP", "LR", "L")


@dataclass(frozen=True)
class Reference:
    """A track's reference: its flat structure, and all of its levels, coarsest first."""

    structure: Structure
    hierarchy: Sequence[SegmentLevel]


def merge_variations(level: SegmentLevel) -> SegmentLevel:
    return [replace(segment, label=strip_variation(segment.label)) for segment in level]


def _has_labels(level: SegmentLevel) -> bool:
    return any(segment.label not in ("", UNLABELLED) for segment in level)


def _has_functions(structure: Structure) -> bool:
    """Return whether any music has a function. Structures with only letters also mark silence and non-music."""
    return any(section.function and section.is_music for section in structure.sections)


def _pad_level(level: SegmentLevel, end: float) -> SegmentLevel:
    """Cover 0 to `end` as MSAF does for pairwise scores: a gap at either end becomes a segment with a new label."""
    segments = list(level)
    if segments[0].start > 0:
        segments.insert(0, Segment(0.0, segments[0].start, "(before the start)"))
    if segments[-1].end < end:
        segments.append(Segment(segments[-1].end, end, "(after the end)"))
    return segments


def _score_labels(
    reference_sections: SegmentLevel,
    reference_hierarchy: Sequence[SegmentLevel],
    estimated_sections: SegmentLevel,
    estimated_hierarchy: Sequence[SegmentLevel],
) -> Scores:
    """Return the pairwise scores, which are NaN without labels, and the L-measure if both sides have a hierarchy."""
    scores = dict.fromkeys(_PAIRWISE_SCORES, np.nan)
    if _has_labels(reference_sections) and _has_labels(estimated_sections):
        end = reference_sections[-1].end
        padded_scores = score_level(_pad_level(reference_sections, end), _pad_level(estimated_sections, end))
        scores = {name: padded_scores[name] for name in _PAIRWISE_SCORES}
    has_hierarchies = len(reference_hierarchy) > 1 and len(estimated_hierarchy) > 1
    if has_hierarchies and all(map(_has_labels, (*reference_hierarchy, *estimated_hierarchy))):
        scores |= zip(_L_SCORES, compute_l_measure(reference_hierarchy, estimated_hierarchy), strict=True)
    return scores


def score_estimate(reference: Reference, estimate: Estimate, *, with_part_scores: bool) -> Scores:
    """Return every score that the reference allows, and the run time as "seconds"."""
    reference_sections = reference.structure.sections
    estimated_sections = estimate.structure.sections
    scores = score_level(reference_sections, estimated_sections)
    scores |= _score_labels(reference_sections, reference.hierarchy, estimated_sections, estimate.hierarchy)
    if with_part_scores:
        part_scores = _score_labels(
            merge_variations(reference_sections),
            list(map(merge_variations, reference.hierarchy)),
            merge_variations(estimated_sections),
            list(map(merge_variations, estimate.hierarchy)),
        )
        scores |= {PART_PREFIX + name: value for name, value in part_scores.items()}
    if _has_functions(reference.structure):
        scores["function"] = compute_function_accuracy(reference.structure, estimate.structure)
    if reference.structure.beats:
        scores |= score_beats(reference.structure, estimate.structure)
    return scores | {"seconds": estimate.seconds}


def list_unsupported_scores(structure: Structure) -> set[str]:
    """List the scores that are 0 only because the estimate has no functions, beats or downbeats."""
    names = set()
    if not _has_functions(structure):
        names.add("function")
    if not structure.beats:
        names |= {"beat F", "AMLt"}
    if not structure.downbeats:
        names.add("downbeat F")
    return names
