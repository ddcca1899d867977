"""Post-processing of constructed predictions, for which the correct result is known, with the pretrained settings."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from helpers import assert_valid

from msaf_camhsa.features.frames import Frames
from msaf_camhsa.model.checkpoint import load_network_config, read_model
from msaf_camhsa.model.config import FUNCTION_CLASSES
from msaf_camhsa.model.predictions import Predictions, SongPredictions
from msaf_camhsa.postprocess.beats.beat_grid import BeatGrid
from msaf_camhsa.postprocess.config import load_postprocess_config
from msaf_camhsa.postprocess.labels import assign_classes
from msaf_camhsa.postprocess.postprocessor import Postprocessor
from msaf_camhsa.structure import get_boundaries

NETWORK = load_network_config(read_model("camhsa", "network"))
CONFIG = load_postprocess_config(read_model("camhsa", "network"))
# The section-level model with zero weights returns the structure network's own functions.
IDENTITY_WEIGHTS = {
    name: np.zeros(array.shape, np.float32) for name, array in read_model("functions", "functions").arrays.items()
} | {"prior_scale": np.float32(1)}
FUNCTION_BY_CODE = dict(zip("ivpcbno", FUNCTION_CLASSES, strict=False))
SECTION_SECONDS = 16


def build_song(parts, functions, *, vocals=None, start=1.0):
    """Return predictions for sections of 16 s, with frames of 0.5 s and subframes of 0.1 s.

    Each string has one character per section: any letter for its part, a key of `FUNCTION_BY_CODE`, and x if it is
    sung. Each section's function has probability 0.65.
    """
    times = start + np.arange(160 * len(parts)) / 10
    activation = np.exp(-((((times - start + 8) % SECTION_SECONDS - 8) / 0.3) ** 2))
    embeddings = 3 * np.eye(26)[[ord(part) - ord("a") for part in parts]].repeat(32, axis=0)
    embeddings += np.random.default_rng(0).normal(0, 0.05, embeddings.shape)
    function_indices = [FUNCTION_CLASSES.index(FUNCTION_BY_CODE[code]) for code in functions]
    return SongPredictions(
        music_intervals=np.array([[start, start + SECTION_SECONDS * len(parts)]], float),
        times=times,
        frame_seconds=0.5,
        embeddings=np.stack([embeddings] * 2),
        initial_means=np.zeros(0),
        boundary_activations=np.stack([activation] * 2),
        function_probabilities=(0.05 + 0.6 * np.eye(8))[function_indices].repeat(32, axis=0),
        vocal_probability=np.array([code == "x" for code in vocals], float).repeat(160) if vocals else None,
    )


def insert_pause(song, time, seconds):
    """Delay everything from `time` by `seconds`."""
    ((start, end),) = song.music_intervals
    intervals = np.array([[start, time], [time + seconds, end + seconds]])
    return replace(song, music_intervals=intervals, times=np.where(song.times < time, song.times, song.times + seconds))


def add_peaks(song, values_by_time):
    for time, value in values_by_time.items():
        song.boundary_activations[0, np.abs(song.times - time).argmin()] = value
    return song


def build_postprocessor(predictions, beat_grid=None, **fields):
    beat_grids = [beat_grid] * len(predictions.songs)
    return replace(Postprocessor(predictions, beat_grids, NETWORK, CONFIG, IDENTITY_WEIGHTS), **fields)


def decode_song(song, *, n_sections=None, detail=0, **fields):
    """Return the structure of a track that ends 2 s after `song`. `fields` are those of `build_postprocessor`."""
    predictions = Predictions((song,), song.music_intervals[-1, 1] + 2)
    structure = build_postprocessor(predictions, **fields).build_structure(n_sections=n_sections, detail=detail)
    assert_valid(structure)
    return structure


def join_labels(structure):
    return "".join(section.label for section in structure.sections)


def join_functions(structure):
    codes = {function: code for code, function in FUNCTION_BY_CODE.items()}
    return "".join(codes[section.function] for section in structure.sections if section.is_music)


def get_inner_boundaries(structure):
    return get_boundaries(structure.sections)[1:-1].tolist()


def test_labels_come_from_the_mixture_in_order_of_first_appearance():
    structure = decode_song(build_song("xkmkmmq", "ivcvcco"))
    assert join_labels(structure) == "ZABCBCCDZ"
    assert get_inner_boundaries(structure) == pytest.approx(1 + 16 * np.arange(8))


def test_assign_classes_takes_the_highest_mean_posterior():
    posteriors = np.repeat([[0.7, 0.3, 0.0], [0.1, 0.4, 0.5]], 32, axis=0)
    intervals = np.array([[1, 17], [17, 33], [1, 33]])
    assert assign_classes(build_song("ab", "vc"), posteriors, intervals).tolist() == [0, 2, 0]


def test_letters_splits_or_merges_the_labels_of_similar_sections():
    song = build_song("abcabc", "vpcvpc")
    mixing = np.eye(26)
    mixing[1, :2] = 0.75, 0.66
    mixing[2, :3] = 0.2, 0, 0.98
    song = replace(song, embeddings=song.embeddings @ mixing)
    assert [join_labels(decode_song(song, letters=step))[1:4] for step in (-3, 0, 2)] == ["AAA", "AAB", "ABC"]


def test_music_never_has_the_label_z():
    parts = "abcdefghijklmnopqrstuvwxyz"
    assert join_labels(decode_song(build_song(parts, "v" * 26), letters=2)) == "Z" + parts[:-1].upper() + "AAZ"


def test_first_section_is_never_a_bridge():
    functions = join_functions(decode_song(build_song("abca", "bvcb")))
    assert functions[0] != "b"
    assert functions[1:] == "vcb"


def test_confidence_is_the_calibrated_probability_and_phrases_inherit_functions():
    song = build_song("abab", "vcvc")
    raw, calibrated = (decode_song(song, config=replace(CONFIG, calibration=line)) for line in ((1, 0), (0.5, 1)))
    odds = 0.651 / (6 * 0.051)  # against the six other functions of music
    assert raw.sections[2].confidence == pytest.approx(odds / (1 + odds), abs=1e-3)
    assert calibrated.sections[2].confidence == pytest.approx(1 / (1 + np.exp(-1) / odds**0.5), abs=1e-3)
    assert [phrase.function for phrase in raw.phrases] == [section.function for section in raw.sections]


def test_leading_hiss_with_the_function_silence_joins_the_silence():
    song = build_song("abc", "ivc")
    song.function_probabilities[:32] = np.eye(8)[FUNCTION_CLASSES.index("silence")]
    assert decode_song(song).sections[1].start == pytest.approx(17)


def test_each_level_has_a_separate_threshold():
    structure = decode_song(build_song("aa", "vv"), config=replace(CONFIG, thresholds=(2, 0.3)))
    assert (len(structure.sections), len(structure.phrases)) == (3, 4)


def test_repeats_of_a_part_are_divided_alike():
    threshold = CONFIG.thresholds[0]

    def get_verse_divisions(*values):
        song = add_peaks(build_song("ababab", "vcvcvc"), dict(zip((11, 43, 75), values, strict=True)))
        return [time for time in get_inner_boundaries(decode_song(song)) if round(time) % 16 != 1]

    assert get_verse_divisions(2 * threshold, 2 * threshold, 0) == pytest.approx([11, 43, 75])
    assert get_verse_divisions(1.2 * threshold, 0.5 * threshold, 0.5 * threshold) == []


def test_change_of_class_lifts_a_weak_peak_but_not_within_one_class():
    song = build_song("abcc", "vcbb")
    song.boundary_activations[0] *= np.where(np.abs(song.times - 33) < 2, 1, 0.3)
    assert get_inner_boundaries(decode_song(song)) == pytest.approx([1, 17, 33, 65])
    without_classes = replace(CONFIG, class_change_weight=0)
    assert get_inner_boundaries(decode_song(song, config=without_classes)) == pytest.approx([1, 33, 65])


@pytest.mark.parametrize(("vocals", "expected_labels"), [("x---x", "ZABCZ"), ("-----", "ZABBBCZ")])
def test_solo_is_one_section_only_in_a_sung_song(vocals, expected_labels):
    song = build_song("abbbc", "vnnnc", vocals=vocals)
    song.boundary_activations[0] *= np.where((song.times > 25) & (song.times < 57), 0.55, 1)
    assert join_labels(decode_song(song)) == expected_labels


def test_repeats_outvote_an_uncertain_function():
    song = build_song("ababab", "vcvcvc")
    verse, chorus = FUNCTION_CLASSES.index("verse"), FUNCTION_CLASSES.index("chorus")
    song.function_probabilities[96:128, [verse, chorus]] = 0.4, 0.3
    assert join_functions(decode_song(song)) == "vcvcvc"


def test_peaks_near_a_stronger_boundary_make_no_very_short_sections():
    song = add_peaks(build_song("abc", "ivc"), {2.5: 0.9, 15.5: 0.9, 35: 0.9, 47.5: 0.9})
    assert get_inner_boundaries(decode_song(song)) == pytest.approx([1, 17, 33, 49])


def test_vocals_is_the_sung_ratio_and_vocal_intervals_end_at_breaths():
    song = build_song("abc", "ivc", vocals="-xx")
    song.vocal_probability[240:320] = 0  # half a section
    song.vocal_probability[400:404] = 0  # a breath
    structure = decode_song(song)
    assert [section.vocals for section in structure.sections] == pytest.approx([0, 0, 0.5, 1, 0], abs=0.02)
    np.testing.assert_allclose(structure.vocal_intervals, [(17, 25), (33, 41), (41.4, 49)])


def test_vocals_are_absent_without_a_vocal_probability():
    structure = decode_song(build_song("abc", "ivc"))
    assert {section.vocals for section in structure.sections} == {None}
    assert structure.vocal_intervals == ()


def test_pause_is_a_silent_section_and_ends_a_vocal_interval():
    structure = decode_song(insert_pause(build_song("aab", "vvc", vocals="xxx"), 17, 5))
    assert join_labels(structure) == "ZAZABZ"
    pause = structure.sections[2]
    assert (pause.start, pause.end, pause.function) == (17, 22, "silence")
    np.testing.assert_allclose(structure.vocal_intervals, [(1, 17), (22, 54)])


def test_n_sections_counts_only_long_silences():
    paused = insert_pause(build_song("aabb", "vvcc"), 17, 3)
    delayed = build_song("aabb", "vvcc", start=30)
    assert "Z" not in join_labels(decode_song(paused, n_sections=3))
    assert join_labels(decode_song(delayed, n_sections=3)) == "ZAB"


def test_n_sections_is_exact():
    song = build_song("aabb", "vvcc")
    for variant in (song, insert_pause(song, 17, 3), insert_pause(song, 33, 20), build_song("aabb", "vvcc", start=30)):
        assert [len(decode_song(variant, n_sections=count).sections) for count in (1, 2, 3, 4, 12)] == [1, 2, 3, 4, 12]


def test_negative_detail_merges_one_function_first_and_never_a_verse_with_a_chorus():
    song = build_song("abcdabcd", "vvccvvcc")
    song.boundary_activations[0, 300:340] *= 0.8  # the weakest boundary lies between a verse and a chorus
    for detail in (-1, -3):
        structure = decode_song(song, detail=detail)
        assert join_functions(structure) == "vcvc"
        assert get_inner_boundaries(structure) == pytest.approx([1, 33, 65, 97, 129])


def test_coarser_results_nest_in_finer_ones():
    song = add_peaks(build_song("abcbcdce", "ivcvcbco"), {9: 0.02, 60: 0.03})
    levels = [get_boundaries(decode_song(song, n_sections=count).sections).tolist() for count in range(1, 11)]
    assert all(set(coarse) < set(fine) for coarse, fine in itertools.pairwise(levels))


def test_boundaries_snap_to_downbeats_unless_snap_is_false():
    beats = np.arange(1.1, 49, 0.5)
    beat_grid = BeatGrid(beats, np.arange(len(beats)) % 4 + 1)
    song = build_song("abc", "ivc")
    snapped = decode_song(song, beat_grid=beat_grid)
    assert get_inner_boundaries(snapped)[:3] == pytest.approx([1.1, 17.1, 33.1])
    assert get_inner_boundaries(decode_song(song, beat_grid=beat_grid, snap=False))[:3] == pytest.approx([1, 17, 33])
    assert (snapped.tempo, snapped.beats_per_bar, snapped.downbeats) == (120, 4, tuple(beats[::4]))


def test_songs_share_a_label_only_for_the_same_content():
    first, second = np.random.default_rng(0).normal(size=(2, 64, 20))
    times = np.arange(192) / 2 + 1.25 + 8 * (np.arange(192) // 64)
    songs = tuple(build_song("ab", "vc", start=1 + 40 * index) for index in range(3))

    def build_album(third):
        content = Frames(np.vstack([first, second, third]), times, 115.0)
        return build_postprocessor(Predictions(songs, 115.0, content=content))

    album = build_album(first)
    assert join_labels(album.build_structure()) == "ZABZCDZABZ"
    boundaries = np.array([0, 17, 33, 41, 57, 73, 81, 97, 115])
    assert album.label_segments(0, boundaries).tolist() == [0, 1, 2, 3, 4, 2, 0, 1]
    # Two classes of a song stay distinct even if both match one earlier section.
    assert join_labels(build_album(np.vstack([first[:32]] * 2)).build_structure())[-3:-1] in ("AE", "EA")
