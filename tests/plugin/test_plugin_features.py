"""The plugin's features under built-in algorithms."""

import pickle

import msaf
import numpy as np
import pytest
from plugin_helpers import evaluate, get_duration, process, requires_v0_3_or_later, select_features

from msaf_camhsa.audio.source import Audio
from msaf_camhsa.inference.algorithms import NetworkAlgorithm
from msaf_camhsa.inference.track_cache import FEATURES, TrackCache
from msaf_camhsa.settings import Settings
from msaf_camhsa.structure import Structure, build_segments

BEATS = np.arange(1, 42, 1 / 3)


@pytest.fixture
def set_beats(track, monkeypatch):
    """Replace `camhsa`'s analysis of `track` with known beats, in bars of four."""

    def set_beats(beats):
        level = build_segments([0, get_duration(track)], "A")
        structure = Structure(get_duration(track), level, level, beats=tuple(beats), downbeats=tuple(beats[::4]))
        monkeypatch.setattr(NetworkAlgorithm, "segment", lambda *_: structure)

    return set_beats


@pytest.mark.parametrize("feature_id", FEATURES)
def test_builtin_algorithms_accept_plugin_feature(feature_id, track):
    for boundaries_id, labels_id, framesync in [("sf", "fmc2d", False), ("foote", None, True), ("cnmf", "cnmf", False)]:
        times, labels = process(track, boundaries_id, labels_id, feature=feature_id, framesync=framesync)
        assert times[-1] == pytest.approx(get_duration(track), abs=1e-3)
        assert len(labels) == len(times) - 1 > 1
    features = select_features(feature_id, track, framesync=True)
    assert len(pickle.loads(pickle.dumps(features)).features) == len(features.frame_times)


def test_beat_synchronous_plugin_feature_has_msafs_frame_times(track):
    features = select_features("qm_mfcc", track)
    np.testing.assert_allclose(features.frame_times, select_features("pcp", track).frame_times)
    assert len(features.features) == len(features.frame_times)


@requires_v0_3_or_later
@pytest.mark.parametrize("option", ["multibeat", "barwise"])
def test_plugin_feature_supports_multibeat_and_barwise(option, track, monkeypatch):
    monkeypatch.setattr(msaf.base, "estimate_downbeats", lambda *_: BEATS[::4])
    frame_times = select_features("qm_mfcc", track, **{option: True}).frame_times
    np.testing.assert_allclose(frame_times, select_features("pcp", track, **{option: True}).frame_times)
    times, _ = process(track, "cbm", feature="qm_mfcc", **{option: True})
    assert len(times) > 2
    assert set(times[1:-1]) <= set(frame_times)
    assert len(evaluate(track, "cbm", feature="qm_mfcc", **{option: True})) == 1


@pytest.mark.parametrize("algorithm", ["scluster", "cnmf"])
def test_repeated_frames_of_plugin_feature_do_not_count_as_steady(algorithm, track, monkeypatch):
    def split_in_two(segmenter):
        return np.array([0, 300, len(segmenter.features.features) - 1]), np.array([0, 1])

    monkeypatch.setattr(getattr(msaf.algorithms, algorithm).Segmenter, "processFlat", split_in_two)
    times, _ = process(track, algorithm, feature="camhsa", framesync=True)
    assert times[1] == pytest.approx(300 * 1024 / 22050)


def test_frame_synchronous_feature_takes_nearest_native_frame(dataset):
    path = dataset / "audio/b.wav"
    features = select_features("qm_mfcc", path, framesync=True)
    native_frames = TrackCache(Audio(path)).get_feature("qm_mfcc", Settings())
    nearest_indices = np.abs(native_frames.times - features.frame_times[:, None]).argmin(axis=1)
    assert (features.features == native_frames.values[nearest_indices]).all(axis=1).mean() > 0.99  # except for ties


@pytest.mark.parametrize(("unit", "beat_count"), [("beats", 1), ("bars", 4)])
def test_synchronized_frame_is_mean_until_next_frame(unit, beat_count, track, set_beats):
    set_beats(BEATS)
    features = select_features(f"mfcc_{unit}", track)
    source = select_features("mfcc", track, framesync=True)
    times = features.frame_times
    assert (times[0], times[-1], len(times)) == (0, get_duration(track), len(features.features))
    expected_times = BEATS[::beat_count]
    np.testing.assert_allclose(times[(times > 0.99) & (times < expected_times[-1] + 0.01)], expected_times)
    for frame, start, end in zip(features.features, times, times[1:], strict=False):
        mask = (start <= source.frame_times) & (source.frame_times < end)
        np.testing.assert_allclose(frame, source.features[mask].mean(axis=0), atol=1e-3)


@pytest.mark.parametrize(("beats", "seconds"), [(np.zeros(0), 2), (BEATS[(BEATS < 10) | (BEATS > 30)], 4 / 3)])
def test_interval_without_beats_is_divided_evenly(beats, seconds, track, set_beats):
    set_beats(beats)
    frame_lengths = np.diff(select_features("qm_cqt_bars", track).frame_times)
    assert np.median(frame_lengths) == pytest.approx(seconds, rel=0.05)
    assert frame_lengths.max() < 1.75 * seconds


@pytest.mark.patch("select_synchronized_features")
def test_builtin_boundaries_fall_on_downbeats(track, set_beats):
    set_beats(np.arange(0, 45, 1 / 6)[:-3])  # olda needs well over 32 bars
    runs = [("sf", "fmc2d", False), ("sf", "scluster", False), ("olda", None, True), ("scluster", None, True)]
    if "cbm" in msaf.get_all_boundary_algorithms():  # it is barwise by default
        runs.append(("cbm", "scluster", False))
    for boundaries_id, labels_id, hier in runs:
        result, _ = process(track, boundaries_id, labels_id, feature="pcp_bars", hier=hier)
        for times in result if hier else [result]:
            assert (times[0], times[-1]) == (0, get_duration(track))
            np.testing.assert_allclose(times[:-1] * 1.5, np.round(times[:-1] * 1.5), atol=1e-6)
        assert len(times) > 2
        assert len(evaluate(track, boundaries_id, labels_id, feature="pcp_bars", hier=hier)) == 1


@pytest.mark.patch("round_neighbor_count")
def test_sf_segments_any_small_number_of_bars(track, set_beats):
    for bar_count in (9, 19, 20, 21, 22, 23, 24, 25):
        set_beats(np.linspace(0, get_duration(track), 4 * bar_count, endpoint=False))
        times, labels = process(track, "sf", feature="qm_mfcc_bars")
        assert (times[-1], len(labels)) == (get_duration(track), len(times) - 1)


def test_beat_settings_reach_synchronized_feature(dataset, monkeypatch):
    frame_counts = []

    def record_frame_count(segmenter):
        frame_counts.append(len(segmenter.features.features))
        return np.array([0, frame_counts[-1] - 1]), np.array([-1])

    monkeypatch.setattr(msaf.algorithms.foote.Segmenter, "processFlat", record_frame_count)
    for beats_per_bar in (2, 4):
        process(dataset / "audio/a.wav", "foote", feature="qm_mfcc_bars", config={"beats_per_bar": beats_per_bar})
    assert frame_counts[0] / frame_counts[1] == pytest.approx(2, rel=0.15)


def test_synchronized_feature_refuses_other_frames(track):
    with pytest.raises(ValueError, match="pcp_bars has its own frames"):
        process(track, feature="pcp_bars", framesync=True)
