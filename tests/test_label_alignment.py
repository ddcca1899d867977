"""Augmentations that reorder or insert music must keep the labels aligned with it."""

from dataclasses import replace

import numpy as np
import pytest

from msaf_camhsa.features.extraction import FINE_SECONDS, FRAME_SECONDS, InputFeatures
from msaf_camhsa.structure import Segment, Structure, get_intervals
from msaf_camhsa.training.examples import Example
from msaf_camhsa.training.meter_changes import splice_beats
from msaf_camhsa.training.synthesis.live import extend_for_stage
from msaf_camhsa.training.synthesis.parts import PITCH, START, Part

BEATS = np.arange(0, 96, 0.5)
FUNCTIONS = ("intro", "verse", "chorus", "verse", "chorus", "outro")
SECTIONS = tuple(Segment(16 * index, 16 * (index + 1), str(index), name) for index, name in enumerate(FUNCTIONS))
REFERENCE = Structure(96, SECTIONS, SECTIONS, beats=tuple(BEATS), downbeats=tuple(BEATS[::4]))


def test_splice_beats_plays_whole_beats_in_bars_that_are_not_all_of_four():
    features = InputFeatures({}, FRAME_SECONDS, -1.0, (0, 96), 96)
    example = Example("song", "dataset", features, REFERENCE)
    beat_frames = ((BEATS - features.origin) / FINE_SECONDS).round()
    bar_lengths = set()
    for seed in range(30):
        indices = splice_beats(example, 512, np.random.default_rng(seed))
        beat_offsets = np.flatnonzero(np.isin(indices, beat_frames))
        np.testing.assert_allclose(np.diff(beat_offsets) * FINE_SECONDS, 0.5, atol=2 * FINE_SECONDS)
        lengths = set(np.diff(np.flatnonzero(np.isin(indices[beat_offsets], beat_frames[::4]))).tolist())
        assert lengths != {4}
        bar_lengths |= lengths
    assert bar_lengths == {2, 3, 4, 5, 7}
    waltz = replace(example, reference=replace(REFERENCE, downbeats=tuple(BEATS[::3])))
    assert splice_beats(waltz, 512, np.random.default_rng(0)) is None


@pytest.mark.parametrize("seed", range(8))
def test_extend_for_stage_keeps_notes_beats_and_sections_aligned(seed):
    # One bass note per beat, whose pitch is 30 plus its section's index.
    bass = Part(33, False, np.column_stack([BEATS, BEATS + 0.4, 30 + BEATS // 16, np.full(len(BEATS), 90)]))
    parts, reference = extend_for_stage([bass], REFERENCE, np.random.default_rng(seed))
    notes = parts[0].notes
    np.testing.assert_allclose(reference.beats, np.arange(0, reference.duration, 0.5))
    assert reference.downbeats == reference.beats[::4]
    assert np.isin(notes[:, START], reference.beats).all()
    for level in reference.levels.values():
        starts, ends = get_intervals(level).T
        np.testing.assert_allclose([*starts, reference.duration], [0, *ends])
    original_sections = [section for section in reference.sections if section.label.isdigit()]
    assert [section.function for section in original_sections] == list(FUNCTIONS)
    for index, section in enumerate(original_sections):
        is_inside = (notes[:, START] >= section.start) & (notes[:, START] < section.end)
        assert notes[is_inside, PITCH].tolist() == [30 + index] * 32
    (solo,) = (section for section in reference.sections if section.function == "instrumental")
    assert solo.end - solo.start >= 30
    assert solo.start <= parts[-1].notes[:, START].min() < parts[-1].notes[:, START].max() <= solo.end
