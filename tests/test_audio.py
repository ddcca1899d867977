import io
import os
import threading

import av
import librosa
import numpy as np
import pytest
import soundfile
from helpers import encode

from msaf_camhsa import InputError, analyze, errors
from msaf_camhsa.audio import source
from msaf_camhsa.audio.ffmpeg import decode_file
from msaf_camhsa.audio.loudness import MIN_LOUDNESS_DBFS, measure_loudness
from msaf_camhsa.audio.source import Audio

SAMPLE_RATE = 22050
TONE = (0.4 * np.sin(2 * np.pi * 440 * np.arange(6 * SAMPLE_RATE) / SAMPLE_RATE)).astype(np.float32)
FORMATS = {
    "a.wav": ("pcm_s24le", 96000, "5.1"),
    "b.wav": ("pcm_u8", 8000, "mono"),
    "a.flac": ("flac", 44100, "7.1"),
    "a.mp3": ("libmp3lame", 44100, "stereo"),
    "a.opus": ("libopus", 48000, "stereo"),
    "a.ogg": ("flac", 44100, "stereo"),
    "a.m4a": ("aac", 44100, "stereo"),
    "a.aiff": ("pcm_s16be", 32000, "stereo"),
    "a.mka": ("flac", 22050, "mono"),
    "a.webm": ("libopus", 48000, "stereo"),
    "a.caf": ("pcm_s16be", 22050, "mono"),
    "a.w64": ("pcm_s16le", 22050, "mono"),
}


def write_tone(directory, name):
    codec, rate, layout = FORMATS[name]
    return encode(directory / name, TONE, SAMPLE_RATE, codec, out_rate=rate, layout=layout)


@pytest.mark.parametrize("name", FORMATS)
def test_audio_decodes_every_format(name, tmp_path):
    audio = Audio(write_tone(tmp_path, name).rename(tmp_path / f"Ü [1].x: {name.upper()}"))
    samples = audio.read_samples(SAMPLE_RATE)
    assert audio.duration == pytest.approx(6, abs=0.06)
    assert np.abs(np.fft.rfft(samples[SAMPLE_RATE : 2 * SAMPLE_RATE])).argmax() == 440


@pytest.mark.parametrize("name", FORMATS)
def test_audio_rejects_truncated_file(name, tmp_path):
    path = write_tone(tmp_path, name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    with pytest.raises(InputError, match=f"{name}: (is truncated|cannot be decoded)"):
        Audio(path).read_samples(SAMPLE_RATE)


def test_audio_decodes_video_and_rejects_video_without_audio(tmp_path):
    assert (
        len(Audio(encode(tmp_path / "a.mp4", TONE, SAMPLE_RATE, "aac", with_video=True)).read_samples(SAMPLE_RATE))
        > 5.9 * SAMPLE_RATE
    )
    with pytest.raises(InputError, match=r"b\.mp4: has no audio stream"):
        analyze(encode(tmp_path / "b.mp4", TONE, SAMPLE_RATE, None, with_video=True))


def test_audio_decodes_mp3_with_changing_sample_rate(tmp_path):
    options = {"write_xing": "0", "id3v2_version": "0"}
    parts = [
        encode(tmp_path / f"{rate}.mp3", TONE, SAMPLE_RATE, "libmp3lame", out_rate=rate, options=options)
        for rate in (44100, 32000)
    ]
    (tmp_path / "joined.mp3").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert len(Audio(tmp_path / "joined.mp3").read_samples(SAMPLE_RATE)) / SAMPLE_RATE == pytest.approx(12, abs=0.2)


def test_audio_ignores_tags_that_are_not_utf8(tmp_path):
    with soundfile.SoundFile(tmp_path / "a.wav", "w", SAMPLE_RATE, 1) as file:
        file.title = "CafX"
        file.write(TONE)
    (tmp_path / "a.wav").write_bytes((tmp_path / "a.wav").read_bytes().replace(b"CafX", "Café".encode("latin-1")))
    assert len(Audio(tmp_path / "a.wav").read_samples(SAMPLE_RATE)) == len(TONE)


def test_samples_match_librosa(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.random.default_rng(0).uniform(-0.5, 0.5, (100001, 2)), 44100)
    np.testing.assert_allclose(
        Audio(tmp_path / "a.wav").read_samples(SAMPLE_RATE), librosa.load(tmp_path / "a.wav")[0], atol=1e-6
    )


@pytest.mark.parametrize(
    ("contents", "cause"), [(None, "no such file"), (b"", "the file is empty"), (b"\1\2" * 99, "cannot be decoded")]
)
def test_analyze_error_names_file_and_cause(contents, cause, tmp_path):
    if contents is not None:
        (tmp_path / "x.mp3").write_bytes(contents)
    with pytest.raises(InputError, match=rf"x\.mp3: {cause}"):
        analyze(tmp_path / "x.mp3")


def test_analyze_rejects_nan_samples(tmp_path):
    soundfile.write(tmp_path / "x.wav", np.append(TONE, np.nan), SAMPLE_RATE, "FLOAT")
    with pytest.raises(InputError, match=r"x\.wav: holds NaN"):
        analyze(tmp_path / "x.wav")


def test_decode_file_rejects_excessive_duration_before_decoding(tmp_path, monkeypatch):
    monkeypatch.setattr(errors, "MAX_DURATION_SECONDS", 5)
    with pytest.raises(InputError, match="longer than the limit"):
        next(decode_file(write_tone(tmp_path, "a.flac"), "a.flac"))


def test_audio_decodes_all_of_mp3_that_libsndfile_truncates(shared):
    assert Audio(shared / "corpus/recordings/audio/02Marche.mp3").measure() == pytest.approx(100.9, abs=0.05)


def generate_noise(seconds, seed=0):
    return np.random.default_rng(seed).uniform(-0.3, 0.3, round(seconds * SAMPLE_RATE)).astype(np.float32)


def write_recording(path, codec, start_times, *, video_seconds=0):
    """Write one second of the tone at each of `start_times`, and `video_seconds` of video."""
    with av.open(str(path), "w") as container:
        video = container.add_stream("mpeg4", rate=1, width=32, height=32) if video_seconds else None
        stream = container.add_stream(codec, rate=48000, layout="mono", bit_rate=64000)
        for second in range(video_seconds):
            image = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8), "rgb24")
            image.pts = second
            container.mux(video.encode(image))
        for start in start_times:
            frame = av.AudioFrame.from_ndarray(np.resize(TONE, (1, 48000)), "flt", "mono")
            frame.sample_rate, frame.pts = 48000, 48000 * start
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "aac"), ("a.mkv", "aac"), ("a.wmv", "wmav2")])
@pytest.mark.parametrize("start_times", [[3, 4], [0, 1]])
def test_audio_keeps_start_offset_in_longer_video(name, codec, start_times, tmp_path):
    path = write_recording(tmp_path / name, codec, start_times, video_seconds=9)
    samples = Audio(path).read_samples(8000)
    assert np.argmax(abs(samples) > 0.1) / 8000 == pytest.approx(start_times[0], abs=0.1)  # WMA starts late
    assert len(samples) / 8000 == pytest.approx(start_times[-1] + 1, abs=0.1)


def test_audio_starts_at_zero_and_fills_timestamp_gap_with_silence(tmp_path):
    path = write_recording(tmp_path / "a.webm", "libopus", [100, 101, 105])
    samples = Audio(path).read_samples(8000)
    assert len(samples) / 8000 == pytest.approx(6, abs=0.05)
    assert [samples[8000 * second + 2000 :][:4000].std() > 0.1 for second in range(6)] == [1, 1, 0, 0, 0, 1]


@pytest.mark.parametrize("name", ["a.mp3", "no-xing.mp3", "a.aac", "a.flac", "a.opus", "a.webm", "a.m4a"])
@pytest.mark.parametrize("zeroed_range", [(0.4, 0.6), (0.6, 1)])
def test_audio_rejects_incomplete_download(name, zeroed_range, tmp_path):
    codec = {"mp3": "libmp3lame", "aac": "aac", "m4a": "aac", "flac": "flac"}.get(name.split(".")[1], "libopus")
    options = {"write_xing": "0"} if name == "no-xing.mp3" else {}
    data = bytearray(
        encode(tmp_path / name, generate_noise(8), SAMPLE_RATE, codec, out_rate=48000, options=options).read_bytes()
    )
    assert Audio(data).measure() == pytest.approx(8, abs=0.06)
    start, end = (int(ratio * len(data)) for ratio in zeroed_range)
    data[start:end] = bytes(end - start)
    with pytest.raises(InputError, match=r"the bytes: (is truncated|cannot be decoded)"):
        Audio(data).measure()


def test_chained_ogg_matches_concatenated_links(tmp_path):
    links = [write_tone(tmp_path, name).read_bytes() for name in ("a.ogg", "a.opus", "a.ogg")]
    expected = np.concatenate([Audio(link).read_samples(SAMPLE_RATE) for link in links])
    np.testing.assert_allclose(Audio(b"".join(links)).read_samples(SAMPLE_RATE), expected, atol=1e-4)


def test_audio_accepts_ogg_without_last_page(tmp_path):
    data = write_tone(tmp_path, "a.opus").read_bytes()
    assert 4.9 < Audio(data[: data.rindex(b"OggS")]).measure() < 6.01


@pytest.mark.parametrize("tag", ["ID3", "APE"])
def test_concatenated_mp3s_with_large_tags_match_separate_files(tag, tmp_path):
    data = write_tone(tmp_path, "a.mp3").read_bytes()
    image = np.random.default_rng(0).bytes(1 << 18)
    if tag == "ID3":
        joined = 2 * (b"ID3\3\0\0\0\x10\0\0" + image + data)
    else:
        joined = 2 * (data + image + b"APETAGEX\xd0\7\0\0" + (len(image) + 32).to_bytes(4, "little") + bytes(16))
    samples = Audio(joined).read_samples(44100)
    np.testing.assert_allclose(samples, np.tile(Audio(data).read_samples(44100), 2), atol=1e-4)


def build_itunes_tag(sample_count, encoding):
    """Return an ID3v2.3 tag that states 528 samples of delay, 1024 of padding and `sample_count` between them."""
    text = "iTunSMPB\0".encode(encoding) + f" 00000000 00000210 00000400 {sample_count:016X}".encode(encoding)
    comment = (b"\1eng" if encoding == "utf-16" else b"\0eng") + text
    frame = b"COMM" + len(comment).to_bytes(4) + bytes(2) + comment
    return b"ID3\3\0\0\0\0" + bytes(divmod(len(frame), 128)) + frame


@pytest.mark.parametrize(("encoding", "stated_seconds"), [("latin-1", 2), ("utf-16", 1), ("latin-1", 60)])
def test_audio_removes_only_the_delay_stated_by_itunes_tag(encoding, stated_seconds, tmp_path):
    tag = build_itunes_tag(stated_seconds * SAMPLE_RATE, encoding)
    for write_xing, delay_samples in (("0", 528), ("1", 0)):  # a LAME header takes precedence
        options = {"write_xing": write_xing, "id3v2_version": "0"}
        data = encode(tmp_path / "a.mp3", generate_noise(2), SAMPLE_RATE, "libmp3lame", options=options).read_bytes()
        expected = np.tile(Audio(data).read_samples(SAMPLE_RATE)[delay_samples:], 2)
        np.testing.assert_allclose(Audio(2 * (tag + data)).read_samples(SAMPLE_RATE), expected, atol=1e-6)


def test_audio_rejects_stale_wav_header_but_accepts_large_tag_and_unknown_size(tmp_path):
    soundfile.write(tmp_path / "a.wav", TONE, SAMPLE_RATE)
    data = (tmp_path / "a.wav").read_bytes()

    def set_data_size(size):
        return data[:4] + (size + 36).to_bytes(4, "little") + data[8:40] + size.to_bytes(4, "little") + data[44:]

    with pytest.raises(InputError, match=r"header states 2\.0 s, but the file holds about 6\.0 s"):
        Audio(set_data_size(4 * SAMPLE_RATE)).measure()
    assert Audio(set_data_size(0x7FFFF000)).measure() == 6
    assert Audio(data + b"id3 \0\0\1\0" + np.random.default_rng(0).bytes(1 << 16)).measure() == 6


def test_audio_does_not_open_playlist_entries(tmp_path, monkeypatch):
    monkeypatch.chdir(write_tone(tmp_path, "a.mp3").parent)
    (tmp_path / "list.mp3").write_text("ffconcat version 1.0\nfile a.mp3\n")
    with pytest.raises(InputError, match=r"list\.mp3: .* it is text"):
        Audio(tmp_path / "list.mp3").measure()


def test_audio_detects_raw_format_by_suffix(tmp_path):
    assert Audio(encode(tmp_path / "a.g722", TONE, SAMPLE_RATE, "g722", out_rate=16000)).measure() == pytest.approx(
        6, abs=0.03
    )


def test_mixer_negates_inverted_channel():
    centre = generate_noise(6)
    left, right = centre + 0.7 * generate_noise(6, 1), centre + 0.7 * generate_noise(6, 2)
    np.testing.assert_allclose(
        Audio([left, -right], SAMPLE_RATE).read_samples(SAMPLE_RATE), (left + right) / 2, atol=1e-6
    )
    np.testing.assert_allclose(
        Audio([0 * left, left, -left], SAMPLE_RATE).read_samples(SAMPLE_RATE), left * 2 / 3, atol=1e-6
    )


def test_mixer_does_not_cancel_inverted_interval():
    left = generate_noise(20)
    right = left * np.repeat([1, 1, 1, -1, 1], 4 * SAMPLE_RATE)
    mono = Audio([left, right], SAMPLE_RATE).read_samples(SAMPLE_RATE)
    for second in (2, 14, 19):
        np.testing.assert_allclose(mono[second * SAMPLE_RATE :][:100], left[second * SAMPLE_RATE :][:100], atol=1e-6)


@pytest.mark.parametrize(("dtype", "midpoint"), [(np.uint8, 128), (np.uint16, 32768), (np.uint32, 2**31)])
def test_audio_centres_unsigned_samples(dtype, midpoint):
    signed = np.round(TONE * 200).astype(np.int64)
    np.testing.assert_array_equal(
        Audio((signed + midpoint).astype(dtype), SAMPLE_RATE).read_samples(SAMPLE_RATE), signed
    )


def test_bytes_files_and_pipes_match_path(tmp_path):
    path = encode(tmp_path / "a.m4a", TONE[: 2 * SAMPLE_RATE], SAMPLE_RATE, "aac")  # its index is at its end
    expected = Audio(path).read_samples(SAMPLE_RATE)
    reader, writer = os.pipe()
    os.write(writer, path.read_bytes())
    os.close(writer)
    with path.open("rb") as file, open(reader, "rb") as pipe:
        file.read(9)
        for audio in map(Audio, (path.read_bytes(), io.BytesIO(path.read_bytes()), file, pipe)):
            for _ in range(2):
                np.testing.assert_array_equal(audio.read_samples(SAMPLE_RATE), expected)
        assert not file.closed
    assert analyze(path.read_bytes()) == analyze(path)
    with path.open() as file, pytest.raises(InputError, match=r"a\.m4a: is open as text"):
        analyze(file)


@pytest.mark.parametrize("rate", [44100, 48000])
def test_resampling_keeps_times_and_levels_up_to_5_khz(rate):
    def generate_chord(rate):
        return sum(np.sin(2 * np.pi * pitch * np.arange(3 * rate) / rate) for pitch in (100, 2000, 5000))

    samples = np.concatenate(list(Audio(generate_chord(rate), rate).iterate_blocks(11025)))
    np.testing.assert_allclose(samples[500:-500], generate_chord(11025)[500:-500], atol=0.002)


def test_prefetching_gives_same_blocks_and_stops_its_thread(tmp_path, monkeypatch):
    def read_blocks(path, has_spare_core):
        monkeypatch.setattr(source, "has_spare_core", lambda: has_spare_core)
        audio = Audio(path)
        return [(block.tobytes(), audio.duration) for block in audio.iterate_blocks(11025)]

    path = write_tone(tmp_path, "a.mp3")
    n_threads = threading.active_count()
    assert read_blocks(path, False) == read_blocks(path, True)
    blocks = Audio(path).iterate_blocks(11025)
    next(blocks)
    assert threading.active_count() == n_threads + 1
    blocks.close()
    with pytest.raises(InputError, match="is truncated"):
        read_blocks(path.read_bytes()[:20000], True)
    assert threading.active_count() == n_threads


def build_ape_tag(body):
    return body + b"APETAGEX\xd0\7\0\0" + (len(body) + 32).to_bytes(4, "little") + bytes(16)


ID3V1_TAG = b"TAG" + b"Title".ljust(125, b"\0")
LYRICS = b"LYRICSBEGININD0000210LYR20000" + b"[00:01]la la la la\r\n" * 1000
LYRICS3_TAG = LYRICS + b"%06dLYRICS200" % len(LYRICS)
AFFIXES = {
    "trailing zeros": (b"", bytes(30000)),
    "zeros and ID3v1": (b"", bytes(30000) + ID3V1_TAG),
    "ID3v1 and zeros": (b"", ID3V1_TAG + bytes(30000)),
    "erased flash": (b"", b"\xff" * 30000),
    "Lyrics3": (b"", LYRICS3_TAG + ID3V1_TAG),
    "APE": (b"", build_ape_tag(np.random.default_rng(0).bytes(30000)) + ID3V1_TAG),
    "APE and zeros": (b"", build_ape_tag(b"Title") + bytes(30000)),
    "APE and Lyrics3": (b"", build_ape_tag(b"Title") + LYRICS3_TAG + ID3V1_TAG),
    "leading zeros": (bytes(3000), b""),
    "2 MB of leading zeros": (bytes(1 << 21), b""),
}


@pytest.fixture(scope="module", params=["xing.mp3", "no-xing.mp3", "mpeg2.mp3", "a.aac"])
def elementary_stream(request, tmp_path_factory):
    name = request.param
    options = {"write_id3v2": "1"} if name == "a.aac" else {"write_xing": str(int(name == "xing.mp3"))}
    codec = "aac" if name == "a.aac" else "libmp3lame"
    out_rate = 22050 if name == "mpeg2.mp3" else 44100
    path = tmp_path_factory.mktemp("streams") / name
    encode(path, generate_noise(3), SAMPLE_RATE, codec, out_rate=out_rate, layout="stereo", options=options)
    return path.read_bytes()


@pytest.mark.parametrize("affix", AFFIXES)
def test_audio_ignores_padding_and_tags_around_complete_stream(affix, elementary_stream):
    prefix, suffix = AFFIXES[affix]
    expected = Audio(elementary_stream).read_samples(44100)
    actual = Audio(prefix + elementary_stream + suffix).read_samples(44100)
    assert len(actual) == pytest.approx(len(expected), abs=2304)
    np.testing.assert_allclose(actual[:100000], expected[:100000], atol=1e-6)


@pytest.mark.parametrize("name", ["zero-padded.mp3", "old-variable-blocks.flac"])
def test_audio_decodes_complete_files_from_old_encoders(name, shared):
    assert Audio(shared / "inputs/failing" / name).measure() == pytest.approx(6, abs=0.06)


def test_audio_rejects_damaged_flac_with_variable_block_sizes(shared):
    data = (shared / "inputs/failing/old-variable-blocks.flac").read_bytes()
    with pytest.raises(InputError, match="is truncated"):
        Audio(data[:15000] + bytes(15000) + data[30000:]).measure()


@pytest.mark.parametrize(("sample_rate", "frequency"), [(8000, 440), (11025, 1000), (44100, 15000), (48000, 60)])
@pytest.mark.parametrize(("dtype", "full_scale"), [(np.float32, 1), (np.int16, 32768)])
def test_measure_loudness_gives_rms_of_sine_at_any_frequency(sample_rate, frequency, dtype, full_scale):
    amplitudes = np.repeat([0.5, 0.05, 0], 2 * sample_rate)
    sine = amplitudes * np.sin(2 * np.pi * frequency * np.arange(len(amplitudes)) / sample_rate)
    audio = Audio((np.stack([sine, sine]) * full_scale).astype(dtype), sample_rate)
    audio.read_samples(11025)
    mean_squares = audio.compute_mean_squares()
    assert measure_loudness(mean_squares, 0.333, 1.777) == pytest.approx(-9.03, abs=0.02)
    assert measure_loudness(mean_squares, 2.03, 4) == pytest.approx(-29.03, abs=0.02)
    assert measure_loudness(mean_squares, 4.03, 99) == MIN_LOUDNESS_DBFS


def test_audio_continues_after_one_invalid_packet(tmp_path):
    path = write_tone(tmp_path, "a.m4a")
    with av.open(str(path)) as container:
        packet = list(container.demux())[40]
    data = bytearray(path.read_bytes())
    data[packet.pos : packet.pos + packet.size] = bytes(packet.size)
    assert Audio(data).measure() == pytest.approx(6, abs=0.06)


def test_audio_rejects_zeroed_end_of_mp3_with_bit_reservoir():
    encoder = av.CodecContext.create("libmp3lame", "w")
    encoder.sample_rate = SAMPLE_RATE
    encoder.layout = "mono"
    encoder.format = "fltp"
    encoder.bit_rate = 128000
    frame = av.AudioFrame.from_ndarray(generate_noise(2)[None], "fltp", "mono")
    frame.sample_rate = SAMPLE_RATE
    packets = [bytes(packet) for packet in encoder.encode(frame)]
    data = b"".join(packets[:40])
    assert Audio(data + packets[40] + bytes(30000)).measure() > 1
    for byte_count in (100, 350):  # inside the frame's coded samples, and inside the next frame's
        with pytest.raises(InputError, match="is truncated"):
            Audio(data + packets[40][:byte_count] + bytes(30000)).measure()


@pytest.mark.parametrize(("name", "codec"), [("a.ogg", "flac"), ("a.wv", "wavpack"), ("a.flac", "flac")])
def test_audio_ignores_padding_after_complete_container(name, codec, tmp_path):
    data = encode(tmp_path / name, TONE, SAMPLE_RATE, codec).read_bytes()
    assert Audio(data + bytes(100000) + ID3V1_TAG).measure() == 6
