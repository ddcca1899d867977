"""The HTML player's layout and playback controls, in a browser."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from browser import IS_FIREFOX, SECTION_STARTS, Box, build_song

import msaf_camhsa
from msaf_camhsa.display.colors import SILENCE_COLOR, get_segment_colors
from msaf_camhsa.structure import FUNCTIONS, Segment, Structure, format_label

pytest_plugins = ["browser"]

IS_TEXT_CLIPPED = """(() => {
    const range = document.createRange();
    range.selectNodeContents(element);
    const text = range.getBoundingClientRect();
    const box = element.getBoundingClientRect();
    const block = element.closest(".block").getBoundingClientRect();
    return !text.width || text.width > Math.min(block.width, box.width) + 2.5 || text.height > box.height + 2.5;
})()"""
IS_SMALL_TARGET = "element.checkVisibility() && Math.min(element.offsetWidth, element.offsetHeight) < 44"
LINE_COUNT = "(range => (range.selectNodeContents(element), range.getClientRects().length))(document.createRange())"
IS_PLAYHEAD_VISIBLE = "(x => 0 <= x && x <= innerWidth)(document.getElementById('playhead').getBoundingClientRect().x)"


def build_concert():
    """Return 19 minutes in 66 sections with 60 labels, without beats or vocals. The song's audio ends before it."""
    lengths = np.random.default_rng(0).choice([4, 8, 16, 16, 24, 32], 64)
    boundaries = (0.2 + np.append(0, lengths.cumsum()) * 1139.6 / lengths.sum()).tolist()
    music = [
        Segment(start, end, format_label(index % 60), FUNCTIONS[index % 60 % 7])
        for index, (start, end) in enumerate(itertools.pairwise(boundaries))
    ]
    sections = (Segment(0, 0.2, "Z", "silence"), *music, Segment(boundaries[-1], 1140, "Z", "non-music"))
    return Structure(1140, sections, sections)


def replace_section(structure, index, **changes):
    sections = list(structure.sections)
    sections[index] = replace(sections[index], **changes)
    return replace(structure, sections=tuple(sections))


def get_loop(page):
    return page.evaluate("session.loop && [session.loop.start, session.loop.end]")


def get_focused_name(page):
    return page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.textContent")


@pytest.mark.parametrize("is_phone", [True, False], ids=["phone", "desktop"])
def test_long_track_is_readable_and_its_controls_stay_visible(open_page, write_song_page, is_phone):
    concert = build_concert()
    page = open_page(write_song_page(concert), is_phone=is_phone)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert not any(page.query("#sections .block span span", IS_TEXT_CLIPPED)[1:-1])
    assert min(page.query("#sections .block", "element.offsetWidth")[1:-1]) >= 44
    if is_phone:
        assert not any(page.query("#player :is(button:not(.block), select, tbody tr, #overview)", IS_SMALL_TARGET))
    assert not page.is_visible("#snapping, #grid-tools, #bar-range, #vocals-row, th:is(.bars, .vocals, .key)")
    for level in concert.levels:
        colors = page.query(f"#{level} .block", "element.style.getPropertyValue('--color')")
        assert colors == get_segment_colors(concert.sections, level)
    assert page.get_texts("#phrases .block")[2] == "b"

    page.click("tbody tr", 60)
    assert page.get_text("#now") == "BH chorus"
    for selector in ("#play", "#loop", "#clock", "#now"):
        assert 0 < page.get_box(selector).center[1] < 800 < page.evaluate("scrollY")
    assert page.evaluate(IS_PLAYHEAD_VISIBLE)
    page.press("0")
    assert page.get_box("#track").width < page.evaluate("innerWidth")


def test_rename_dialog_shows_the_repeats_checkbox_despite_many_labels(open_page, write_song_page):
    page = open_page(write_song_page(build_concert()), is_phone=True)
    page.tab.resize(390, 560)
    page.press("n")
    checkbox_x, checkbox_y = page.get_box("#rename-all").center
    assert page.evaluate(f"document.elementFromPoint({checkbox_x}, {checkbox_y})?.id") == "rename-all"


def test_typed_name_wraps_in_a_wide_block(open_page, write_song_page):
    song = replace_section(build_song(), 2, label="Second big singalong with the choir")
    page = open_page(write_song_page(song))
    page.tab.resize(720, 800)
    page.wait_until("document.querySelectorAll('#sections .block')[2].offsetWidth < 150")
    page.wait_for_frame()
    assert page.query("#sections .block b", "getComputedStyle(element).writingMode")[2] == "horizontal-tb"
    assert not page.query("#sections .block b", IS_TEXT_CLIPPED)[2]


def test_phone_table_does_not_break_a_function_mid_word(open_page, write_song_page):
    song = replace_section(build_song(), 2, label="Second big singalong with the choir")
    page = open_page(write_song_page(song), is_phone=True)
    assert page.query("td .function", LINE_COUNT) == [1] * 7
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.get_texts("td.key")[2] == "A major (11B)"


def test_shortcuts_navigate_the_music_and_move_the_focus(open_page, song_page):
    page = open_page(song_page)
    assert page.get_text("#summary") == "0:40 · 5 sections · 120 BPM · 4 beats per bar · F# minor (11A) · -12.6 dBFS"
    assert page.get_texts("tbody tr")[2] == "B chorus 0:08.3 0:16.3 4 50% 90% A major (11B) -12.6"
    page.seek(0)
    page.press("l")
    assert get_loop(page) == [0.25, 8.25]
    page.press("r")
    assert get_loop(page) == [16.25, 24.25]
    page.press("Space", "l", *".....", ",")
    assert page.get_text("#bar") == "bar 10, beat 1"

    page.focus("#sections [aria-current=true]")
    page.press("r")
    assert get_focused_name(page) == "A verse, 0:00.3 to 0:08.3"
    page.focus("[data-action=next]")
    page.press("Space", "Enter", "Space", "Space", "Space")
    assert page.evaluate("session.index") == 5 and get_focused_name(page) == "Next" and not page.is_enabled("next")
    page.press("Tab", "Tab")
    assert get_focused_name(page) == "Loop" and page.evaluate("scrollY") == 0

    page.click("#sections .block", 2)
    for _ in range(4):  # a held key
        page.tab.send_key("Space", is_down=True)
        assert page.get_text("#play") == "Play"
    page.tab.send_key("Space", is_down=False)
    for key, code, expected_index in (("к", "KeyR", 4), ("r", "KeyO", 2)):  # Russian and Dvorak layouts
        event = f"new KeyboardEvent('keydown', {{ key: '{key}', code: '{code}', bubbles: true }})"
        page.evaluate(f"document.body.dispatchEvent({event})")
        assert page.evaluate("session.index") == expected_index

    page.seek(39.9)
    assert page.advance_clock(1) == 40 and page.get_text("#play") == "Play"
    page.press("Space")
    assert page.evaluate("session.time") == 0.25


def test_non_music_is_colored_skipped_and_offered_like_silence(open_page, write_song_page):
    page = open_page(write_song_page(replace_section(build_song(), 2, label="Z", function="non-music")))
    assert page.query("#sections .block", "element.style.getPropertyValue('--color')")[2] == SILENCE_COLOR
    page.press("ArrowRight")
    assert page.evaluate("session.index") == 3 and "4 sections" in page.get_text("#summary")
    page.rename(3, "Z", function="non-music")
    assert page.get_texts("td.name")[3] == "Z non-music"


@pytest.mark.parametrize("has_snap", [True, False])
def test_comma_and_period_step_one_beat_during_playback(open_page, song_page, has_snap):
    page = open_page(song_page)
    if not has_snap:
        page.click("#snap")
    page.evaluate("session.playFrom(10.25)")
    for key, expected_time in ((",", 9.75), (",", 9.25), (".", 9.75)):
        page.advance_clock(0.15)
        page.press(key)
        assert page.evaluate("session.time") == expected_time
    page.press("Space", ",", ",", ".")
    assert page.evaluate("session.time") == 9.25


@pytest.mark.parametrize("selector", ["#sections [aria-current=true]", "tr[aria-current=true] .name button"])
def test_space_pauses_after_playback_has_left_the_focused_section(open_page, song_page, selector):
    page = open_page(song_page)
    page.focus(selector)
    page.press("Space")
    paused_time = page.advance_clock(9)
    page.press("Space")
    assert page.get_text("#play") == "Play" and page.evaluate("session.time") == paused_time > 8.25
    page.press("Space")
    assert page.get_text("#play") == "Pause" and page.evaluate("session.time") == pytest.approx(paused_time)


def test_loop_takes_the_clicked_phrase_and_follows_the_level(open_page, song_page):
    page = open_page(song_page)
    page.click("#phrases .block", 10)
    page.click("#loop")
    assert get_loop(page) == [36.25, 39.75]
    page.click("[data-level=sections]")
    assert get_loop(page) == [32.25, 39.75]
    page.click("[data-level=phrases]")  # the phrase's index exceeds the section table's row count
    assert get_loop(page) == [36.25, 39.75]
    page.click("#sections .block", 2)
    assert get_loop(page) == [8.25, 16.25]


def test_seeking_does_not_move_the_loop(open_page, song_page):
    page = open_page(song_page)
    page.click("#sections .block", 2)
    page.press("l", ",", ",")
    assert get_loop(page) == [8.25, 16.25] and page.evaluate("session.time") == 7.25
    assert page.advance_clock(10.04) == pytest.approx(9.25)  # 1 s of run-up, one pass, and 1 s of the next
    page.click_point(page.get_box("#overview").x + 1, page.get_box("#overview").center[1])
    assert get_loop(page) == [8.25, 16.25] and page.advance_clock(2) > 1.9
    page.seek(20)
    assert page.advance_clock(1.04) == pytest.approx(21)


def test_bar_range_loops_from_the_inputs_and_from_a_drag(open_page, song_page):
    page = open_page(song_page)
    page.click("#first-bar")
    page.press("4", "Tab", "6", "Enter")
    assert get_loop(page) == [6.25, 12.25] and page.evaluate("session.time") == 6.25
    page.press("Space")
    assert page.advance_clock(7.04) == pytest.approx(7.25)
    page.drag(page.get_track_x(39), page.get_track_x(35), page.get_box("#waveform").center[1])
    assert get_loop(page) == [34.25, 39.75] and page.query("#bar-range input", "element.value") == ["18", "20"]
    page.click("[data-action=merge]")
    assert get_loop(page) == [34.25, 39.75]


def test_timeline_follows_the_playhead_after_rotation(open_page, write_song_page):
    page = open_page(write_song_page(build_concert()), is_phone=True)
    page.tab.resize(800, 390)
    page.wait_until("viewport.width > 700")
    page.evaluate("session.playFrom(0.8 * viewport.end)")
    page.tab.resize(390, 800)
    page.wait_until("viewport.width < 400")
    assert page.evaluate(IS_PLAYHEAD_VISIBLE)
    page.advance_clock(page.evaluate("viewport.end - session.time") + 1)
    page.wait_until(IS_PLAYHEAD_VISIBLE)


def test_double_tap_at_the_right_edge_plays_the_tapped_section(open_page, song_page):
    page = open_page(song_page, is_phone=True)
    page.press("+", "+")
    page.evaluate("viewport.scrollTo(16.25 * viewport.pixelsPerSecond - viewport.width + 25)")
    timeline = page.get_box("#timeline")
    for _ in range(2):
        page.click_point(timeline.x + timeline.width - 10, page.get_box("#sections").center[1])
    assert page.evaluate("session.time") == SECTION_STARTS[3]


@pytest.mark.skipif(IS_FIREFOX, reason="WebDriver BiDi cannot emulate media features")
@pytest.mark.parametrize("theme", [{"color_scheme": "dark"}, {"forced_colors": "active"}], ids=str)
def test_state_and_focus_are_visible_in_dark_and_forced_colors(open_page, song_page, theme):
    page = open_page()
    page.tab.page.emulate_media(**theme)
    page.open(song_page)
    block = page.get_box("#sections .block", 2)
    inactive_pixels = page.get_pixels(block)
    page.seek(16.2)
    assert (np.abs(page.get_pixels(block) - inactive_pixels)[:, :-20] > 60).sum() > 2 * block.width
    page.press("l")
    x, y, width, height = page.get_box("#loop")
    button = Box(x - 5, y - 5, width + 10, height + 10)
    pressed_pixels = page.get_pixels(button)
    text_pixels = pressed_pixels[20:34, 45:-16]
    assert 0.1 < np.mean(np.abs(text_pixels - np.median(text_pixels)) > 60) < 0.5
    page.focus("[data-action=repeat]")
    page.press("Tab")
    assert (np.abs(page.get_pixels(button) - pressed_pixels) > 150).sum() > 2 * button.width


def test_page_escapes_user_text_and_loads_back(open_page, write_song_page):
    label = "</script><!--<script>\"'&amp; $title \\ 合唱 <img src=x onerror=alert(1)>" + "w" * 80
    structure = replace_section(build_song(), 0, label=label)
    path = write_song_page(structure, "<img src=x onerror=alert(1)> $scripts &lt;")
    page = open_page(path, is_phone=True)
    assert page.get_text("h1") == page.evaluate("document.title") == path.stem
    assert page.query("tbody .letter", "element.textContent")[0] == label
    page.click("td.edit button")
    assert page.query("#label", "element.value") == [label] and page.query("img", "1") == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    with pytest.warns(UserWarning, match="edits"):
        assert msaf_camhsa.load(path) == structure
