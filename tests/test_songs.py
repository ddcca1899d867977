"""Splitting a file into songs. Each test song is a random chord sequence that repeats."""

import numpy as np
import pytest
from test_postprocess import CONFIG

from msaf_camhsa.features.extraction import FRAME_SECONDS, InputFeatures
from msaf_camhsa.inference.song_splitting import compute_content, find_song_boundaries

SILENCE = None


def split_file(*passages):
    """Return the song boundaries of a file of passages, each a song's seed or `SILENCE`, and its seconds."""
    chromas = []
    pauses = []
    time = 0.0
    for seed, seconds in passages:
        n_frames = round((time + seconds) / FRAME_SECONDS) - round(time / FRAME_SECONDS)
        if seed is SILENCE:
            chromas.append(np.zeros((n_frames, 24)))
            pauses.append((time, time + seconds))
        else:
            rng = np.random.default_rng(seed)
            chords = (rng.random((30, 24)) ** 4 + 0.3 * rng.random(24)).repeat(10, axis=0)
            chromas.append(np.resize(chords, (n_frames, 24)))
        time += seconds
    content = compute_content(InputFeatures({"chroma": np.vstack(chromas)}, FRAME_SECONDS, 0, (0, time), time))
    return find_song_boundaries(content, (0, time), np.reshape(pauses, (-1, 2)), CONFIG.split_thresholds)


def test_file_is_split_at_gaps_after_which_the_music_does_not_return():
    assert split_file((1, 70), (SILENCE, 1), (2, 70), (SILENCE, 2), (3, 60)) == [70.5, 142]
    assert split_file((1, 70), (SILENCE, 5), (1, 70), (SILENCE, 2), (2, 70)) == [146]


@pytest.mark.parametrize("pause_seconds", [1, 5, 60])
@pytest.mark.parametrize("half_seconds", [70, 450])
def test_song_stays_whole_whatever_its_length_and_its_pause(half_seconds, pause_seconds):
    assert split_file((1, half_seconds), (SILENCE, pause_seconds), (1, half_seconds)) == []


def test_short_opening_is_not_a_song():
    assert split_file((1, 15), (SILENCE, 2), (2, 200)) == []


def test_file_without_gaps_is_not_split():
    assert split_file((1, 200), (2, 260), (3, 180)) == []
