"""The beat decoder, with the pretrained settings, on synthetic activations and on small recordings."""

from dataclasses import fields, replace

import numpy as np
import pytest

from msaf_camhsa import analyze
from msaf_camhsa.features.extraction import FINE_SECONDS, FRAME_SECONDS
from msaf_camhsa.model.checkpoint import read_model
from msaf_camhsa.model.predictions import BeatLogits, SongPredictions
from msaf_camhsa.postprocess.beats.activations import Activations
from msaf_camhsa.postprocess.beats.bars import decode_beats, estimate_meter, estimate_tempo
from msaf_camhsa.postprocess.beats.config import BeatConfig, load_beat_config
from msaf_camhsa.postprocess.beats.tracking import track_beats
from msaf_camhsa.training.beat_tuning import BEAT_GRIDS

CONFIG = BeatConfig()


def build_song(beats, downbeats=(), *, duration=None, weak_beats=(), weak_downbeats=(), timbre_changes=(), seed=0):
    """Return predictions with noisy activation peaks at the given times. Weak peaks are half as high."""
    rng = np.random.default_rng(seed)
    duration = duration or beats[-1] + 0.2
    times = np.arange(0, duration, FINE_SECONDS)

    def build_peaks(peak_times):
        centres = np.concatenate([[-9], peak_times + rng.normal(0, 0.004, len(peak_times)), [duration + 9]])
        following = np.searchsorted(centres, times)
        distances = np.minimum(centres[following] - times, times - centres[following - 1])
        return 0.85 * np.exp(-0.5 * (distances / 0.022) ** 2)

    def build_logits(strong_times, weak_times, noise_level):
        activation = np.maximum(build_peaks(strong_times), 0.5 * build_peaks(weak_times))
        activation += noise_level * rng.uniform(0.2, 1, len(times))
        return np.log(activation / (1 - activation)).astype(np.float16)

    timbres = rng.normal(size=(len(timbre_changes) + 1, 10))
    logits = BeatLogits(
        origin=0.0,
        beat=build_logits(beats, weak_beats, 0.05),
        downbeat=build_logits(downbeats, weak_downbeats, 0.012),
        band_levels=timbres[np.searchsorted(timbre_changes, times)],
    )
    return SongPredictions(
        music_intervals=np.array([[0, duration]]),
        times=np.arange(0, duration, FRAME_SECONDS),
        frame_seconds=FRAME_SECONDS,
        embeddings=np.zeros((1, 1, 1)),
        initial_means=np.zeros((1, 1)),
        beat_logits=logits,
    )


def build_drifting_beats(n_beats):
    return 0.3 + np.cumsum(0.55 + 0.04 * np.sin(np.arange(n_beats) / 20))


def test_pretrained_detector_has_default_beat_config():
    assert load_beat_config(read_model("detector", "detector")) == CONFIG


def test_beat_grids_contain_every_default_as_an_inner_value():
    for field in fields(CONFIG):
        assert getattr(CONFIG, field.name) in BEAT_GRIDS[field.name][1:-1], field.name


@pytest.mark.parametrize("tempo", [56.0, 67.3, 93.0, 127.98, 174.0, 210.0])
def test_decode_beats_keeps_constant_grid_through_intro_breakdown_and_fade(tempo):
    beats = np.arange(0.2, 150, 60 / tempo)
    is_detected = ((beats > 16) & (beats < 60)) | ((beats > 90) & (beats < 135))
    downbeats = np.intersect1d(beats[1::4], beats[is_detected])
    grid = decode_beats(build_song(beats[is_detected], downbeats, duration=beats[-1] + 0.1), CONFIG)
    np.testing.assert_allclose(grid.beats, beats, atol=0.006)
    assert np.ptp(np.diff(grid.beats)) < 3e-4
    assert estimate_tempo(grid.beats) == pytest.approx(tempo, abs=0.02)
    np.testing.assert_allclose(grid.downbeats, beats[1::4], atol=0.006)


def test_decode_beats_limits_grid_extension_to_length_of_pulse():
    beats = np.arange(100, 120, 0.5)
    grid = decode_beats(build_song(beats, beats[::4], duration=240), CONFIG)
    assert grid.beats[[0, -1]] == pytest.approx([80, 140], abs=2)


def test_decode_beats_follows_tempo_drift():
    beats = build_drifting_beats(200)
    grid = decode_beats(build_song(beats, beats[::4]), CONFIG)
    np.testing.assert_allclose(grid.beats[-200:], beats, atol=0.02)
    assert estimate_tempo(grid.beats) == pytest.approx(60 / 0.55, abs=4)


def test_decode_beats_rejects_constant_grid_for_wavering_beats():
    beats = 0.3 + 0.5 * np.arange(200) + 0.03 * np.sin(np.arange(200) / 2)
    np.testing.assert_allclose(decode_beats(build_song(beats), CONFIG).beats, beats, atol=0.015)


def test_decode_beats_rejects_constant_grid_for_short_passage_in_another_tempo():
    beats = np.cumsum([0.5] * 400 + [0.437] * 60) - 0.2
    np.testing.assert_allclose(decode_beats(build_song(beats), CONFIG).beats, beats, atol=0.02)


def test_decode_beats_follows_change_of_tempo_and_meter():
    first_part = 0.3 + 0.5 * np.arange(64)
    second_part = 32.3 + 0.41 * np.arange(120)
    downbeats = np.concatenate([first_part[::4], second_part[::3]])
    grid = decode_beats(build_song(np.concatenate([first_part, second_part]), downbeats), CONFIG)
    np.testing.assert_allclose(grid.downbeats, downbeats, atol=0.02)
    assert estimate_meter(grid.positions) == 3
    assert estimate_tempo(grid.beats) == pytest.approx(146.3, abs=0.2)


@pytest.mark.parametrize(("factor", "tempo"), [(2, 92), (3, 62)])
def test_decode_beats_drops_weak_subdivisions(factor, tempo):
    subdivisions = np.arange(0.1, 100, 60 / tempo / factor)
    beats = subdivisions[1::factor]
    grid = decode_beats(build_song(beats, beats[::4], weak_beats=subdivisions), CONFIG)
    np.testing.assert_allclose(grid.beats, beats, atol=0.01)


def test_decode_beats_keeps_weak_beats_of_fast_waltz():
    beats = np.arange(0.3, 100, 0.4)
    grid = decode_beats(build_song(beats[::3], beats[::3], weak_beats=beats), CONFIG)
    assert estimate_tempo(grid.beats) == pytest.approx(150, abs=0.1)
    assert estimate_meter(grid.positions) == 3


def test_decode_beats_keeps_one_tempo_level_through_double_time_passage():
    beats = build_drifting_beats(240)
    offbeats = (beats[80:150] + beats[81:151]) / 2
    grid = decode_beats(build_song(np.union1d(beats, offbeats), beats[::4]), CONFIG)
    np.testing.assert_allclose(grid.beats[-240:], beats, atol=0.02)


def test_track_beats_keeps_tempo_through_passage_of_dotted_rhythm():
    beats = np.arange(10, 4000, 24)
    activation = np.zeros(4000)
    activation[np.delete(beats, slice(60, 96))] = 0.9
    activation[beats[60] : beats[96] : 18] = 0.4
    activations = Activations(activation, downbeat=np.zeros_like(activation))
    np.testing.assert_allclose(track_beats(activations, 24, CONFIG), beats, atol=0.5)


def test_decode_beats_chooses_tempo_level_from_bar_length():
    half_beats = np.arange(0.2, 60, 60 / 200)
    for bar_length, expected_tempo in ((4, 200), (8, 100)):
        song = build_song(half_beats[::2], half_beats[::bar_length], weak_beats=half_beats)
        grid = decode_beats(song, CONFIG)
        assert estimate_tempo(grid.beats) == pytest.approx(expected_tempo, abs=0.1)


@pytest.mark.parametrize(
    ("hint", "expected_tempo"), [(30, 30), (62, 60), (110, 120), (140, 120), (235, 240), (360, 360)]
)
def test_decode_beats_returns_level_nearest_to_tempo_hint(hint, expected_tempo):
    beats = np.arange(0.2, 90, 0.5)
    grid = decode_beats(build_song(beats, beats[1::4]), CONFIG, tempo=hint)
    assert estimate_tempo(grid.beats) == pytest.approx(expected_tempo, abs=0.2)
    assert np.abs(grid.beats - beats[1::4, None]).min(axis=1).max() < 0.01


@pytest.mark.parametrize("hint", [67, 100, 200])
def test_decode_beats_resolves_compound_meter_with_tempo_hint(hint):
    eighths = np.arange(0.2, 90, 0.3)
    grid = decode_beats(build_song(eighths[::2], eighths[::6], weak_beats=eighths), CONFIG, tempo=hint)
    assert estimate_tempo(grid.beats) == pytest.approx(hint, abs=0.5)


@pytest.mark.parametrize("meter", [2, 3, 4, 5, 6, 7])
def test_decode_beats_counts_meter(meter):
    beats = np.arange(0.3, 60, 0.5)
    grid = decode_beats(build_song(beats, beats[1::meter]), CONFIG)
    assert estimate_meter(grid.positions) == meter
    np.testing.assert_allclose(grid.downbeats, beats[1::meter], atol=0.01)


@pytest.mark.parametrize("beats_per_bar", [2, 3, 8, 16])
def test_decode_beats_uses_meter_hint(beats_per_bar):
    beats = np.arange(0.3, 60, 0.5)
    grid = decode_beats(build_song(beats, beats[1::4]), CONFIG, beats_per_bar=beats_per_bar)
    assert estimate_meter(grid.positions) == beats_per_bar
    assert estimate_tempo(grid.beats) == pytest.approx(120, abs=0.1)


def test_decode_beats_follows_half_bars():
    downbeat_indices = np.cumsum([0] + [4, 4, 4, 4, 2] * 3 + [4] * 4)
    beats = 0.3 + 0.5 * np.arange(downbeat_indices[-1] + 4)
    grid = decode_beats(build_song(beats, beats[downbeat_indices]), CONFIG)
    np.testing.assert_allclose(grid.downbeats, beats[downbeat_indices], atol=0.01)
    assert estimate_meter(grid.positions) == 4


@pytest.mark.parametrize("phase", range(4))
def test_decode_beats_takes_downbeats_from_boundaries_without_downbeat_activation(phase):
    beats = np.arange(0.3, 64, 0.5)
    song = build_song(beats)
    distances = np.abs(song.times[:, None] - beats[phase::16]).min(axis=1)
    song = replace(song, boundary_activations=np.exp(-((distances[None] / 0.4) ** 2)))
    np.testing.assert_allclose(decode_beats(song, CONFIG).downbeats, beats[phase::4], atol=0.01)


def test_decode_beats_tells_beat_from_stronger_offbeat_by_timbre_changes():
    beats = np.arange(0.1, 100, 0.6)
    offbeats = beats[:-1] + 0.3

    def decode(timbre_changes, weak_downbeats):
        song = build_song(
            offbeats, offbeats[::4], weak_beats=beats, weak_downbeats=weak_downbeats, timbre_changes=timbre_changes
        )
        return decode_beats(song, CONFIG).beats[1:-1, None]

    assert np.abs(decode(beats[::16], beats[::4]) - beats).min(axis=1).max() < 0.01
    assert np.abs(decode(offbeats[::16], beats[::4]) - offbeats).min(axis=1).max() < 0.01
    assert np.abs(decode(beats[::16], []) - offbeats).min(axis=1).max() < 0.01


@pytest.mark.parametrize("duration", [0.03, 0.5, 3, 90])
@pytest.mark.parametrize("tempo", [None, 40])
def test_decode_beats_returns_none_for_noise(duration, tempo):
    assert decode_beats(build_song([], duration=duration), CONFIG, tempo) is None


@pytest.mark.parametrize("seed", range(5))
def test_decode_beats_returns_none_for_rubato(seed):
    onsets = np.cumsum(0.6 * np.exp(np.random.default_rng(seed).normal(0, 0.3, 150)))
    assert decode_beats(build_song(onsets, seed=seed), CONFIG) is None


def test_decode_beats_leaves_pauses_and_pulseless_intervals_empty():
    beats = np.arange(20.3, 90, 0.5)
    beats = beats[(beats < 40) | (beats > 43.5)]
    song = build_song(beats)
    song = replace(song, music_intervals=np.array([[0, 16], [20.3, 40.1], [43.8, 90]]))
    np.testing.assert_allclose(decode_beats(song, CONFIG).beats, beats, atol=0.01)


def test_decode_beats_starts_drifting_beats_where_pulse_starts():
    beats = 40 + build_drifting_beats(200)
    assert decode_beats(build_song(beats, beats[::4]), CONFIG).beats[0] == pytest.approx(beats[0], abs=0.02)


def test_analyze_follows_half_bars(shared):
    directory = shared / "inputs/failing"
    expected = np.loadtxt(directory / "half-bars.downbeats.txt")
    np.testing.assert_allclose(analyze(directory / "half-bars.ogg").downbeats, expected, atol=0.03)


def test_analyze_counts_five_beats_per_bar(shared):
    structure = analyze(shared / "inputs/failing/five-four.opus")
    assert structure.beats_per_bar == 5
    assert structure.tempo == pytest.approx(120, abs=0.1)


def test_analyze_extends_grid_through_beatless_intro(shared):
    structure = analyze(shared / "inputs/failing/beatless-intro.ogg")
    assert structure.beats[0] == pytest.approx(0.095, abs=0.02)
    assert np.ptp(np.diff(structure.beats)) < 3e-4
