"""Fixtures and helpers for the browser tests of the HTML player.

They run in Chromium, or in Firefox if the environment variable TEST_BROWSER is "firefox".

PYTEST_DONT_REWRITE, because the tests import this module before they load it as a plugin.
"""

import io
import json
import os
import shutil
import time
from dataclasses import replace
from typing import NamedTuple

import av
import numpy as np
import pytest
from browser_drivers import TIMEOUT_SECONDS, launch_chromium, launch_firefox
from PIL import Image

import msaf_camhsa
from msaf_camhsa.structure import Segment, Structure

IS_FIREFOX = os.environ.get("TEST_BROWSER") == "firefox"
SECTION_STARTS = [0, 0.25, 8.25, 16.25, 24.25, 32.25, 39.75]
# Replaces the AudioContext with an offline one whose clock only the test advances, so that load changes no result.
MANUAL_AUDIO_CLOCK = """{
  const setTimer = setTimeout.bind(window);
  const { decodeAudioData } = BaseAudioContext.prototype;
  const { start, stop } = AudioBufferSourceNode.prototype;
  const endTimes = new Map();
  let context;
  let clock = 0;
  let decodeCount = 0;
  window.AudioContext = function ({ sampleRate }) {
    context = new OfflineAudioContext(2, 30 * sampleRate, sampleRate);
    return Object.defineProperties(context, {
      currentTime: { get: () => clock }, state: { value: "running" }, resume: { value: async () => {} },
    });
  };
  BaseAudioContext.prototype.decodeAudioData = function (bytes) {
    decodeCount++;
    return decodeAudioData.call(this, bytes).finally(() => decodeCount--);
  };
  AudioBufferSourceNode.prototype.start = function (when) {
    endTimes.set(this, when + this.buffer.duration);
    start.call(this, when);
  };
  AudioBufferSourceNode.prototype.stop = function (when = clock) {
    if (endTimes.has(this)) endTimes.set(this, Math.min(when, endTimes.get(this)));
    stop.call(this, when);
  };
  const waitForDecoder = async () => {
    do await new Promise(resolve => setTimer(resolve)); while (decodeCount);
  };
  window.advanceClock = async seconds => {
    await waitForDecoder();
    for (const target = clock + seconds; clock < target;) {
      clock = Math.min(clock + 1, target);
      for (const [source, endTime] of [...endTimes]) {
        if (endTime <= clock && endTimes.delete(source)) source.onended();
      }
      await waitForDecoder();
    }
  };
  window.renderOutput = async () => {
    const samples = (await context.startRendering()).getChannelData(0);
    return samples.subarray(0, Math.round(clock * context.sampleRate)).join();
  };
}"""


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float

    @property
    def center(self):
        return self.x + self.width / 2, self.y + self.height / 2


class PlayerPage:
    """A browser tab that shows a player. An element is addressed by a CSS selector and an index among its matches."""

    def __init__(self, tab, is_phone):
        self.tab = tab
        self.is_phone = is_phone
        self.evaluate = tab.evaluate

    def open(self, path):
        self.tab.navigate(path.as_uri())

    def query(self, selector, expression):
        """Return the value of `expression` for each `element` that matches."""
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map(element => {expression})")

    def get_texts(self, selector):
        return [" ".join(text.split()) for text in self.query(selector, "element.innerText")]

    def get_text(self, selector):
        return self.get_texts(selector)[0]

    def is_visible(self, selector):
        return any(self.query(selector, "element.checkVisibility()"))

    def is_enabled(self, action):
        return self.query(f"[data-action={action}]", "element.ariaDisabled") == ["false"]

    def get_box(self, selector, index=0):
        rectangle = self.query(selector, "element.getBoundingClientRect()")[index]
        return Box(*(rectangle[field] for field in Box._fields))

    def get_pixels(self, box):
        image = Image.open(io.BytesIO(self.tab.capture_screenshot())).convert("L")
        return np.asarray(image.crop((box.x, box.y, box.x + box.width, box.y + box.height)), int)

    def get_starts(self, level="sections"):
        return self.evaluate(f"session.structure.{level}.map(segment => segment.start)")

    def get_track_x(self, seconds):
        track = self.get_box("#track")
        return track.x + track.width * seconds / self.evaluate("duration")

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not self.evaluate(condition):
            assert time.monotonic() < deadline, f"timed out waiting for {condition}"
            time.sleep(0.03)

    def wait_for_frame(self):
        self.evaluate("new Promise(resolve => requestAnimationFrame(() => requestAnimationFrame(resolve)))")

    def click(self, selector, index=0):
        """Scroll to an element, check that nothing covers it, and click or tap its centre."""
        x, y, is_hit = self.evaluate(f"""(() => {{
            const element = document.querySelectorAll({json.dumps(selector)})[{index}];
            element.scrollIntoView({{ block: "nearest", inline: "nearest" }});
            const {{ x, y, width, height }} = element.getBoundingClientRect();
            const center = [x + width / 2, y + height / 2];
            return [...center, element.contains(document.elementFromPoint(...center))];
        }})()""")
        assert is_hit, f"{selector} is hidden or covered"
        self.click_point(x, y)

    def click_point(self, x, y):
        if self.is_phone:  # the click event follows a tap asynchronously
            self.evaluate("window.hasClicked = false, addEventListener('click', () => { hasClicked = true; }, true)")
        self.tab.click_point(x, y, is_touch=self.is_phone)
        if self.is_phone:
            self.wait_until("hasClicked")

    def drag(self, start_x, end_x, y, *, releases=True):
        self.tab.send_pointer("down", start_x, y, is_touch=self.is_phone)
        for x in np.linspace(start_x, end_x, 4)[1:].tolist():
            self.tab.send_pointer("move", x, y, is_touch=self.is_phone)
        if releases:
            self.tab.send_pointer("up", end_x, y, is_touch=self.is_phone)

    def drag_handle(self, index, seconds, *, releases=True):
        x, y = self.get_box(".handle i", index).center
        self.drag(x, self.get_track_x(seconds), y, releases=releases)

    def press(self, *shortcuts):
        for shortcut in shortcuts:
            keys = shortcut.split("+") if shortcut != "+" else [shortcut]
            for key in keys:
                self.tab.send_key(key, is_down=True)
            for key in reversed(keys):
                self.tab.send_key(key, is_down=False)

    def focus(self, selector):
        self.query(selector, "element.focus()")

    def select_option(self, selector, value):
        self.query(selector, f"(element.value = {value}, element.dispatchEvent(new Event('change')))")

    def rename(self, index, label, *, function=None, with_repeats=False):
        self.click("td.edit button", index)
        self.query("#label", "(element.focus(), element.select())")
        self.tab.type_text(label)
        if function:
            self.click(f"#function-choices [value={function}]")
        if with_repeats:
            self.click("#rename-all")
        self.click("#rename .primary")

    def seek(self, seconds):
        self.evaluate(f"session.seek({seconds})")

    def advance_clock(self, seconds):
        """Advance the manual audio clock, and return the playhead's time."""
        return self.evaluate(f"advanceClock({seconds}).then(() => session.time)")

    def download(self, suffix, directory):
        return self.tab.save_download(lambda: self.click(f"[data-download={suffix}]"), directory)

    def warns_on_leaving(self):
        return self.evaluate("!dispatchEvent(new Event('beforeunload', { cancelable: true }))")


def generate_sweep(seconds, sample_rate):
    """Return stereo samples, shape (samples, 2), in which no two moments are alike even after compression."""
    times = np.arange(round(seconds * sample_rate))[:, None] / sample_rate
    return (0.4 * np.sin(2 * np.pi * times * (np.array([200, 310]) + 8 * times))).astype(np.float32)


def write_audio(path, samples, sample_rate, codec="libmp3lame", tags=None, container_options=None, **codec_options):
    if codec == "libmp3lame" and "flags" not in codec_options:
        codec_options["abr"] = "1"
    layout = "mono" if samples.shape[1] == 1 else "stereo"
    with av.open(str(path), "w", options=container_options) as container:
        container.metadata.update(tags or {})
        stream = container.add_stream(codec, sample_rate, codec_options, layout=layout)
        frame = av.AudioFrame.from_ndarray(samples.astype(np.float32).reshape(1, -1), "flt", layout)
        frame.sample_rate = sample_rate
        frame.pts = 0
        container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def build_song():
    """Return 40 s at 120 BPM between two very short silences. Each section has a vocal and an instrumental phrase."""
    sections = (
        Segment(0, 0.25, "Z", "silence", 1.0, 0.0),
        Segment(0.25, 8.25, "A", "verse", 0.8, 0.5, "F# minor", -12.6),
        Segment(8.25, 16.25, "B", "chorus", 0.9, 0.5, "A major", -12.6),
        Segment(16.25, 24.25, "A", "verse", 0.7, 0.5, "F# minor", -12.6),
        Segment(24.25, 32.25, "B", "chorus", 0.6, 0.5, "A major", -12.6),
        Segment(32.25, 39.75, "C", "instrumental", 0.5, 0.5, "F# minor", -12.6),
        Segment(39.75, 40, "Z", "silence", 1.0, 0.0),
    )
    phrases = [sections[0]]
    for section in sections[1:-1]:
        phrases.append(replace(section, end=section.start + 4, vocals=1.0, loudness=-10.0))
        phrases.append(replace(section, start=section.start + 4, label="D", vocals=0.0, loudness=-20.0))
    beats = tuple(np.arange(0.25, 39.7, 0.5).tolist())
    grid = {"beats": beats, "downbeats": beats[::4], "tempo": 120, "beats_per_bar": 4}
    return Structure(40, sections, (*phrases, sections[-1]), **grid, key="F# minor", loudness=-12.6)


def write_page(structure, audio):
    path = audio.with_suffix(".html")
    msaf_camhsa.save(structure, path, audio=audio)
    return path


@pytest.fixture(scope="session")
def song_page(tmp_path_factory):
    audio = write_audio(tmp_path_factory.mktemp("page") / "song.mp3", generate_sweep(40, 16000), 16000)
    return write_page(build_song(), audio)


@pytest.fixture
def write_song_page(song_page, tmp_path):
    """Return a function that writes the page of any structure, with the song's audio."""

    def write_song_page(structure, stem="song"):
        audio = tmp_path / f"{stem}.mp3"
        shutil.copy(song_page.with_suffix(".mp3"), audio)
        return write_page(structure, audio)

    return write_song_page


@pytest.fixture(scope="module")
def open_tab():
    with launch_firefox() if IS_FIREFOX else launch_chromium() as open_tab:
        yield open_tab


@pytest.fixture
def open_page(open_tab):
    """Return a function that opens a page. The test fails if a page throws an error or sends a network request."""
    tabs = []

    def open_page(path=None, script="", *, is_phone=False, has_manual_clock=True):
        tab = open_tab(is_phone)
        tabs.append(tab)
        tab.resize(390 if is_phone else 1280, 800)
        tab.add_init_script((MANUAL_AUDIO_CLOCK if has_manual_clock else "") + script)
        page = PlayerPage(tab, is_phone)
        if path:
            page.open(path)
        return page

    yield open_page
    errors = []
    for tab in tabs:
        tab.evaluate("(() => { try { localStorage.clear(); } catch {} })()")
        errors += tab.errors
        tab.close()
    assert not errors, errors
