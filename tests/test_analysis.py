"""`analyze`, `analyze_features` and `embed`, with the pretrained models."""

import gc
import random
import tracemalloc
from pathlib import Path

import mir_eval
import numpy as np
import pytest
import soxr
import torch
from helpers import assert_valid, encode, run_python

from msaf_camhsa import InputError, Segment, analyze, analyze_features, embed
from msaf_camhsa.audio.source import Audio
from msaf_camhsa.evaluation.scores import sample_functions, score_beats, score_level
from msaf_camhsa.features.extraction import FEATURE_SETS
from msaf_camhsa.inference.algorithms import ALGORITHMS
from msaf_camhsa.structure import format_label, get_boundaries, index_labels
from msaf_camhsa.training.synthesis.demo import SAMPLE_RATE, compose_song


@pytest.fixture(scope="module")
def estimate(song):
    return analyze(song[0], SAMPLE_RATE)


def assert_same_sections(actual, expected, shift=0):
    assert [section.label for section in actual.sections] == [section.label for section in expected.sections]
    np.testing.assert_allclose(
        get_boundaries(actual.sections)[1:-1] - shift, get_boundaries(expected.sections)[1:-1], atol=0.2
    )


def test_analyze_finds_the_demos_boundaries_and_labels(song, estimate):
    scores = score_level(song[1].sections, estimate.sections)
    assert scores["HR.5F"] > 0.9
    assert scores["PWF"] > 0.85


def test_analyze_finds_the_demos_functions(song, estimate):
    assert [section.function for section in estimate.sections] == [section.function for section in song[1].sections]
    assert all(0 < section.confidence <= 1 for section in estimate.sections)


def test_analyze_finds_the_demos_vocals(song, estimate):
    assert [section.vocals > 0.5 for section in estimate.sections] == [False] * 2 + [True] * 6 + [False] * 2
    starts, ends = np.transpose(estimate.vocal_intervals)
    assert (starts < ends).all() and (ends[:-1] < starts[1:]).all()
    sung_seconds = np.diff(np.clip(estimate.vocal_intervals, song[1].sections[2].start, song[1].sections[7].end)).sum()
    assert sung_seconds > 0.95 * (ends - starts).sum() > 50


def test_loudness_is_the_rms_level_of_each_segment_and_of_the_music(song, estimate):
    def measure_level(start, end):
        return 10 * np.log10(np.mean(song[0][round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)] ** 2))

    music = [segment for segment in (*estimate.sections, *estimate.phrases) if segment.is_music]
    expected = [measure_level(segment.start, segment.end) for segment in music]
    assert [segment.loudness for segment in music] == pytest.approx(expected, abs=0.2)
    assert estimate.loudness == pytest.approx(measure_level(music[0].start, music[-1].end), abs=0.02)
    assert estimate.sections[0].loudness < estimate.loudness - 15


@pytest.mark.parametrize("section_index", [3, 5])
def test_pause_of_five_seconds_changes_no_function_or_label(section_index, song, estimate):
    time = song[1].sections[section_index].start
    samples = np.insert(song[0], round(time * SAMPLE_RATE), np.zeros(5 * SAMPLE_RATE))
    sections = list(analyze(samples, SAMPLE_RATE).sections)
    pause = sections.pop(section_index)
    assert (pause.label, pause.function) == ("Z", "silence")
    assert (pause.start, pause.end) == pytest.approx((time, time + 5), abs=0.2)
    assert [(section.label, section.function) for section in sections] == [
        (section.label, section.function) for section in estimate.sections
    ]


def test_analyze_finds_the_demos_beats_and_snaps_sections_to_downbeats(song, estimate):
    assert min(score_beats(song[1], estimate).values()) > 0.97
    assert (estimate.tempo, estimate.beats_per_bar) == (pytest.approx(120, abs=0.05), 4)
    assert {section.start for section in estimate.sections[1:-1]} <= set(estimate.downbeats)
    assert {phrase.start for phrase in estimate.phrases[1:-1]} <= set(estimate.beats)
    assert not {section.start for section in analyze(song[0], SAMPLE_RATE, snap=False).sections[2:]} & set(
        estimate.beats
    )


def test_noise_and_drones_have_no_beats_and_no_vocals():
    times = np.arange(40 * SAMPLE_RATE) / SAMPLE_RATE
    noise = np.random.default_rng(0).normal(size=len(times)) * (2 + np.sin(times / 2))
    for samples in (noise, np.sin(2 * np.pi * 220 * times) + np.sin(2 * np.pi * 330.4 * times)):
        structure = analyze(samples, SAMPLE_RATE)
        assert (structure.beats, structure.tempo, structure.beats_per_bar) == ((), None, None)
        assert max(section.vocals for section in structure.sections) < 0.1


def test_embed_returns_times_and_similar_embeddings_for_repeats(song):
    times, embeddings = embed(song[0], SAMPLE_RATE)
    verse, chorus, second_verse = embeddings[np.searchsorted(times, (15, 33, 47))]
    assert np.linalg.norm(verse - second_verse) < 0.5 * np.linalg.norm(verse - chorus)
    assert embed(song[0], SAMPLE_RATE, level="phrases")[1].shape == embeddings.shape == (len(times), 32)
    with pytest.raises(InputError, match="no embeddings"):
        embed(song[0], SAMPLE_RATE, algorithm="qm")


def test_levels_nest_and_labels_are_in_order_of_first_appearance(estimate):
    assert set(get_boundaries(estimate.sections)) < set(get_boundaries(estimate.phrases))
    for level in estimate.levels:
        intervals, labels = estimate.to_mir_eval(level)
        mir_eval.segment.validate_structure(intervals, labels, intervals, labels)
        assert labels == ["Z", *(format_label(number) for number in index_labels(labels[1:-1])), "Z"]


def test_gain_rate_channels_codec_and_padding_change_nothing(song, estimate, tmp_path):
    samples = song[0]
    stereo = np.stack([soxr.resample(samples, SAMPLE_RATE, 48000)] * 2)
    for variant in (1e-3 * samples, (30000 * samples).astype(np.int16), samples + 0.05):
        assert_same_sections(analyze(variant, SAMPLE_RATE), estimate)
    assert_same_sections(analyze(stereo, 48000), estimate)
    assert_same_sections(analyze(stereo.T, 48000), estimate)
    assert_same_sections(
        analyze(encode(tmp_path / "a.mp3", samples, SAMPLE_RATE, "libmp3lame", out_rate=44100)), estimate
    )
    assert_same_sections(analyze(np.pad(samples, 7 * SAMPLE_RATE), SAMPLE_RATE), estimate, shift=7)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_algorithm_is_accurate_deterministic_and_free_of_side_effects(algorithm, song):
    structure = analyze(song[0], SAMPLE_RATE, algorithm=algorithm)  # importing a library may draw random numbers
    states = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    assert_valid(structure)
    scores = score_level(song[1].sections, structure.sections)
    assert scores["tHR3F"] > 0.4
    baseline = score_level(song[1].sections, [Segment(0, song[1].duration, "A")])
    assert scores["PWF"] > baseline["PWF"] + (0.02 if algorithm == "ivector" else 0.1)
    assert scores["PWP"] > baseline["PWP"] + 0.1
    assert structure == analyze(song[0], SAMPLE_RATE, algorithm=algorithm)
    assert states == (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())
    assert not list(Path().iterdir())


def test_analyze_frees_its_memory_without_the_garbage_collector(song, estimate):
    gc.disable()
    tracemalloc.start()
    try:
        assert analyze(song[0], SAMPLE_RATE) == estimate
        retained_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert retained_bytes < 500_000


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_silence_drones_and_clips_give_valid_results(algorithm, song):
    drone = np.sin(2 * np.pi * 220 * np.arange(40 * SAMPLE_RATE) / SAMPLE_RATE)
    assert len(analyze(0 * drone, SAMPLE_RATE, algorithm=algorithm).sections) == 1
    assert len(analyze(drone, SAMPLE_RATE, algorithm=algorithm).sections) == 1
    for start, seconds in [(9, 0.1), (9, 0.3), (0.9, 0.25), (0, 1.15), (9, 1), (0, 4), (100, 14), (5, 17)]:
        clip = song[0][int(start * SAMPLE_RATE) :][: int(seconds * SAMPLE_RATE)]
        assert_valid(analyze(clip, SAMPLE_RATE, algorithm=algorithm))


def test_n_sections_and_detail_set_the_section_count(song, estimate):
    for count in (1, 2, 3, 5, 30):
        structure = analyze(song[0], SAMPLE_RATE, n_sections=count)
        assert_valid(structure)
        assert len(structure.sections) == count
    coarse, fine = (analyze(song[0], SAMPLE_RATE, detail=detail) for detail in (-1, 1))
    assert len(coarse.sections) < len(estimate.sections) < len(fine.sections)
    with pytest.raises(InputError, match="n_sections=5000 exceeds the maximum of"):
        analyze(song[0], SAMPLE_RATE, n_sections=5000)


@pytest.mark.parametrize("decoder", ["peaks", "viterbi"])
def test_decoder_setting_selects_the_papers_decoders(decoder, song):
    assert score_level(song[1].sections, analyze(song[0], SAMPLE_RATE, decoder=decoder).sections)["tHR3F"] > 0.7


@pytest.mark.parametrize(
    "settings",
    [
        {"n_sections": 0},
        {"detail": np.nan},
        {"types": 5},
        {"decoder": "x"},
        {"device": "x"},
        {"letters": 9},
        {"snap": "no"},
        {"algorithm": "x"},
    ],
)
def test_error_names_the_invalid_setting(settings, song):
    with pytest.raises(InputError, match=next(iter(settings))):
        analyze(song[0], SAMPLE_RATE, **settings)


def test_analyze_features_finds_boundaries_in_chroma(song):
    features = FEATURE_SETS["chroma-mel"].extract(Audio(song[0], SAMPLE_RATE))
    chroma = np.pad(features.arrays["chroma"], ((round(features.origin / features.frame_seconds), 9), (0, 0)))
    structure = analyze_features(nnls_chroma=chroma, duration=song[1].duration)
    assert_valid(structure)
    assert score_level(song[1].sections, structure.sections)["tHR3F"] > 0.7
    for length in (1, 2, 7):
        assert_valid(analyze_features(nnls_chroma=chroma[200 : 200 + length]))
    with pytest.raises(InputError, match="frames × 24"):
        analyze_features(nnls_chroma=chroma.T)


@pytest.mark.parametrize("gap", [2, 600])
def test_song_after_another_song_gets_the_same_result_as_by_itself(gap, song, estimate):
    earlier_song = 0.2 * compose_song(seed=3, key=53, tempo=141)[0]
    structure = analyze(np.concatenate([earlier_song, np.zeros(gap * SAMPLE_RATE, np.float32), song[0]]), SAMPLE_RATE)
    assert_valid(structure)
    start = len(earlier_song) / SAMPLE_RATE + gap
    later_sections = [section for section in structure.sections if section.start > start]
    assert [section.function for section in later_sections] == [section.function for section in estimate.sections[1:]]
    assert (
        index_labels(section.label for section in later_sections).tolist()
        == index_labels(section.label for section in estimate.sections[1:]).tolist()
    )
    np.testing.assert_allclose(get_boundaries(later_sections) - start, get_boundaries(estimate.sections[1:]), atol=0.05)
    assert set(sample_functions(structure.sections, np.arange(start - gap, start))) == {"silence"}
    assert not [beat for beat in structure.beats if start - gap < beat < start]


def test_album_keeps_its_boundaries_and_a_repeated_song_keeps_its_labels():
    songs = [compose_song(seed=seed, key=45 + 2 * seed, tempo=104 + 9 * seed) for seed in range(4)]
    order = [0, 1, 2, 3, 1, 0, 2]
    starts = np.cumsum([0, *(len(songs[index][0]) / SAMPLE_RATE for index in order)])
    structure = analyze(np.concatenate([songs[index][0] for index in order]), SAMPLE_RATE)
    assert_valid(structure)
    reference_times = np.concatenate(
        [get_boundaries(songs[index][1].sections) + start for index, start in zip(order, starts, strict=False)]
    )
    assert np.mean(np.abs(get_boundaries(structure.sections)[:, None] - reference_times).min(axis=1) < 3) > 0.9

    def get_first_chorus_label(position):
        chorus = songs[order[position]][1].sections[3]
        return next(
            section.label
            for section in structure.sections
            if section.end > starts[position] + (chorus.start + chorus.end) / 2
        )

    assert index_labels(map(get_first_chorus_label, range(7))).tolist() == order
    assert len({section.label for section in structure.sections}) > 7


def test_default_analysis_imports_neither_msaf_nor_librosa_nor_torch(song_file):
    code = (
        "import sys, msaf_camhsa; print('numpy' in sys.modules); msaf_camhsa.analyze(sys.argv[1]); print(*sys.modules)"
    )
    is_numpy_imported, *modules = run_python(code, song_file).split()
    assert is_numpy_imported == "False"
    assert not {"msaf", "librosa", "sklearn", "matplotlib", "jams", "torch"} & set(modules)
