"""The HTML player's audio: what the page embeds, and what the browser plays."""

import base64
import http.server
import io
import re
import threading
from dataclasses import replace

import av
import numpy as np
import pytest
import soundfile
from browser import build_song, generate_sweep, write_audio, write_page

import msaf_camhsa
from msaf_camhsa.audio.source import Audio
from msaf_camhsa.display.player import audio_chunks
from msaf_camhsa.errors import InputError
from msaf_camhsa.structure import Structure, build_segments

pytest_plugins = ["browser"]

SAMPLE_RATE = 16000
UNTAGGED_MP3 = {"write_xing": "0", "id3v2_version": "0"}
DISABLE_TIMERS = "window.setTimeout = window.setInterval = window.requestAnimationFrame = () => 0;"  # as if hidden
EXPOSE_CONTEXT = """window.AudioContext = class extends AudioContext {
    constructor(options) { super(options); window.audioContext = this; }
};"""
DELAY_DECODING = """{
    const { decodeAudioData } = BaseAudioContext.prototype;
    const { promise, resolve } = Promise.withResolvers();
    window.startDecoding = resolve;
    BaseAudioContext.prototype.decodeAudioData = function (bytes) {
        return promise.then(() => decodeAudioData.call(this, bytes));
    };
}"""


def build_structure(*boundaries):
    return Structure(boundaries[-1], build_segments(boundaries, range(len(boundaries) - 1)), ())


def extract_chunks(page_text):
    return [base64.b64decode(chunk) for chunk in re.findall(r'id="chunk-\d+">([^<]*)<', page_text)]


def render_output(page):
    """Return the left channel that has been played, from the start of playback to the manual clock's time."""
    samples = np.array(page.evaluate("renderOutput()").split(","), float)
    return samples[page.evaluate("toSamples(SCHEDULING_DELAY_SECONDS)") :]


def measure_waveform(page, positions):
    """Return the height in pixels of the waveform's drawn column at each of `positions`, in eighths of its width."""
    page.wait_for_frame()
    return page.evaluate(f"""{positions}.map(position => {{
        const canvas = document.getElementById("waveform");
        const {{ data }} = canvas.getContext("2d").getImageData(canvas.width * position / 8, 18, 1, canvas.height - 36);
        return data.filter((value, index) => index % 4 === 3 && value > 0).length;
    }})""")


@pytest.mark.parametrize(
    ("name", "sample_rate", "codec", "options"),
    [
        ("variable.mp3", 44100, "libmp3lame", {"flags": "+qscale", "global_quality": "236"}),
        ("small.mp3", 22050, "libmp3lame", {"b": "48000"}),
        ("copied.m4a", 48000, "aac", {"b": "192000"}),
        ("encoded.flac", 44100, "flac", {}),
    ],
)
def test_playback_is_sample_accurate_across_chunks(open_page, tmp_path, name, sample_rate, codec, options):
    samples = generate_sweep(8, sample_rate)
    audio = write_audio(tmp_path / name, samples, sample_rate, codec, **options)
    if codec == "libmp3lame":  # at low sample rates, the header's time 0 differs from the encoder input's
        samples = soundfile.read(audio)[0]
    page = open_page(write_page(build_structure(0, 8), audio))
    start = page.evaluate("chunkEnds[0]") - sample_rate // 5
    page.evaluate(f"session.playFrom({start / sample_rate})")
    page.advance_clock(0.5)
    output = render_output(page)
    errors = {lag: np.abs(output - samples[start + lag :][: len(output), 0])[500:].max() for lag in (-1, 0, 1)}
    assert min(errors.values()) == errors[0] < 0.04


def test_loop_is_sample_accurate_without_timers_and_ends_without_a_gap(open_page, tmp_path):
    audio = write_audio(tmp_path / "loop.mp3", generate_sweep(12, SAMPLE_RATE), SAMPLE_RATE)
    decoded = soundfile.read(audio)[0][:, 0]
    start = 9 * SAMPLE_RATE
    end = 10 * SAMPLE_RATE  # the loop contains the end of the first chunk
    page = open_page(write_page(build_structure(0, 0.2, 9, 10, 12), audio), DISABLE_TIMERS)
    page.seek(9)
    page.press("l", "Space")
    page.advance_clock(11.5)  # more than the lookahead
    page.press("l")
    page.advance_clock(1.5)
    output = render_output(page)
    passes = output[: 12 * SAMPLE_RATE].reshape(12, SAMPLE_RATE)
    continuation = output[12 * SAMPLE_RATE :]
    fade_length = 70
    assert np.abs(passes - decoded[start:end])[:, fade_length:].max() < 1e-3
    assert np.abs(continuation - decoded[end:][: len(continuation)]).max() < 1e-3
    assert np.abs(np.diff(output)).max() < 1.2 * np.abs(np.diff(decoded[start : end + SAMPLE_RATE])).max()  # no click


@pytest.mark.parametrize("speed", [0.5, 0.8, 1.25])
def test_speed_changes_timing_but_not_pitch_or_level(open_page, tmp_path, speed):
    times = np.arange(14 * SAMPLE_RATE) / SAMPLE_RATE
    tone = 0.4 * np.sin(2 * np.pi * 443 * times) * (times < 11)
    audio = write_audio(tmp_path / "tone.mp3", tone[:, None], SAMPLE_RATE)
    page = open_page(write_page(build_structure(0, 14), audio))
    page.select_option("#speed", speed)
    page.evaluate("session.playFrom(6)")
    assert page.advance_clock(0.04 + 6 / speed) == pytest.approx(12, abs=0.002)
    output = render_output(page)
    assert np.flatnonzero(np.abs(output) > 0.1)[-1] / SAMPLE_RATE == pytest.approx(5 / speed, abs=0.07)
    steady_tone = output[200 : round(4.8 / speed * SAMPLE_RATE)]  # it crosses spans and a chunk's end
    spectrum = np.abs(np.fft.rfft(steady_tone))
    assert spectrum.argmax() * SAMPLE_RATE / len(steady_tone) == pytest.approx(443, abs=2)
    peaks = np.lib.stride_tricks.sliding_window_view(np.abs(steady_tone), 40).max(axis=1)
    assert peaks.min() > 0.95 * peaks.max()
    assert np.abs(np.diff(steady_tone)).max() < 1.1 * peaks.max() * 2 * np.pi * 443 / SAMPLE_RATE  # no click


def test_count_in_precedes_each_pass_of_a_slowed_loop(open_page, song_page):
    page = open_page(song_page)
    page.select_option("#speed", 0.5)
    page.click("#count-in")
    page.evaluate("session.loopBars(3, 3)")
    page.press("Space")
    assert page.advance_clock(3) == 4.25
    assert page.advance_clock(10.04) == pytest.approx(4.75)
    output = render_output(page)
    is_audible = np.abs(output[: 12 * SAMPLE_RATE].reshape(12, 4, -1)).max(axis=2) > 0.1  # by second and quarter
    click = [True, False, False, False]
    assert is_audible.tolist() == [click] * 4 + [[True] * 4] * 4 + [click] * 4
    click_spectra = np.abs(np.fft.rfft(output[: 4 * SAMPLE_RATE].reshape(4, -1)))
    assert click_spectra.argmax(axis=1) == pytest.approx([1500, 1000, 1000, 1000], abs=5)


@pytest.fixture
def open_audible_page(open_page, song_page):
    """Return a function that opens a page with a real AudioContext. Skips if the browser has no audio output."""
    page = open_page(song_page, has_manual_clock=False)
    page.click("h1")
    timeout = "new Promise(resolve => setTimeout(resolve, 10000, false))"
    if not page.evaluate(f"Promise.race([new AudioContext().resume().then(() => true), {timeout}])"):
        pytest.skip("needs an audio output")
    return lambda path=None: open_page(path, EXPOSE_CONTEXT, has_manual_clock=False)


def test_interruption_pauses_and_play_resumes(open_audible_page, song_page):
    page = open_audible_page(song_page)
    page.click("#play")
    page.wait_until("session.time > 0.4")
    page.evaluate("audioContext.suspend()")
    page.wait_until("document.getElementById('play').textContent === 'Play'")
    paused_time = page.evaluate("session.time")
    assert paused_time > 0.35
    page.click("#play")
    page.wait_until(f"session.time > {paused_time + 0.2}")


def test_play_during_loading_starts_when_the_audio_arrives(open_page, song_page):
    head, marker, tail = song_page.read_bytes().partition(b'id="chunk-0">')
    may_finish = threading.Event()

    class SlowHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n" + head + marker + tail[:1000])
            may_finish.wait(60)
            self.wfile.write(tail[1000:])

    with http.server.HTTPServer(("127.0.0.1", 0), SlowHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        page = open_page()
        page.tab.navigate(f"http://127.0.0.1:{server.server_port}/", waits_for_load=False)
        page.wait_until("document.getElementById('player')?.hidden === false")
        page.click("#play")
        assert page.get_texts("#play, #bar") == ["Pause", "Loading the audio"]
        may_finish.set()
        page.wait_until("document.readyState === 'complete'")
        assert page.advance_clock(1) > 1


def test_truncated_page_plays_its_audio_and_reports_the_end(open_page, song_page, tmp_path):
    text = song_page.read_text()
    path = tmp_path / "truncated.html"
    path.write_text(text[: text.index('id="chunk-1">') + 1000])
    page = open_page(path)
    page.evaluate("session.playFrom(8.8)")
    page.advance_clock(1)
    assert page.get_text("#notice") == "The audio cannot be played from 0:09: the file is incomplete."
    assert page.get_text("#play") == "Play"


def test_waveform_shows_loading_then_each_channel_and_silence(open_page, tmp_path):
    tone = generate_sweep(4, SAMPLE_RATE)[:, :1]
    parts = [tone * gains for gains in ([1, 0], [0, 1], [1, -1], [0, 0])]
    audio = write_audio(tmp_path / "channels.mp3", np.concatenate(parts), SAMPLE_RATE)
    page = open_page(write_page(build_structure(0, 16), audio), DELAY_DECODING)
    assert min(measure_waveform(page, [1, 3, 5, 7])) > 80
    page.evaluate("startDecoding()")
    page.wait_until("document.getElementById('waveform').ariaBusy === 'false'")
    left, right, out_of_phase, silent = measure_waveform(page, [1, 3, 5, 7])
    assert silent <= 2 and 40 < left == pytest.approx(right, abs=3) and out_of_phase > left


def decode_chunks(audio, channel):
    """Return a channel of a `CompressedAudio` from time 0, with each chunk decoded alone and aligned by its end."""
    parts = []
    for chunk, length in zip(audio.chunks, np.diff([0, *audio.chunk_ends]), strict=True):
        with av.open(io.BytesIO(chunk)) as container:
            parts.append(np.hstack([frame.to_ndarray()[channel] for frame in container.decode(audio=0)])[-length:])
    return np.concatenate(parts)


def test_compress_audio_joins_encoder_batches_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(audio_chunks, "_FRAMES_PER_CHUNK", 32)
    monkeypatch.setattr(audio_chunks, "_FRAMES_PER_BATCH", 64)
    samples = generate_sweep(6, 44100)
    soundfile.write(tmp_path / "a.wav", samples, 44100)
    decoded = decode_chunks(audio_chunks.compress_audio(tmp_path / "a.wav", 6), channel=1)
    assert np.abs(decoded[: len(samples)] - samples[:, 1])[1000:-1000].max() < 0.04


def test_compress_audio_copies_an_itunes_mp3_on_the_analysed_timeline(tmp_path):
    path = write_audio(tmp_path / "a.mp3", generate_sweep(2, 44100), 44100, container_options=UNTAGGED_MP3)
    comment = b"\0engiTunSMPB\0 00000000 00000210 00000400 0000000000015000"
    tag_frame = b"COMM" + len(comment).to_bytes(4) + bytes(2) + comment
    path.write_bytes(b"ID3\3\0\0" + len(tag_frame).to_bytes(4) + tag_frame + path.read_bytes())
    expected = np.concatenate(list(Audio(path, n_channels=2).iterate_blocks(44100)))[:, 0]
    audio = audio_chunks.compress_audio(path, len(expected) / 44100)
    assert audio.chunks[0] in path.read_bytes()
    np.testing.assert_allclose(decode_chunks(audio, channel=0)[: len(expected)], expected, atol=1e-4)


def test_to_html_retains_the_audio_offset_of_a_video(tmp_path):
    path = tmp_path / "late.mkv"
    with av.open(str(path), "w") as container:
        video_stream = container.add_stream("mpeg4", 1, width=32, height=32)
        audio_stream = container.add_stream("aac", 44100)
        container.mux([*video_stream.encode(av.VideoFrame(32, 32, "yuv420p")), *video_stream.encode(None)])
        frame = av.AudioFrame.from_ndarray(generate_sweep(1, 44100).reshape(1, -1), "flt", "stereo")
        frame.sample_rate = 44100
        frame.pts = 13230
        container.mux([*audio_stream.encode(frame), *audio_stream.encode(None)])
    [chunk] = extract_chunks(msaf_camhsa.dumps(build_structure(0, 1.3), "html", audio=path))
    with av.open(io.BytesIO(chunk)) as container:
        samples = np.hstack([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    assert np.argmax(np.abs(samples) > 0.1) / 44100 == pytest.approx(0.3, abs=0.03)  # including the encoder delay


def build_ape_tag(text):
    item = len(text).to_bytes(4, "little") + bytes(4) + b"Comment\0" + text
    footer_fields = 2000, len(item) + 32, 1, 0, 0, 0
    return item + b"APETAGEX" + b"".join(field.to_bytes(4, "little") for field in footer_fields)


@pytest.mark.parametrize("variant", ["id3", "ape", "concatenated", "m4a", "flac"])
def test_to_html_omits_tags_directory_and_provenance(tmp_path, variant):
    directory = tmp_path / "SECRET"
    directory.mkdir()
    suffix, codec = {"m4a": ("m4a", "aac"), "flac": ("flac", "flac")}.get(variant, ("mp3", "libmp3lame"))
    tags = {"title": "SECRET", "comment": "SECRET"}
    options = {"write_id3v1": "1"} if suffix == "mp3" else {}
    audio = write_audio(directory / f"a.{suffix}", generate_sweep(2, 44100), 44100, codec, tags, options)
    data = audio.read_bytes()
    assert b"SECRET" in data
    audio.write_bytes(
        {"ape": data[:-128] + build_ape_tag(b"SECRET" * 200), "concatenated": data * 2}.get(variant, data)
    )
    structure = replace(
        build_structure(0, 4 if variant == "concatenated" else 2), provenance={"model": "/SECRET/model"}
    )
    text = msaf_camhsa.dumps(structure, "html", audio=audio)
    [chunk] = extract_chunks(text)
    assert "SECRET" not in text and b"SECRET" not in chunk
    is_copied = any(chunk[len(chunk) // 2 + offset :][:16] in data for offset in (0, 24))
    assert is_copied == (variant in ("id3", "ape", "m4a"))


@pytest.mark.parametrize(("name", "codec"), [("a.mp3", "libmp3lame"), ("a.flac", "flac")])
def test_to_html_omits_audio_after_the_structure(tmp_path, name, codec):
    audio = write_audio(tmp_path / name, generate_sweep(20, SAMPLE_RATE), SAMPLE_RATE, codec)
    assert len(extract_chunks(msaf_camhsa.dumps(build_structure(0, 1), "html", audio=audio))) == 1


def test_to_html_rejects_long_truncated_or_missing_audio(tmp_path):
    audio = write_audio(tmp_path / "half.mp3", generate_sweep(4, SAMPLE_RATE), SAMPLE_RATE)
    with pytest.raises(InputError, match=r"half\.mp3: .* at most 2 hours"):
        msaf_camhsa.dumps(build_structure(0, 7201), "html", audio=audio)
    audio.write_bytes(audio.read_bytes()[: audio.stat().st_size // 2])
    with pytest.raises(InputError, match=r"half\.mp3: .*truncated"):
        msaf_camhsa.dumps(build_structure(0, 4), "html", audio=audio)
    with pytest.raises(InputError, match="needs the audio"):
        msaf_camhsa.dumps(build_song(), "html")
