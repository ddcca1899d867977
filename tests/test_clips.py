"""Clips and clicks, as libsndfile and FFmpeg read them."""

import io
import os
import sys
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from command import pop_song, write_tones
from helpers import run_python

from msaf_camhsa import InputError, Segment, Structure, write_chorus, write_clicks, write_preview, write_sections


def build_structure(*labels):
    """Return one section of 1 s per label."""
    return Structure(len(labels), tuple(Segment(start, start + 1, label) for start, label in enumerate(labels)), ())


def encode_channels(path, codec, layout, samples, sample_format):
    """Write samples × channels at 48 kHz."""
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 48000, layout=layout)
        stream.codec_context.format = sample_format
        frame = av.AudioFrame.from_ndarray(samples.astype(np.float32).reshape(1, -1), "flt", layout)
        frame.sample_rate = 48000
        frame.pts = 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


@pytest.mark.parametrize(("subtype", "suffix"), [("PCM_16", "wav"), ("PCM_24", "wav"), ("PCM_24", "flac")])
def test_write_sections_without_beats_reproduces_samples_exactly(subtype, suffix):
    track = write_tones("a.flac", 25, subtype=subtype)
    paths = write_sections(replace(pop_song(), beats=(), downbeats=()), track, "clips", format=suffix)
    assert [path.name for path in paths[:2]] == [f"01 A verse.{suffix}", f"02 B chorus.{suffix}"]
    joined_samples = np.vstack([soundfile.read(path)[0] for path in paths])
    np.testing.assert_array_equal(joined_samples, soundfile.read(track)[0][4000:196000])


def test_clips_with_beats_are_whole_bars_and_join_without_discontinuity():
    track = write_tones("a.wav", 25, rate=44100)
    samples = soundfile.read(track)[0]
    clips = [soundfile.read(path)[0] for path in write_sections(pop_song(), track, "clips")]
    assert [len(clip) / 88200 for clip in clips] == [2, 3, 2, 3, 2]
    max_step = np.abs(np.diff(samples, axis=0)).max()
    assert np.abs(np.diff(np.vstack([clips[3], clips[3], clips[0], clips[1]]), axis=0)).max() < 1.2 * max_step
    assert write_chorus(pop_song(), track, "chorus.wav").start == 14.5
    np.testing.assert_array_equal(soundfile.read("chorus.wav")[0][89:-89], samples[639450:904050][89:-89])


@pytest.mark.parametrize("suffix", ["mp3", "m4a", "ogg", "aiff"])
def test_clip_keeps_length_and_offset_in_every_format(suffix):
    noise = np.convolve(np.random.default_rng(0).normal(size=48000 * 2), np.hanning(16) / 16, "same")
    soundfile.write("a.wav", noise, 48000)
    structure = Structure(2, (Segment(0, 0.5, "A"), Segment(0.5, 2, "B", "chorus")), ())
    path = write_sections(structure, "a.wav", "clips", format=suffix)[1]
    with av.open(path) as file:
        clip = np.hstack([frame.to_ndarray()[0] for frame in file.decode(audio=0)])
        stated_seconds = float(file.streams.audio[0].duration * file.streams.audio[0].time_base)
    assert round(48000 * stated_seconds if suffix == "m4a" else len(clip)) == 72000
    assert np.corrcoef(clip[:72000], noise[24000:])[0, 1] > 0.95


@pytest.mark.parametrize(
    ("rate", "channel_count", "mp3_format"),
    [(96000, 6, (48000, 2)), (44100, 2, (44100, 2)), (7000, 1, (32000, 1)), (8000, 3, (32000, 2))],
)
def test_mp3_clip_has_nearest_supported_rate_and_channel_count(rate, channel_count, mp3_format):
    soundfile.write("a.wav", np.zeros((rate, channel_count)), rate)
    for suffix, expected_format in {"mp3": mp3_format, "flac": (rate, channel_count)}.items():
        write_chorus(build_structure("A"), "a.wav", f"clip.{suffix}")
        samples, clip_rate = soundfile.read(f"clip.{suffix}", always_2d=True)
        assert (clip_rate, samples.shape[1]) == expected_format
        assert len(samples) == clip_rate


@pytest.mark.parametrize("suffix", ["wav", "flac"])
@pytest.mark.parametrize("layout", ["3.0", "quad", "5.1(side)", "FL+FC"])
def test_lossless_clip_keeps_channel_layout(layout, suffix):
    levels = np.arange(1, av.AudioLayout(layout).nb_channels + 1) / 8
    track = encode_channels("a.wav", "pcm_s16le", layout, np.tile(levels, (48000, 1)), "s16")
    write_chorus(build_structure("A"), track, f"clip.{suffix}")
    with av.open(f"clip.{suffix}") as file:
        assert next(file.decode(audio=0)).layout.name == av.AudioLayout(layout).name
    np.testing.assert_array_equal(soundfile.read(f"clip.{suffix}")[0][100], levels)


@pytest.mark.parametrize("layout", ["5.1", "7.1", "6 channels", "10 channels"])
def test_downmix_does_not_clip(layout):
    tone = 0.9 * np.sin(2 * np.pi * 200 * np.arange(48000) / 48000)
    samples = np.tile(tone[:, None], av.AudioLayout(layout).nb_channels)
    write_chorus(build_structure("A"), encode_channels("a.wav", "pcm_s16le", layout, samples, "s16"), "clip.mp3")
    left = soundfile.read("clip.mp3")[0][:, 0]
    np.testing.assert_allclose(left[4000:-4000], tone[4000:-4000], atol=0.05)


@pytest.mark.parametrize("layout", ["3.0", "3 channels"])
def test_downmix_keeps_centre_channel(layout):
    samples = np.zeros((48000, 3))
    samples[:, 2] = np.sin(np.arange(48000) / 20)
    write_chorus(build_structure("A"), encode_channels("a.wav", "pcm_s16le", layout, samples, "s16"), "clip.mp3")
    np.testing.assert_allclose(soundfile.read("clip.mp3")[0].std(axis=0), 0.29, atol=0.02)


def test_flac_clip_refuses_more_than_eight_channels():
    soundfile.write("a.wav", np.zeros((8000, 10)), 8000)
    with pytest.raises(InputError, match="FLAC holds 8 channels, not 10"):
        write_chorus(build_structure("A"), "a.wav", "clip.flac")


@pytest.mark.parametrize(
    ("track", "codec", "sample_format", "expected_subtype"),
    [
        ("a.wv", "wavpack", "s32p", "PCM_24"),
        ("a.wv", "wavpack", "s16p", "PCM_16"),
        ("a.m4a", "alac", "s32p", "PCM_24"),
        ("a.m4a", "aac", "fltp", "PCM_16"),
    ],
)
def test_clip_has_24_bits_only_for_lossless_track_above_16_bits(track, codec, sample_format, expected_subtype):
    samples = np.random.default_rng(0).integers(-(2**22), 2**22, (48000, 2)) / 2**23
    write_chorus(build_structure("A"), encode_channels(track, codec, "stereo", samples, sample_format), "clip.wav")
    assert soundfile.info("clip.wav").subtype == expected_subtype
    if expected_subtype == "PCM_24":
        np.testing.assert_array_equal(soundfile.read("clip.wav")[0], samples)


def test_write_preview_fades_in_and_out():
    track = write_tones("a.wav", 25)
    start, end = write_preview(pop_song(), track, "preview.flac", seconds=10)
    assert (start, end) == pop_song().preview(10)
    expected = soundfile.read(track)[0][round(start * 8000) : round(end * 8000)]
    clip = soundfile.read("preview.flac")[0]
    np.testing.assert_array_equal(clip[4000:-16001], expected[4000:-16001])
    assert np.abs(clip[:200]).max() < 0.01
    assert np.abs(clip[-800:]).max() < 0.01


def test_write_clicks_marks_sections_phrases_downbeats_and_beats_by_frequency():
    soundfile.write("a.wav", np.zeros(25 * 8000), 8000)
    write_clicks(pop_song(), "a.wav", "clicks.wav", sample_rate=16000)
    clicks = soundfile.read("clicks.wav")[0]
    assert len(clicks) == 25 * 16000
    frequencies = np.abs(np.fft.rfft(clicks.reshape(-1, 8000))).argmax(axis=1) * 2
    expected = [0, 1000, 4000, 4000, 4000, 2000, 4000, 4000, 4000, 1000, 4000, 4000, 4000, 3000]
    np.testing.assert_allclose(frequencies[:14], expected, atol=20)
    assert not clicks.reshape(-1, 8000)[:, 1600:].any()


def test_write_sections_makes_valid_file_name_from_any_label():
    labels = ["../../up", 'a:b*c?"<>|\\', "\xe9" * 300, "", "NUL\0\n", "Verse 1"]
    write_sections(build_structure(*labels), write_tones("a.wav"), "clips")
    assert sorted(os.listdir("clips")) == [
        "01 .._.._up.wav", "02 a_b_c______.wav", "03 " + "\xe9" * 60 + ".wav", "04.wav", "05 NUL.wav", "06 Verse 1.wav",
    ]  # fmt: skip


def test_write_sections_skips_non_music():
    sections = Segment(0, 1, "Z", "non-music"), Segment(1, 2, "A", "verse"), Segment(2, 3, "Z", "silence")
    assert write_sections(Structure(3, sections, ()), write_tones("a.wav"), "clips") == [Path("clips/01 A verse.wav")]


@pytest.mark.parametrize("suffix", ["wav", "flac", "aiff", "mp3", "m4a", "ogg"])
def test_write_sections_removes_clips_of_previous_call(suffix):
    track = write_tones("a.wav")
    write_sections(build_structure("A", "B", "C"), track, "clips", format=suffix)
    write_sections(build_structure("A", "D"), track, "clips")
    assert sorted(os.listdir("clips")) == ["01 A.wav", "02 D.wav"]


def test_write_sections_keeps_edited_and_renamed_clips_and_user_files():
    clips = write_sections(build_structure("A", "B", "C", "D"), write_tones("a.wav"), "clips")
    clips[0].write_bytes(clips[0].read_bytes()[:-400] + bytes(400))  # changes samples, and keeps the tags
    clips[1].rename("clips/02 Favourite.wav")
    write_tones("clips/07 B chorus.wav")
    write_sections(build_structure("E"), clips[2], "clips")
    assert sorted(os.listdir("clips")) == ["01 A.wav", "01 E.wav", "02 Favourite.wav", "03 C.wav", "07 B chorus.wav"]


def test_write_sections_keeps_previous_clips_if_decoding_fails():
    write_sections(build_structure("A", "B"), write_tones("a.wav"), "clips")
    samples = np.zeros(20 * 8000)
    samples[-1] = np.nan
    soundfile.write("nan.wav", samples, 8000, "FLOAT")
    with pytest.raises(InputError, match="NaN"):
        write_sections(Structure(20, (Segment(0, 1, "C"), Segment(1, 20, "D")), ()), "nan.wav", "clips")
    assert sorted(os.listdir("clips")) == ["01 A.wav", "02 B.wav"]


class UnseekableFile(io.BytesIO):
    def seekable(self):
        return False


@pytest.mark.parametrize("wrap_bytes", [bytes, io.BytesIO, UnseekableFile])
@pytest.mark.parametrize("write_audio", [write_clicks, write_chorus, write_preview, write_sections])
def test_write_functions_accept_bytes_and_binary_files(write_audio, wrap_bytes):
    track = write_tones("a.flac", 2, subtype="PCM_24")
    write_audio(build_structure("A", "B"), track, "expected/clip.wav")
    write_audio(build_structure("A", "B"), wrap_bytes(track.read_bytes()), "actual/clip.wav")
    expected, actual = (
        [path.read_bytes() for path in sorted(Path(name).rglob("*")) if path.is_file()]
        for name in ("expected", "actual")
    )
    assert expected
    assert actual == expected


@pytest.mark.parametrize(
    ("audio", "message"),
    [
        (np.zeros(8000), "audio must be a path.*not ndarray"),
        (None, "not NoneType"),
        (b"", "empty"),
        (b"no audio", "cannot be decoded"),
        (io.StringIO("text"), "open as text"),
        ("missing.wav", "no such file"),
    ],
)
def test_write_chorus_rejects_unusable_audio(audio, message):
    with pytest.raises(InputError, match=message):
        write_chorus(pop_song(), audio, "clip.wav")


def test_write_functions_reject_track_and_file_object_as_output():
    track = write_tones("a.wav")
    with pytest.raises(InputError, match="never overwritten"):
        write_clicks(pop_song(), track, track)
    with track.open("rb") as file, pytest.raises(InputError, match="never overwritten"):
        write_chorus(pop_song(), file, track)
    with pytest.raises(InputError, match="output must be a path"):
        write_preview(pop_song(), track, io.BytesIO())


@pytest.mark.skipif(sys.platform == "win32", reason="uses RLIMIT_FSIZE")
def test_full_disk_gives_one_error_per_output_and_leaves_no_partial_file():
    write_tones("a.wav", 20)
    Path("a.lab").write_text("0 2 verse\n2 20 chorus\n")
    code = """
import resource, sys
from msaf_camhsa.cli.app import main
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
sys.dont_write_bytecode = True
sys.stderr = sys.stdout
try:
    main()
except SystemExit as error:
    print("status", error.code)
"""
    stdout = run_python(code, *"convert a.lab --audio a.wav -o out -f json --cut-sections --cut-chorus".split())
    assert stdout.splitlines() == [
        "error: out/a.sections: cannot be written: File too large",
        "error: out/a.chorus.wav: cannot be written: File too large",
        "status 1",
    ]
    assert sorted(os.listdir("out")) == [".msaf-camhsa", "a.json"]
    assert len(os.listdir("out/.msaf-camhsa")) == 1
