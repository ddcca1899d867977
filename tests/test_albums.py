"""The joined files on which the thresholds for several songs are searched."""

from dataclasses import replace

import numpy as np
import pytest
from test_postprocess import CONFIG

from msaf_camhsa.features.extraction import FRAME_SECONDS, InputFeatures
from msaf_camhsa.structure import Structure, build_segments
from msaf_camhsa.training import tuning
from msaf_camhsa.training.albums import Albums, join_songs
from msaf_camhsa.training.examples import Example


def build_example(seed):
    """Return a random verse and chorus that alternate for 186 s."""
    rng = np.random.default_rng(seed)
    duration = 2000 * FRAME_SECONDS
    arrays = {
        name: np.resize((rng.random((100, width)) ** 4 + 0.3 * rng.random(width)).repeat(5, axis=0), (2000, width))
        for name, width in (("chroma", 24), ("mel", 8))
    }
    reference = Structure(duration, build_segments(np.linspace(0, duration, 9), "abababab"), ())
    return Example(f"song{seed}", "pop", InputFeatures(arrays, FRAME_SECONDS, 0, (0, duration), duration), reference)


@pytest.mark.parametrize("gap_frames", [20, 0])
def test_join_songs_keeps_frames_and_pauses_at_their_times(gap_frames):
    first = build_example(0).features
    second = replace(build_example(1).features, pauses=((10, 11),))
    joined = join_songs(first, second, gap_frames * FRAME_SECONDS)
    second_start = (2000 + gap_frames) * FRAME_SECONDS
    gaps = [(first.duration, second_start)] if gap_frames else []
    assert joined.duration == pytest.approx(second_start + second.duration) == joined.n_frames * FRAME_SECONDS
    np.testing.assert_allclose(joined.pauses, [*gaps, (second_start + 10, second_start + 11)])
    np.testing.assert_array_equal(joined.arrays["mel"][:2000], first.arrays["mel"])
    np.testing.assert_array_equal(joined.arrays["mel"][-2000:], second.arrays["mel"])


def test_tune_song_splitting_corrects_thresholds_that_never_split_or_link(monkeypatch):
    monkeypatch.setattr(tuning, "_MIN_ALBUM_SONGS", 4)
    albums = Albums([build_example(seed) for seed in range(4)])
    initial = replace(CONFIG, split_thresholds=(0, 0), link_threshold=1.01)
    tuned = tuning.tune_song_splitting(albums, initial)
    before, after = (albums.score_splits(config) | albums.score_links(config) for config in (initial, tuned))
    assert before["split at a gap"] == before["split at a pause"] == before["repeats linked"] == 0
    assert after["repeats linked"] == after["labels distinct"] == 1
    assert min(after["split at a gap"], after["split at a pause"]) >= 0.5
    assert after["whole at a gap"] == after["whole at a pause"] == 1
