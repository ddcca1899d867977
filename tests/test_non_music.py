"""From constructed non-music logits to segments with the label Z."""

import numpy as np
import pytest

from msaf_camhsa.features.extraction import InputFeatures
from msaf_camhsa.inference.music_intervals import find_music, find_non_music, subtract_intervals
from msaf_camhsa.model.predictions import Predictions, SongPredictions
from msaf_camhsa.postprocess.gaps import fill_gaps
from msaf_camhsa.structure import Segment

DURATION = 120.0
TIMES = np.arange(1200) / 10


def build_logits(*intervals):
    """Return noisy logits with mean 3 within `intervals` and -3 elsewhere."""
    is_non_music = np.searchsorted(np.ravel(intervals), TIMES, "right") % 2 == 1
    return np.where(is_non_music, 3.0, -3.0) + np.random.default_rng(0).normal(0, 1.5, len(TIMES))


def decode_segments(logits, *, levels=0, pauses=(), sound_interval=(0, DURATION), is_divided=True):
    """Return the rounded end, the label and the function of each segment, where all music is a verse."""
    arrays = {"chroma": np.ones((len(TIMES), 24)), "mel": np.zeros((len(TIMES), 40)) + np.reshape(levels, (-1, 1))}
    features = InputFeatures(arrays, 0.1, 0, sound_interval, DURATION, pauses)
    non_music = find_non_music(features, logits)
    music = find_music(features, non_music)
    song = SongPredictions(music, TIMES, 0.5, np.zeros((2, 240, 4)), np.zeros(0))
    predictions = Predictions((song,), DURATION, tuple(map(tuple, non_music.tolist())))
    verses = [Segment(start, end, "A", "verse") for start, end in music.tolist()]
    segments = fill_gaps(verses, predictions, is_divided=is_divided)
    assert [segment.start for segment in segments] == [0, *(segment.end for segment in segments[:-1])]
    return [(round(segment.end), segment.label, segment.function) for segment in segments]


def test_non_music_has_the_label_z_at_the_start_in_the_middle_and_at_the_end():
    assert decode_segments(build_logits((0, 12), (50, 75), (100, 120))) == [
        (12, "Z", "non-music"),
        (pytest.approx(50.5, abs=0.5), "A", "verse"),  # the music keeps the decay of its last note
        (75, "Z", "non-music"),
        (pytest.approx(100.5, abs=0.5), "A", "verse"),
        (120, "Z", "non-music"),
    ]


@pytest.mark.parametrize(("island_level", "expected_count"), [(-1, 2), (0, 4)], ids=["quiet", "loud"])
def test_quiet_music_between_non_music_is_non_music(island_level, expected_count):
    is_island = (TIMES > 20) & (TIMES < 35)
    logits = build_logits((0, 20), (35, 60)) + 0.5 * is_island
    assert len(decode_segments(logits, levels=island_level * is_island)) == expected_count


@pytest.mark.parametrize(("level", "expected_count"), [(-1, 3), (0, 1)], ids=["quiet", "loud"])
def test_short_noise_at_the_level_of_the_music_is_music(level, expected_count):
    levels = level * ((TIMES > 50) & (TIMES < 65))
    assert len(decode_segments(build_logits((50, 65)), levels=levels)) == expected_count


def test_track_can_be_non_music_throughout():
    assert decode_segments(build_logits((0, 120))) == [(120, "Z", "non-music")]


@pytest.mark.parametrize("logits", [None, build_logits(), build_logits((50, 52))], ids=["absent", "noise", "brief"])
def test_music_is_kept_without_sustained_evidence(logits):
    assert decode_segments(logits) == [(120, "A", "verse")]


def test_pause_that_the_detector_calls_non_music_is_silence():
    expected = [(50, "A", "verse"), (60, "Z", "silence"), (120, "A", "verse")]
    assert decode_segments(build_logits((49, 61)), pauses=((50, 60),)) == expected


def test_short_silence_joins_the_non_music_unless_it_starts_the_track():
    assert decode_segments(build_logits((0, 20)), pauses=((20, 22),), sound_interval=(1, DURATION)) == [
        (1, "Z", "silence"),
        (22, "Z", "non-music"),
        (120, "A", "verse"),
    ]


def test_undivided_gap_has_the_function_of_its_longest_part():
    logits = build_logits((40, 70))
    divided = decode_segments(logits, pauses=((60, 70),))
    assert divided[1:3] == [(60, "Z", "non-music"), (70, "Z", "silence")]
    assert decode_segments(logits, pauses=((60, 70),), is_divided=False)[1] == (70, "Z", "non-music")


def test_subtract_intervals_matches_set_difference():
    def to_seconds(intervals):
        return {second for start, end in intervals.astype(int) for second in range(start, end)}

    rng = np.random.default_rng(0)
    for _ in range(50):
        intervals, removed = (np.sort(rng.choice(30, 6, replace=False)).reshape(-1, 2) for _ in range(2))
        assert to_seconds(subtract_intervals(intervals, removed)) == to_seconds(intervals) - to_seconds(removed)
