"""The keys of tracks and sections, and the key model's training."""

from dataclasses import replace

import mir_eval
import numpy as np
import pytest
import soundfile

from msaf_camhsa import analyze, analyze_features
from msaf_camhsa.annotations.corpus import read_tracks
from msaf_camhsa.model.checkpoint import read_model
from msaf_camhsa.model.key_model import (
    KEYS,
    REGION_COUNT,
    build_key_inputs,
    build_region_masks,
    classify_passages,
    encode_frames,
)
from msaf_camhsa.model.predictions import SongPredictions
from msaf_camhsa.postprocess.key import add_keys
from msaf_camhsa.structure import Segment, Structure
from msaf_camhsa.training.key_training import KeyExample, fit_key_model, read_key_examples, score_key_model
from msaf_camhsa.training.synthesis.demo import SAMPLE_RATE, compose_song
from msaf_camhsa.training.synthesis.sounds import Sounds
from msaf_camhsa.training.synthesis.unpitched import render_drums

WEIGHTS = read_model("key", "key").arrays
# Triads as semitones above the tonic, root first.
MAJOR_CADENCE = ((0, 4, 7), (5, 9, 0), (7, 11, 2), (0, 4, 7))
MINOR_CADENCE = ((0, 3, 7), (5, 8, 0), (7, 11, 2), (0, 3, 7))
SUBMEDIANT_LOOP = ((9, 0, 4), (5, 9, 0), (9, 0, 4), (7, 11, 2))


def build_chroma(triads, tonic, n_frames=48):
    """Return chroma that repeats `triads`, four frames each. `tonic` is in semitones above A."""
    chroma = np.zeros((len(triads), 2, 12))
    for index, triad in enumerate(triads):
        chroma[index, 0, triad[0]] = 2.5
        chroma[index, 1, list(triad)] = 2
    frames = np.resize(np.roll(chroma, tonic, axis=2).repeat(4, axis=0), (n_frames, 24))
    return frames + 0.6 * np.random.default_rng(0).random(frames.shape)


def build_song(*chromas, start=0.0):
    """Return a song's predictions, and a section of 30 s for each array of 48 chroma frames."""
    chroma = np.vstack(chromas)
    times = start + 0.625 * np.arange(len(chroma))
    song = SongPredictions(np.zeros((0, 2)), times, 0.625, np.zeros((1, len(chroma), 1)), np.zeros(0), chroma=chroma)
    return song, [Segment(time, time + 30, "A") for time in times[::48].tolist()]


def estimate_structure(songs, sections):
    phrases = tuple(replace(section, end=section.start + 10) for section in sections)
    return add_keys(Structure(sections[-1].end, tuple(sections), phrases), songs, WEIGHTS)


def get_keys(segments):
    return [segment.key for segment in segments]


def test_keys_are_the_24_keys_of_mir_eval_from_a():
    expected = [((9 + tonic) % 12, mode) for tonic in range(12) for mode in ("major", "minor")]
    assert list(map(mir_eval.key.split_key_string, KEYS)) == expected


def test_transposing_the_chroma_transposes_the_logits():
    def compute_logits(chroma):
        encodings = encode_frames(WEIGHTS, build_key_inputs(chroma.reshape(-1, 24)))
        return classify_passages(WEIGHTS, encodings, np.eye(REGION_COUNT, 9, dtype=bool), [np.arange(4), np.arange(9)])

    chroma = np.random.default_rng(0).random((9, 2, 12))
    key_logits, tonality_logits = compute_logits(chroma)
    transposed_key_logits, transposed_tonality_logits = compute_logits(np.roll(chroma, 5, axis=2))
    np.testing.assert_allclose(transposed_key_logits, np.roll(key_logits, 10, axis=1), atol=1e-3)
    np.testing.assert_allclose(transposed_tonality_logits, tonality_logits, atol=1e-3)


def test_build_region_masks_marks_the_edges_of_sections_and_phrases_of_music():
    sections = Segment(0, 3, "Z", "silence"), Segment(3, 15, "A"), Segment(15, 20, "B")
    phrases = sections[0], Segment(3, 9, "a"), Segment(9, 15, "a"), Segment(15, 20, "b")
    masks = build_region_masks(np.arange(20) + 0.6, sections, phrases)
    expected = [list(range(20)), [3, 4, 15, 16], [13, 14], [3, 9, 15], list(range(3, 13))]
    assert [np.flatnonzero(mask).tolist() for mask in masks] == expected


@pytest.mark.parametrize(("first_chord", "expected"), [(0, "C major"), (2, "A minor")])
def test_chord_that_starts_the_phrases_decides_between_relative_keys(first_chord, expected):
    triads = np.roll([(0, 4, 7), (7, 11, 2), (9, 0, 4), (4, 7, 11)], -first_chord, axis=0)
    song, sections = build_song(*[build_chroma(triads, 3)] * 4)
    phrases = tuple(Segment(start, start + 10, "a") for start in range(0, 120, 10))
    assert add_keys(Structure(120, tuple(sections), phrases), [song], WEIGHTS).key == expected


def test_section_has_another_key_only_after_a_modulation():
    chorus = build_chroma(MAJOR_CADENCE, 3)
    song, sections = build_song(chorus, build_chroma(SUBMEDIANT_LOOP, 3), chorus, build_chroma(MAJOR_CADENCE, 5))
    structure = estimate_structure([song], sections)
    assert structure.key == "C major"
    assert get_keys(structure.sections) == get_keys(structure.phrases) == ["C major"] * 3 + ["D major"]


def test_last_section_on_the_subdominant_is_not_a_modulation():
    plagal_loop = build_chroma(((5, 9, 0), (0, 4, 7), (5, 9, 0), (5, 9, 0)), 3)
    song, sections = build_song(*[build_chroma(MAJOR_CADENCE, 3)] * 3, plagal_loop)
    assert get_keys(estimate_structure([song], sections).sections) == ["C major"] * 4


def test_drum_break_keeps_the_previous_sections_key():
    drums = 0.8 + 0.2 * np.random.default_rng(0).random((48, 24))
    song, sections = build_song(drums, *[build_chroma(MAJOR_CADENCE, 3)] * 2, drums, build_chroma(MAJOR_CADENCE, 5))
    assert get_keys(estimate_structure([song], sections).sections) == ["C major"] * 4 + ["D major"]


def test_each_song_of_a_file_has_a_key_and_non_music_has_none():
    first_song, first_sections = build_song(build_chroma(MAJOR_CADENCE, 0), build_chroma(MAJOR_CADENCE, 0))
    second_song, second_sections = build_song(*[build_chroma(MINOR_CADENCE, 9)] * 2, start=60)
    first_sections[1] = replace(first_sections[1], function="non-music")
    structure = estimate_structure([first_song, second_song], first_sections + second_sections)
    assert get_keys(structure.sections) == ["A major", None, "F# minor", "F# minor"]
    assert structure.key == "F# minor"


def test_chroma_of_twelve_bins_has_no_key():
    song, sections = build_song(build_chroma(MAJOR_CADENCE, 0)[:, 12:])
    assert estimate_structure([song], sections).key is None


@pytest.mark.parametrize(("tonic_pitch", "expected"), [(45, "A major"), (48, "C major"), (54, "F# major")])
def test_analyze_finds_the_demos_key(tonic_pitch, expected):
    samples, _ = compose_song(form=("verse", "chorus"), key=tonic_pitch, tempo=160)
    structure = analyze(samples, SAMPLE_RATE)
    assert structure.key == expected
    assert get_keys(structure.sections) == [expected if section.is_music else None for section in structure.sections]


def test_silence_and_noise_have_no_key():
    noise = np.random.default_rng(0).normal(size=20 * SAMPLE_RATE)
    for samples in (0 * noise, noise * (2 + np.sin(np.arange(len(noise)) / SAMPLE_RATE))):
        structure = analyze(samples, SAMPLE_RATE)
        assert {structure.key, *get_keys(structure.sections), *get_keys(structure.phrases)} == {None}


@pytest.mark.skipif(not Sounds().held_out_font.exists(), reason="needs the TimGM6mb soundfont")
def test_drums_of_a_held_out_soundfont_have_no_key():
    pytest.importorskip("tinysoundfont")
    for seed in range(3):
        assert analyze(render_drums(20, Sounds().held_out_font, 11025, np.random.default_rng(seed)), 11025).key is None


def test_resampling_a_real_song_moves_its_key_by_the_same_interval(shared):
    samples, sample_rate = soundfile.read(shared / "corpus/songs/audio/better.mp3", 60 * 44100, dtype="float32")
    tonic, mode = mir_eval.key.split_key_string(analyze(samples, sample_rate).key)
    transposed_key = analyze(samples, round(sample_rate * 2 ** (3 / 12))).key
    assert mir_eval.key.split_key_string(transposed_key) == ((tonic + 3) % 12, mode)


def test_pretrained_model_is_accurate_on_validation_records(shared):
    assert score_key_model(WEIGHTS, read_key_examples(shared / "corpus", "valid")) > 0.88
    track = read_tracks(shared / "corpus", "billboard", "valid")[0]
    ((_, _, tonic, mode),) = track.read_table("keys")
    assert mir_eval.key.weighted_score(f"{tonic} {mode}", analyze_features(nnls_chroma=track.load_chroma()).key) == 1


def test_fit_key_model_generalises_from_one_tonic_to_the_others():
    def build_example(chroma, key_index):
        return KeyExample(build_key_inputs(chroma), np.ones((REGION_COUNT, 48), bool), np.arange(24) == key_index)

    def build_examples(tonic):
        cadences = enumerate((MAJOR_CADENCE, MINOR_CADENCE))
        return [build_example(build_chroma(triads, tonic), 2 * tonic + mode_index) for mode_index, triads in cadences]

    noise = build_example(np.random.default_rng(0).random((48, 24)), -1)
    weights = fit_key_model(build_examples(0), [noise], steps=30)
    assert score_key_model(weights, build_examples(7)) == 1
