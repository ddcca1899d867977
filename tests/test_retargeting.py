"""`write_retargeted` and `--retarget`."""

import io
import itertools
import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
from command import run
from editing_songs import BAR_SAMPLES, BAR_SECONDS, DECAY_SECONDS, MUSIC_START, SAMPLE_RATE, build_song, get_root

from msaf_camhsa import InputError, Segment, Structure, analyze, save, write_retargeted
from msaf_camhsa.editing.jumps import Jumps
from msaf_camhsa.editing.path_search import PathConstraints, search_path
from msaf_camhsa.export.splicing import mix_crossfade


def get_splices(intervals):
    return [(previous[1], following[0]) for previous, following in itertools.pairwise(intervals)]


def concatenate_intervals(samples, intervals):
    return np.concatenate([samples[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)] for start, end in intervals])


@pytest.mark.parametrize("seconds", [25.3, 41, 57.125, 74, 112.7, 250])
def test_write_retargeted_joins_matching_bars_at_the_exact_length(seconds):
    samples, contents, structure = build_song()
    intervals = write_retargeted(structure, contents, "edit.wav", seconds=seconds)
    edit, _ = soundfile.read("edit.wav")
    assert edit.shape == (round(seconds * SAMPLE_RATE), 2)
    assert intervals[0][0] < MUSIC_START + BAR_SECONDS
    assert intervals[-1][1] >= structure.duration - MUSIC_START - DECAY_SECONDS - 0.1
    for exit_time, entry_time in get_splices(intervals):
        bar_count = (entry_time - exit_time) / BAR_SECONDS
        assert bar_count == pytest.approx(round(bar_count), abs=0.003)
    is_unfaded = np.ones(len(edit), bool)
    is_unfaded[: SAMPLE_RATE // 3] = is_unfaded[-2 * SAMPLE_RATE :] = False
    for splice_time in np.cumsum(np.diff(intervals))[:-1]:
        is_unfaded[round((splice_time - 0.016) * SAMPLE_RATE) : round((splice_time + 0.016) * SAMPLE_RATE)] = False
    np.testing.assert_allclose(edit[is_unfaded], concatenate_intervals(samples, intervals)[is_unfaded], atol=1e-4)
    assert np.abs(edit[[0, -1]]).max() < 1e-3


@pytest.mark.parametrize("seconds", [49, 65, 97])
def test_write_retargeted_takes_one_jump_between_equal_chords_where_one_suffices(seconds):
    _, contents, structure = build_song()
    ((exit_time, entry_time),) = get_splices(write_retargeted(structure, contents, "edit.wav", seconds=seconds))
    assert any(get_root(exit_time + offset) == get_root(entry_time + offset) for offset in (-0.1, 0.1))
    assert round((entry_time - exit_time) * SAMPLE_RATE) % BAR_SAMPLES == 0  # although the beats are not exact


def test_write_retargeted_skips_whole_bars_of_a_song_tracked_at_double_tempo():
    _, contents, structure = build_song()
    beats = tuple(
        np.interp(np.arange(0, len(structure.beats) - 1, 0.5), *zip(*enumerate(structure.beats), strict=True))
    )
    doubled = replace(structure, beats=beats, downbeats=beats[::4], tempo=240)
    for exit_time, entry_time in get_splices(write_retargeted(doubled, contents, "edit.wav", seconds=64.3)):
        assert round((entry_time - exit_time) * SAMPLE_RATE) % BAR_SAMPLES == 0


def test_write_retargeted_keeps_a_chorus_that_one_jump_would_skip():
    _, contents, structure = build_song(("intro", "verse", "verse", "chorus", "verse", "verse", "outro"))
    intervals = write_retargeted(structure, contents, "edit.wav", seconds=41)
    assert any(start <= 24.6 and end >= 32.4 for start, end in intervals)


def test_write_retargeted_splices_only_in_breaths():
    _, contents, structure = build_song()
    breaths = [13.5, 37.5, 45.5]
    edges = [2.0, *(time + offset for time in breaths for offset in (-0.3, 0.3)), 70.0]
    sections = tuple(replace(section, label=str(index)) for index, section in enumerate(structure.sections))
    sung = replace(structure, sections=sections, vocal_intervals=tuple(zip(edges[::2], edges[1::2], strict=True)))
    splices = get_splices(write_retargeted(sung, contents, "edit.wav", seconds=97))
    assert splices == [pytest.approx((37.5, 13.5), abs=0.05)]


def test_write_retargeted_cuts_a_sung_line_only_between_the_same_words_of_two_choruses():
    _, contents, structure = build_song()
    sung = replace(structure, vocal_intervals=((0.0, structure.duration),))
    ((exit_time, entry_time),) = get_splices(write_retargeted(sung, contents, "edit.wav", seconds=97))
    assert 24.4 < entry_time < 32.5
    assert exit_time - entry_time == pytest.approx(24, abs=0.01)


@pytest.mark.parametrize(("seconds", "reason"), [(3, "too short"), (61, "outside the sung lines")])
def test_write_retargeted_error_gives_a_length_that_works(seconds, reason):
    _, contents, structure = build_song()
    sung = replace(structure, vocal_intervals=((0.0, structure.duration),))
    with pytest.raises(InputError, match=reason) as error:
        write_retargeted(sung, contents, "edit.wav", seconds=seconds)
    assert not Path("edit.wav").exists()
    nearest_length = float(re.search(r"works is ([\d.]+) s", str(error.value))[1])
    assert abs(nearest_length - seconds) < structure.duration - 1 - seconds
    write_retargeted(sung, contents, "edit.wav", seconds=nearest_length)
    assert soundfile.info("edit.wav").duration == pytest.approx(nearest_length)


def test_write_retargeted_starts_and_ends_at_the_music():
    _, contents, structure = build_song()
    sections = [
        replace(section, function="non-music") if section.function in ("intro", "outro") else section
        for section in structure.sections
    ]
    intervals = write_retargeted(replace(structure, sections=tuple(sections)), contents, "edit.flac", seconds=32)
    assert intervals[0][0] == pytest.approx(8.5, abs=0.1)
    assert intervals[-1][1] == pytest.approx(64.5, abs=0.1)
    edit, _ = soundfile.read("edit.flac")
    assert np.abs(edit[-SAMPLE_RATE // 10 :]).max() < 0.02  # the music fades out, since it has no decay


def test_write_retargeted_estimates_the_beats_of_a_label_file(song, song_file):
    _, reference = song
    labels = Structure(reference.duration, reference.sections, ())
    intervals = write_retargeted(labels, io.BytesIO(song_file.read_bytes()), "edit.mp3", seconds=60)
    assert soundfile.info("edit.mp3").duration == pytest.approx(60, abs=0.05)
    bar_counts = np.diff(get_splices(intervals)) / 2
    np.testing.assert_allclose(bar_counts, bar_counts.round(), atol=0.01)


@pytest.mark.parametrize("seconds", [0, -1, math.nan, math.inf])
def test_write_retargeted_rejects_invalid_length(seconds):
    _, contents, structure = build_song()
    with pytest.raises(InputError, match="seconds must be above 0"):
        write_retargeted(structure, contents, "edit.wav", seconds=seconds)


def test_write_retargeted_rejects_unusable_audio():
    samples, contents, structure = build_song()
    soundfile.write("short.wav", samples[: 20 * SAMPLE_RATE], SAMPLE_RATE)
    with pytest.raises(InputError, match=r"short\.wav: .* not of the same track"):
        write_retargeted(structure, "short.wav", "edit.wav", seconds=10)
    with pytest.raises(InputError, match="never overwritten"):
        write_retargeted(structure, "short.wav", "short.wav", seconds=10)
    silence = replace(structure, sections=(Segment(0.0, structure.duration, "Z", "silence", vocals=0.0),))
    with pytest.raises(InputError, match="holds no music"):
        write_retargeted(silence, contents, "edit.wav", seconds=10)
    with pytest.raises(InputError, match=r"no steady beat; the nearest length that works is 73\.\d+ s"):
        write_retargeted(replace(structure, beats=(1.0,), downbeats=(1.0,)), contents, "edit.wav", seconds=10)


@pytest.mark.parametrize("seed", range(5))
def test_search_path_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    jumps = Jumps(*rng.uniform(0, 100, (2, 12)), rng.uniform(0.5, 1.0, 12))
    target = rng.uniform(40, 200)
    constraints = PathConstraints(0, 100, target, target + 4, target + 4, 3, np.array([[0.0, 100.0]]), 1)

    def compute_cost(path):
        runs = np.append(jumps.exits[path], 100) - np.append(0, jumps.entries[path])
        return jumps.costs[path].sum() if runs.min() >= 3 and target <= runs.sum() <= target + 4 else math.inf

    paths = (list(path) for count in range(4) for path in itertools.product(range(12), repeat=count))
    expected_cost = min(map(compute_cost, paths))
    path = search_path(jumps, constraints)
    assert (math.inf if path is None else compute_cost(path)) <= expected_cost + 1e-9


@pytest.mark.parametrize("correlation", [0, 0.5, 1])
def test_mix_crossfade_keeps_the_power_constant(correlation):
    outgoing, noise = np.random.default_rng(0).normal(size=(2, 30000, 2))
    mix = mix_crossfade(outgoing, correlation * outgoing + math.sqrt(1 - correlation**2) * noise)
    np.testing.assert_allclose(mix.reshape(5, -1).std(axis=1), 1, atol=0.03)


def test_convert_writes_the_edit_and_its_intervals_together():
    samples, contents, structure = build_song()
    Path("song.wav").write_bytes(contents)
    save(structure, "corrected.json")
    command = "convert corrected.json --audio song.wav --retarget".split()
    assert not run(*command, 49)[0]
    rows = np.loadtxt("song.intervals.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(rows[1:, 2], np.cumsum(rows[:-1, 1] - rows[:-1, 0]), atol=1e-5)
    edit, _ = soundfile.read("song.retargeted.wav")
    assert np.median(np.abs(edit - concatenate_intervals(samples, rows[:, :2]))) < 1e-4

    Path("song.intervals.csv").write_text("my notes")
    status, _, stderr = run(*command, 65)
    assert status == 1 and "has been edited" in stderr
    assert soundfile.info("song.retargeted.wav").duration == 49


def test_analyze_skip_done_rewrites_an_edit_whose_length_or_intervals_changed(monkeypatch):
    _, contents, structure = build_song()
    tracks = []
    monkeypatch.setattr("msaf_camhsa.cli.analyze.analyze_track", lambda track, **_: tracks.append(track) or structure)
    Path("music").mkdir()
    Path("music/song.wav").write_bytes(contents)
    command = "analyze music -o music --skip-done --cut-loop --retarget".split()
    for seconds in (49, 49, 65):
        assert not run(*command, seconds)[0]
    Path("music/song.intervals.csv").unlink()
    assert not run(*command, 65)[0]
    assert [track.name for track in tracks] == ["song.wav"] * 3  # the clips are not taken for tracks
    assert Path("music/song.intervals.csv").exists()
    assert soundfile.info("music/song.retargeted.wav").duration == 65


def test_write_retargeted_lengthens_a_real_song_with_vocals_throughout(shared):
    (path,) = shared.glob("corpus/songs/audio/the-statement.*")
    structure = analyze(path)
    write_retargeted(structure, path, "edit.wav", seconds=1.5 * structure.duration)
    assert soundfile.info("edit.wav").duration == pytest.approx(1.5 * structure.duration, abs=0.05)
