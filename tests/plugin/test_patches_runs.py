"""Patches to how built-in algorithms run, and to the arguments and outputs of `msaf.process`."""

import json
import shutil

import av
import jams
import matplotlib.pyplot as plt
import msaf
import numpy as np
import pytest
import soundfile
from helpers import assert_same, run_python
from plugin_helpers import SAMPLE_RATE, get_duration, process, requires_v0_3_or_later, select_features, write_noise


def test_builtin_results_equal_those_without_plugin(track, pristine_dataset, tmp_path):
    code = """
import json, sys, librosa.segment, scipy.signal
# MSAF 0.1.80 cannot run without these three substitutions.
scipy.inf, scipy.signal.gaussian = float("inf"), scipy.signal.windows.gaussian
recurrence = librosa.segment.recurrence_matrix
librosa.segment.recurrence_matrix = lambda *a, **o: recurrence(*a, **o | ({"k": int(o["k"])} if "k" in o else {}))
import msaf
if hasattr(msaf.config, "cache_dir"):
    msaf.config.cache_dir = "cache"
results = [msaf.process(sys.argv[1], feature="pcp", boundaries_id=b, labels_id=l) for b, l in json.loads(sys.argv[2])]
print(json.dumps([[list(map(float, part)) for part in result] for result in results]))
"""
    runs = [("sf", "fmc2d"), ("foote", None), ("olda", "scluster"), ("scluster", "scluster"), ("gt", "fmc2d")]
    path = shutil.copytree(pristine_dataset, tmp_path / "unpatched") / "audio/a.wav"
    expected_results = json.loads(run_python(code, path, json.dumps(runs), MSAF_CAMHSA_DISABLE="1"))
    for algorithm_ids, expected in zip(runs, expected_results, strict=True):
        assert_same(process(track, *algorithm_ids), expected)


@pytest.mark.patch("get_gaussian_window")
def test_foote_runs_on_current_scipy(track):
    assert len(process(track, "foote", config={"M_gaussian": 16})[0]) > 4


@pytest.mark.patch("transpose_embedding_norms")
def test_vmo_returns_hierarchy(track):
    assert len(process(track, "vmo", hier=True)[0]) > 1


@pytest.mark.patch("decode_with_ffmpeg")
def test_builtin_features_and_sonification_cover_whole_file(tmp_path):
    path = tmp_path / "noise.mka"  # libsndfile cannot read Matroska
    with av.open(path, "w") as container:
        stream = container.add_stream("pcm_s16le", SAMPLE_RATE, layout="mono")
        samples = np.random.default_rng(0).integers(-9000, 9000, (1, 2 * SAMPLE_RATE), np.int16)
        frame = av.AudioFrame.from_ndarray(samples, "s16", "mono")
        frame.sample_rate = SAMPLE_RATE
        container.mux([*stream.encode(frame), *stream.encode(None)])
    times, _ = process(path, feature="mfcc", sonify_bounds=True, out_bounds="clicks.wav")
    assert times[-1] == 2 <= get_duration("clicks.wav")


def test_builtin_features_cover_mp3_that_libsndfile_truncates(shared, monkeypatch):
    monkeypatch.setattr(msaf.features.MFCC, "compute_features", lambda features: pytest.exit(str(features.dur)))
    with pytest.raises(pytest.exit.Exception, match=r"^100\.(8[5-9]|9[0-4])"):
        select_features("mfcc", shutil.copy(shared / "corpus/recordings/audio/02Marche.mp3", ".")).features  # noqa: B018


@pytest.mark.patch("process_with_complete_config")
def test_estimation_records_the_computed_feature(track):
    config = msaf.io.get_configuration("mfcc", False, False, "foote", None)
    assert_same(msaf.process(track, boundaries_id="foote", config=config), process(track, "foote", feature="mfcc"))
    annotations = jams.load(msaf.io.FileStruct(track).est_file).annotations
    assert [annotation.sandbox.feature for annotation in annotations] == ["mfcc"]
    assert "features" not in config


@requires_v0_3_or_later
def test_complete_config_keeps_cbm_on_beats(track):
    config = msaf.io.get_configuration("pcp", False, False, "cbm", None, barwise=False)
    assert_same(msaf.process(track, boundaries_id="cbm", config=config), process(track, "cbm", barwise=False))


@pytest.mark.patch("skip_global_seed")
def test_process_preserves_callers_numpy_generator(track):
    np.random.seed(5)
    process(track, "scluster")
    assert np.random.random() == np.random.RandomState(5).random()


def test_each_track_of_collection_is_seeded_like_single_file(dataset, monkeypatch):
    draws = []
    segmenter_class = msaf.algorithms.sf.Segmenter
    process_flat = segmenter_class.processFlat
    monkeypatch.setattr(
        segmenter_class, "processFlat", lambda self: draws.append(np.random.random()) or process_flat(self)
    )
    process(dataset, feature="qm_mfcc", framesync=True, n_jobs=1)
    assert draws == [np.random.RandomState(123).random()] * 2


@pytest.mark.parametrize("hier", [False, True])
def test_short_silent_and_steady_audio_give_requested_shape(hier, song, tmp_path, features_directory):
    drone = 0.3 * np.sin(2 * np.pi * 220 * np.arange(8 * SAMPLE_RATE) / SAMPLE_RATE)
    signals = {"blip": song[0][-90000:][:2205], "clip": song[0][200000:400000], "silence": 0 * drone, "drone": drone}
    algorithms = ["olda", "scluster", "vmo", "camhsa"] if hier else ["sf", "foote", "olda", "scluster", "cnmf", "vmo"]
    for name, samples in signals.items():
        soundfile.write(path := tmp_path / f"{name}.wav", samples, SAMPLE_RATE)
        for algorithm in algorithms:
            times, labels = process(path, algorithm, "fmc2d", hier=hier)
            assert isinstance(times, list) == hier
            for level_times, level_labels in zip(times, labels, strict=True) if hier else [(times, labels)]:
                assert (level_times[0], len(level_labels)) == (0, len(level_times) - 1)
                assert level_times[-1] == pytest.approx(len(samples) / SAMPLE_RATE, abs=1e-3)


@pytest.mark.parametrize("algorithm", ["scluster", "cnmf"])
def test_many_silent_frames_are_one_segment(algorithm, tmp_path):
    soundfile.write(path := tmp_path / "silence.wav", np.zeros(3 * SAMPLE_RATE), SAMPLE_RATE)
    assert list(process(path, algorithm, framesync=True)[0]) == [0, 3]


@pytest.mark.patch("plot_any_result", "sonify_sections")
def test_process_plots_and_sonifies_flat_and_hierarchical_results(track, monkeypatch):
    monkeypatch.setattr(plt, "show", lambda: None)
    samples, _ = soundfile.read(track)
    for algorithm, hier in [("camhsa", False), ("camhsa", True), ("sf", False), ("vmo", True)]:
        plt.close("all")
        process(track, algorithm, hier=hier, plot=True, sonify_bounds=True, out_bounds="clicks.wav")
        assert ("Sections" in [axes.get_ylabel() for axes in plt.gcf().axes]) == (algorithm != "sf")
        output = soundfile.read("clicks.wav")[0][: len(samples)]
        is_audible = np.abs(samples) > 0.01
        gain = np.median(output[is_audible] / samples[is_audible])  # from 0.1.81, MSAF normalises the output
        clicks = np.abs(output / gain - samples)
        assert clicks[SAMPLE_RATE:-SAMPLE_RATE].max() > 0.5
        assert np.median(clicks) < 1e-3
    plt.close("all")


@pytest.mark.patch("encode_by_suffix")
def test_out_bounds_has_the_format_of_its_suffix(tmp_path):
    path = write_noise(tmp_path / "noise.wav", 1)
    for name, expected_format in {"o.wav": "WAV", "o.FLAC": "FLAC", "o.mp3": "MP3", "o.ogg": "OGG"}.items():
        process(path, "qm", sonify_bounds=True, out_bounds=name)
        assert soundfile.info(name).format == expected_format
        assert get_duration(name) == pytest.approx(1.1, abs=0.06)
    assert np.corrcoef(soundfile.read("o.wav")[0], soundfile.read("o.FLAC")[0])[0, 1] > 0.999


def test_process_refuses_unusable_out_bounds(tmp_path):
    path = write_noise(tmp_path / "noise.wav", 1)
    for out_bounds, message in [(path, "never overwritten"), ("o.txt", "suffix")]:
        with pytest.raises(ValueError, match=message):
            process(path, "qm", sonify_bounds=True, out_bounds=out_bounds)
