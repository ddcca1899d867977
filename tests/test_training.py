"""Targets, augmentation, the training loop and the example cache."""

import importlib.util
import itertools
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import run_python

from msaf_camhsa import InputError
from msaf_camhsa.annotations.corpus import read_tracks
from msaf_camhsa.annotations.references import read_reference
from msaf_camhsa.audio.source import Audio
from msaf_camhsa.evaluation.scores import score_beats
from msaf_camhsa.experiments.paper_splits import build_internet_archive_filter, is_on_first_album
from msaf_camhsa.experiments.rendered import write_rendering
from msaf_camhsa.features.extraction import FEATURE_SETS, FINE_SECONDS
from msaf_camhsa.model.checkpoint import get_pretrained_path, read_model
from msaf_camhsa.structure import Segment, Structure
from msaf_camhsa.training import loop, mixing, runs
from msaf_camhsa.training.augmentation import augment_example
from msaf_camhsa.training.batches import BatchSampler, iterate_steps
from msaf_camhsa.training.examples import Example, add_vocal_activity
from msaf_camhsa.training.mixing import BEAT_COLUMN, DOWNBEAT_COLUMN, VOCAL_COLUMN, mix_excerpt
from msaf_camhsa.training.presets import PRESETS
from msaf_camhsa.training.self_training import generate_pseudo_labels
from msaf_camhsa.training.sources import ExampleLoader, split_held_out
from msaf_camhsa.training.synthesis.demo import SAMPLE_RATE
from msaf_camhsa.training.synthesis.rendering import render_track
from msaf_camhsa.training.synthesis.sounds import Sounds
from msaf_camhsa.training.targets import build_targets
from msaf_camhsa.training.validation import pair_with_pretrained

SHORT_PRESET = replace(PRESETS["default"], steps=6, tracks_per_step=1)
EMPTY_REFERENCE = Structure(0, (), ())
NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
NEEDS_SYNTHESISER = pytest.mark.skipif(
    not (Sounds().held_out_font.exists() and importlib.util.find_spec("tinysoundfont")),
    reason="needs tinysoundfont and the TimGM6mb soundfont",
)


@pytest.fixture(scope="module")
def loader(tmp_path_factory):
    return ExampleLoader(tmp_path_factory.mktemp("examples"), "chroma-mel")


@pytest.fixture(scope="module")
def examples(loader, pristine_dataset):
    return loader.load_dataset(pristine_dataset)


@pytest.fixture(scope="module")
def detector_example(song):
    samples, reference = song
    features = FEATURE_SETS["chroma-mel"].extract(Audio(samples, SAMPLE_RATE))
    return Example("demo", "dataset", add_vocal_activity(features, np.array([[9.0, 105.0]])), reference)


def replace_arrays(example, **arrays):
    return replace(example, features=replace(example.features, arrays=example.features.arrays | arrays))


def collect_losses(preset, examples, output, device="cpu"):
    losses = []
    runs.train(preset, examples, [], output, device=device, report=lambda _, loss, __: losses.append(loss))
    return losses


def test_build_targets_matches_worked_example():
    sections = (Segment(0, 2.1, "A", "verse"), Segment(2.1, 4, "B"), Segment(4, 6, "A'", "chorus"))
    phrases = (Segment(0, 3, ""), Segment(3, 6, "x"))
    targets = build_targets(Structure(6, sections, phrases), np.arange(0, 6, 0.5), subframes=2, boundary_std=0)
    assert np.flatnonzero(targets["boundaries"][0]).tolist() == [4, 8]
    assert targets["classes"].tolist() == [[0, 0, 1, 1, 0, 0], [-1, -1, -1, 1, 1, 1]]
    assert targets["functions"].tolist() == [1, 1, -1, -1, 3, 3]
    assert targets["sections"].tolist() == [0, 0, 1, 1, 2, 2]
    np.testing.assert_allclose(targets["elapsed"], [0.5, 1.5, 0.4, 1.4, 0.5, 1.5])


@pytest.mark.parametrize("seed", range(8))
def test_augment_example_keeps_features_aligned_with_their_times(seed, examples):
    features = examples[0].features
    frame_times = (features.origin + np.arange(features.n_frames) * features.frame_seconds).astype(np.float32)
    example = replace_arrays(examples[0], times=frame_times[:, None])
    arrays, times = augment_example(example, examples[1], 320, np.random.default_rng(seed))
    assert all(len(array) == len(times) <= 320 and np.isfinite(array).all() for array in arrays.values())
    np.testing.assert_allclose(arrays.get("times", times).ravel(), times, atol=1e-3)


@pytest.mark.parametrize("frame_seconds", [0.093, 0.5])
def test_augment_example_changes_tempo_moderately_at_any_frame_rate(frame_seconds, examples):
    arrays = {"chroma": np.ones((round(120 / frame_seconds), 12))}
    example = replace(examples[0], features=replace(examples[0].features, arrays=arrays, frame_seconds=frame_seconds))
    rng = np.random.default_rng(0)
    speeds = [np.median(np.diff(augment_example(example, example, 9999, rng)[1])) / frame_seconds for _ in range(60)]
    assert 0.75 < min(speeds) < max(speeds) < 1.5
    assert np.isclose(speeds, 1, atol=0.1).mean() > 0.2


def test_augment_example_sometimes_drops_loops_or_isolates_chroma(examples):
    rng = np.random.default_rng(0)
    ramp = np.linspace(0, 4, examples[0].features.n_frames)[:, None].repeat(24, axis=1)
    example = replace_arrays(examples[0], chroma=ramp)
    excerpts = [augment_example(example, examples[1], 999, rng)[0] for _ in range(100)]
    chromas = [arrays["chroma"] for arrays in excerpts if "chroma" in arrays]
    ramp_correlations = [np.corrcoef(chroma.sum(1), np.arange(len(chroma)))[0, 1] for chroma in chromas]
    assert 85 < len(chromas) < 100
    assert 2 <= sum(correlation < 0.8 for correlation in ramp_correlations) < 20
    assert 2 <= sum(list(arrays) == ["chroma"] for arrays in excerpts) < 20


def test_fit_network_redraws_excerpts_that_lack_its_only_input(examples, tmp_path):
    network = replace(SHORT_PRESET.network, input_names=("mel",), views=(), layers=1)
    preset = replace(SHORT_PRESET, network=network, steps=30, max_excerpt_frames=70)
    losses = []
    loop.fit_network(preset, examples, tmp_path / "state", after_step=lambda _, loss: losses.append(loss))
    assert np.isfinite(losses).sum() == 30


def test_fit_network_returns_the_moving_average_of_the_weights(examples, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_EMA_WINDOW_RATIO", 1)  # makes it the plain mean over all steps
    snapshots = []

    def record_weights(trainer, _loss):
        snapshots.append(torch.nn.utils.parameters_to_vector(trainer.network.parameters()).detach())

    preset = replace(SHORT_PRESET, steps=4, max_excerpt_frames=70, learning_rate=0.1)
    module = loop.fit_network(preset, examples, tmp_path / "state", after_step=record_weights)
    actual = torch.nn.utils.parameters_to_vector(module.parameters())
    torch.testing.assert_close(actual, torch.stack(snapshots).mean(0))
    assert (actual - snapshots[-1]).abs().max() > 1e-3


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def test_training_lowers_the_structure_loss(device, examples, tmp_path):
    losses = collect_losses(replace(SHORT_PRESET, steps=40), examples, tmp_path / "model", device)
    assert np.mean(losses[-8:]) < 0.8 * np.mean(losses[:8])


def test_training_lowers_the_detector_loss(detector_example, tmp_path):
    preset = replace(PRESETS["detector"], steps=40, tracks_per_step=2, max_excerpt_frames=64)
    losses = collect_losses(preset, [detector_example], tmp_path / "model")
    assert np.mean(losses[-8:]) < 0.8 * np.mean(losses[:4])


def test_interrupted_run_resumes_to_the_same_weights(examples, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_SAVE_INTERVAL_STEPS", 2)
    runs.train(SHORT_PRESET, examples, [], tmp_path / "uninterrupted", device="cpu")

    def interrupt_at_step_3(step, *_):
        if step == 3:
            raise KeyboardInterrupt

    output = tmp_path / "resumed"
    with pytest.raises(KeyboardInterrupt):
        runs.train(SHORT_PRESET, examples, [], output, device="cpu", report=interrupt_at_step_3)
    with pytest.raises(InputError, match="other data or settings"):
        runs.train(SHORT_PRESET, examples[:1], [], output, device="cpu")
    steps = []
    runs.train(SHORT_PRESET, examples, [], output, device="cpu", report=lambda step, *_: steps.append(step))
    assert steps == [3, 4, 5, 6]
    assert read_model(output, "network") == read_model(tmp_path / "uninterrupted", "network")


def test_run_key_depends_on_audio_contents_and_not_on_the_directory(loader, examples, dataset):
    assert loop.build_run_key(SHORT_PRESET, loader.load_dataset(dataset)) == loop.build_run_key(SHORT_PRESET, examples)
    edited_path = dataset / "audio" / "b.wav"
    contents = bytearray(edited_path.read_bytes())
    contents[len(contents) // 2] ^= 1
    edited_path.write_bytes(contents)
    assert loop.build_run_key(SHORT_PRESET, loader.load_dataset(dataset)) != loop.build_run_key(SHORT_PRESET, examples)


def test_held_out_examples_are_scored_and_do_not_affect_the_weights(examples, tmp_path):
    start = read_model(get_pretrained_path("camhsa"), "network")
    preset = replace(SHORT_PRESET, learning_rate=3)
    validated = runs.train(preset, examples[:1], examples[1:], tmp_path / "validated", start=start, device="cpu")
    unvalidated = runs.train(preset, examples[:1], [], tmp_path / "unvalidated", start=start, device="cpu")
    assert read_model(tmp_path / "validated", "network") == read_model(tmp_path / "unvalidated", "network")
    assert validated.before["HR3F"] > validated.after["HR3F"]
    assert validated.is_worse
    assert not unvalidated.is_worse


@pytest.mark.parametrize(("n_songs", "n_tuning_songs"), [(5, 0), (20, 10)])
def test_train_scores_only_songs_that_chose_no_setting(n_songs, n_tuning_songs, examples, tmp_path, monkeypatch):
    tuned_names = []
    scored_names = []

    def record_tuning(_checkpoint, tuning_examples, output, _device):
        tuned_names.extend(example.name for example in tuning_examples)
        shutil.copy(get_pretrained_path("camhsa"), output)

    def record_validation(_checkpoint, held_out, _device):
        scored_names.append([example.name for example in held_out])
        return {}

    monkeypatch.setattr(runs, "tune_model", record_tuning)
    monkeypatch.setattr(runs, "validate_model", record_validation)
    takes = [replace(examples[0], name=f"{song}__take{take}") for song in range(n_songs) for take in range(2)]
    preset = replace(SHORT_PRESET, steps=1, max_excerpt_frames=70)
    outcome = runs.train(preset, examples, takes, tmp_path / "model", start=read_model("camhsa", "network"))
    names_before, names_after = scored_names
    tuned_songs, scored_songs = ({name.split("__")[0] for name in names} for names in (tuned_names, names_after))
    assert names_before == names_after
    assert tuned_songs.isdisjoint(scored_songs)
    assert (len(tuned_songs), outcome.n_scored) == (n_tuning_songs, 2 * (n_songs - n_tuning_songs))


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize("name", ["default", "detector"])
def test_worker_processes_give_the_same_batches_as_the_main_process(name, detector_example):
    preset = replace(PRESETS[name], tracks_per_step=2, max_excerpt_frames=70)
    example = detector_example
    if name == "default":
        arrays = {key: array for key, array in example.features.arrays.items() if key != "spectrogram"}
        example = replace(example, features=replace(example.features, arrays=arrays))
    sampler = BatchSampler(preset, [example], fills_absent_inputs=False)
    actual_steps, expected_steps = (
        list(iterate_steps(sampler, preset.network, 7, range(2, 5), n_workers=count)) for count in (2, 0)
    )
    assert len(actual_steps) == 3
    for actual, expected in zip(itertools.chain(*actual_steps), itertools.chain(*expected_steps), strict=True):
        assert actual.keys() == expected.keys()
        for key, array in actual.items():  # workers send the largest inputs in half precision
            np.testing.assert_array_equal(array, expected[key].astype(array.dtype))


@pytest.mark.parametrize(("n_songs", "n_held_out"), [(1, 0), (2, 1), (5, 1), (40, 6)])
def test_split_held_out_keeps_the_takes_of_a_song_together(n_songs, n_held_out, examples):
    takes = [replace(examples[0], name=f"{song}__take{take}") for song in range(n_songs) for take in range(2)]
    training, held_out = ({example.name.split("__")[0] for example in split} for split in split_held_out(takes))
    assert len(training) == n_songs - n_held_out
    assert len(held_out) == n_held_out
    assert training.isdisjoint(held_out)


@pytest.mark.parametrize("seed", range(6))
def test_mix_excerpt_aligns_targets_with_beats_and_vocals(seed, detector_example, monkeypatch):
    monkeypatch.setattr(mixing, "_VENUE_PROBABILITY", 0)  # reverberation blurs the clicks
    rng = np.random.default_rng(seed)
    # The clicks' width in frames depends on the grid's phase, so the origin is a whole number of spectrogram frames.
    origin = detector_example.features.origin // FINE_SECONDS * FINE_SECONDS
    features = replace(detector_example.features, origin=origin)
    detector_example = replace(detector_example, features=features)
    times = features.origin + np.arange(4 * features.n_frames) * features.frame_seconds / 4
    is_beat = np.abs(times[:, None] - detector_example.reference.beats).min(axis=1) < 0.03
    spectrogram = np.where(is_beat, -1.0, -4.0).repeat(80).reshape(-1, 320)
    clicks = replace_arrays(detector_example, spectrogram=spectrogram, voice=np.zeros((features.n_frames, 1)))

    arrays, targets, weights = mix_excerpt(clicks, {}, 128, rng)
    is_labelled = weights[:, BEAT_COLUMN] > 0
    level = arrays["spectrogram"].reshape(-1, 80).mean(axis=1)
    assert np.corrcoef(level[is_labelled], targets[is_labelled, BEAT_COLUMN])[0, 1] > 0.8
    assert (targets[is_labelled, DOWNBEAT_COLUMN] <= targets[is_labelled, BEAT_COLUMN] + 1e-3).all()

    def has_vocal_targets(overlays):
        return any(mix_excerpt(clicks, overlays, 128, rng).targets[:, VOCAL_COLUMN].any() for _ in range(12))

    assert has_vocal_targets({"real_vocals": [detector_example]})
    assert not has_vocal_targets({"solo_instruments": [clicks]})
    unlabelled = replace(detector_example, reference=EMPTY_REFERENCE)
    assert not mix_excerpt(unlabelled, {}, 128, rng).weights[:, [BEAT_COLUMN, DOWNBEAT_COLUMN]].any()


def test_generate_pseudo_labels_labels_only_real_recordings(detector_example):
    teacher = pair_with_pretrained(read_model("detector", "detector"), None)
    unlabelled = replace(detector_example, reference=EMPTY_REFERENCE)
    assert generate_pseudo_labels(unlabelled, teacher) is unlabelled
    labelled = generate_pseudo_labels(replace(unlabelled, collection="game_recordings"), teacher)
    assert score_beats(detector_example.reference, labelled.reference)["beat F"] > 0.95


def test_training_loop_imports_no_audio_library():
    modules = run_python("import sys, msaf_camhsa.training.runs; print(*sys.modules)").split()
    assert not {"av", "soxr", "librosa", "msaf", "rich", "sklearn", "onnxruntime"} & set(modules)


@NEEDS_SYNTHESISER
@pytest.mark.parametrize("collection", ["beatles_midi", "billboard_leadsheets"])
def test_render_track_is_deterministic_per_take_and_matches_its_reference(collection, shared):
    font = Sounds().held_out_font
    sounds = Sounds((font,), font)
    track = read_tracks(shared / "corpus", collection, "train")[0]
    samples, reference, _ = render_track(track, 0, sounds, 11025)
    other_take = render_track(track, 1, sounds, 11025).samples
    np.testing.assert_allclose(render_track(track, 0, sounds, 11025).samples, samples, atol=1e-4)
    assert abs(np.corrcoef(samples[:900000], other_take[:900000])[0, 1]) < 0.5
    assert reference.sections[-1].end == pytest.approx(len(samples) / 11025, abs=0.01)


@NEEDS_SYNTHESISER
def test_write_rendering_stores_both_levels(shared, tmp_path):
    track = read_tracks(shared / "corpus", "billboard_leadsheets", "valid")[0]
    write_rendering(track, tmp_path, Sounds(), has_phrases=True)
    actual = read_reference(tmp_path / "references" / f"{track.id}.jams")
    expected = track.read_reference()
    assert len(actual.sections) == len(expected.sections)
    assert len(actual.phrases) == len(expected.phrases)
    assert all(phrase.label for phrase in actual.phrases)


def test_paper_splits_have_the_published_sizes(shared):
    beatles = [path.stem for path in (shared / "references/BeatlesTUT").iterdir()]
    assert len(beatles) == 174
    assert sum(map(is_on_first_album, beatles)) == 14
    is_test = build_internet_archive_filter(shared / "references/SALAMI/sources.csv")
    assert sum(is_test(f"SALAMI_{number}") for number in range(2000)) == 476
