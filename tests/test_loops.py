"""`find_loops`, `write_loop` and `--cut-loop`."""

import io
import re
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from command import run
from editing_songs import BAR_SAMPLES, BAR_SECONDS, MUSIC_START, SAMPLE_RATE, build_song

from msaf_camhsa import InputError, find_loops, write_loop
from msaf_camhsa.audio.source import Audio
from msaf_camhsa.editing.alignment import align_splices


def test_find_loops_ranks_exact_repeats_of_whole_bars_first():
    samples, contents, structure = build_song()
    loops = find_loops(structure, io.BytesIO(contents))
    scores = [score for _, _, score in loops]
    assert scores == sorted(scores, reverse=True)
    assert 1 >= scores[0] > 0.9 > scores[-1] >= 0
    for start, end, _ in loops:
        assert (start - MUSIC_START + 0.035) % BAR_SECONDS < 0.05
        assert end - start > 4 * BAR_SECONDS - 0.1
    start, end = (round(time * SAMPLE_RATE) for time in loops[0][:2])
    assert (end - start) % BAR_SAMPLES == 0
    np.testing.assert_array_equal(samples[end : end + 2 * BAR_SAMPLES], samples[start : start + 2 * BAR_SAMPLES])


@pytest.mark.parametrize("function", ["silence", "non-music"])
def test_find_loops_excludes_sections_without_music(function):
    _, contents, structure = build_song()
    sections = list(structure.sections)
    gap = sections[4] = replace(sections[4], function=function)
    loops = find_loops(replace(structure, sections=tuple(sections)), contents)
    assert loops and all(end < gap.start + 0.1 or start > gap.end - 0.1 for start, end, _ in loops)


def test_write_loop_puts_a_sampler_chunk_in_wav():
    samples, contents, structure = build_song()
    start, end, score = write_loop(structure, contents, "loop.wav")
    assert (start, end, score) == find_loops(structure, contents)[0]
    loop, _ = soundfile.read("loop.wav")
    np.testing.assert_allclose(
        loop[:-240], samples[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE) - 240], atol=1e-4
    )
    header = soundfile.info("loop.wav").extra_info  # libsndfile's log of the chunks
    assert re.search(r"Type : +0 +Start : +(\d+) +End : +(\d+)", header).groups() == ("0", str(len(loop) - 1))
    assert f"RIFF : {Path('loop.wav').stat().st_size - 8}\n" in header


def test_write_loop_puts_loop_tags_in_flac():
    _, contents, structure = build_song()
    start, end, _ = write_loop(structure, contents, "loop.flac")
    sample_count = soundfile.info("loop.flac").frames
    assert sample_count == round((end - start) * SAMPLE_RATE)
    with av.open("loop.flac") as container:
        assert (container.metadata["LOOPSTART"], container.metadata["LOOPLENGTH"]) == ("0", str(sample_count))


def test_write_loop_ends_with_the_samples_that_precede_its_start():
    samples, _, structure = build_song()
    noisy = samples + np.random.default_rng(0).normal(0, 0.02, samples.shape)  # so that no repeat is exact
    soundfile.write("song.wav", noisy, SAMPLE_RATE, "PCM_24")
    start = round(write_loop(structure, "song.wav", "loop.wav").start * SAMPLE_RATE)
    assert soundfile.info("loop.wav").subtype == "PCM_24"
    np.testing.assert_allclose(soundfile.read("loop.wav")[0][-4:], noisy[start - 4 : start], atol=1e-3)


def test_write_loop_rejects_lossy_formats_and_tracks_without_beats():
    _, contents, structure = build_song()
    with pytest.raises(InputError, match="wav or flac"):
        write_loop(structure, contents, "loop.mp3")
    with pytest.raises(InputError, match="no steady beat"):
        write_loop(replace(structure, beats=(1.0,), downbeats=(1.0,)), contents, "loop.wav")
    assert not list(Path().glob("loop.*"))
    status, _, stderr = run(*"analyze song.wav --cut-loop --cut-format mp3".split())
    assert status and "--cut-loop needs --cut-format wav or flac" in stderr


def test_align_splices_finds_the_repeat_and_the_sample_where_it_is_exact():
    original, noise = np.random.default_rng(0).normal(0, 0.1, (2, 2 * SAMPLE_RATE))
    noise[SAMPLE_RATE - 42 : SAMPLE_RATE - 38] = 0
    audio = Audio(np.concatenate([original, np.zeros(123), original + 0.5 * noise]), SAMPLE_RATE)
    (alignment,) = align_splices(audio, SAMPLE_RATE, np.array([1.0]), np.array([3.0]))
    assert (alignment.shift, alignment.cut_offset, alignment.cut_shift) == (123, -40, 123)
    assert alignment.correlation == pytest.approx(1 / np.hypot(1, 0.5), abs=0.02)


def test_align_splices_shifts_the_cut_to_where_two_takes_coincide():
    original, noise = np.random.default_rng(0).normal(0, 0.1, (2, 2 * SAMPLE_RATE))
    repeat = original + 0.5 * noise
    repeat[SAMPLE_RATE - 41 : SAMPLE_RATE - 37] = original[SAMPLE_RATE - 42 : SAMPLE_RATE - 38]
    audio = Audio(np.concatenate([original, repeat]), SAMPLE_RATE)
    (alignment,) = align_splices(audio, SAMPLE_RATE, np.array([1.0]), np.array([3.0]))
    assert (alignment.shift, alignment.cut_offset, alignment.cut_shift) == (0, -40, 1)
