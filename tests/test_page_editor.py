"""The HTML player's edits, drafts and downloads, in a browser."""

import itertools
import json
from dataclasses import asdict, replace
from pathlib import Path

import jams
import mido
import pytest
from browser import IS_FIREFOX, SECTION_STARTS, build_song

import msaf_camhsa
from msaf_camhsa.annotations.captions import encode_caption
from msaf_camhsa.annotations.labels import parse_function
from msaf_camhsa.display.tables import build_section_table
from msaf_camhsa.export.documents import format_caption
from msaf_camhsa.structure import FUNCTIONS, Segment, Structure, build_segments, format_label

pytest_plugins = ["browser"]

# The localStorage of a version 0.1.0 page of `build_song()` after a split, a rename, a move and a phrase merge.
RELEASED_STORAGE = json.loads((Path(__file__).parent / "stored" / "draft-1.json").read_text())
REFUSE_STORAGE = "Object.defineProperty(window, 'localStorage', { get() { throw new Error('denied'); } });"
SEEDED_RANDOM = "let seed = 1; const randomInteger = count => (seed = seed * 48271 % 2147483647) % count;"
RANDOM_EDITS = f"""(() => {{
    {SEEDED_RANDOM}
    let structure = session.structure;
    return Array.from({{ length: 600 }}, () => {{
        const level = randomInteger(3) ? "sections" : "phrases";
        const index = randomInteger(structure[level].length);
        const timeNearPhrase = structure.phrases[randomInteger(structure.phrases.length)].start + randomInteger(5) / 20;
        const time = randomInteger(2) ? randomInteger(4000) / 100 : timeNearPhrase;
        const fields = {{ label: "ABC"[randomInteger(3)], function: settings.functions[randomInteger(10)] ?? null }};
        const move = () => index && moveBoundary(structure, level, index, time);
        const edits = [
            move, move, move,
            () => splitSegment(structure, level, time),
            () => mergeSegments(structure, level, index),
            () => renameSegment(structure, level, index, fields, randomInteger(2) ? fields : {{}}),
        ];
        structure = edits[randomInteger(edits.length)]() || structure;
        return {{ sections: structure.sections, phrases: structure.phrases }};
    }});
}})()"""


def get_levels(page):
    return page.evaluate("({ sections: session.structure.sections, phrases: session.structure.phrases })")


def to_levels(structure):
    return {level: [asdict(segment) for segment in segments] for level, segments in structure.levels.items()}


def get_grid(page):
    return page.evaluate("session.grid.fields")


def test_mouse_and_keyboard_move_boundaries(open_page, song_page):
    page = open_page(song_page)
    page.drag_handle(1, 9.4)
    assert page.get_starts()[2] == 9.25 and page.get_starts("phrases")[2:5] == [4.25, 9.25, 12.25]
    # 5 of its 9 s were vocal and at -10 dBFS, and the others at -20 dBFS.
    assert page.get_texts("tbody tr")[1].endswith("56% 80% F# minor (11A) -12.2")
    page.drag_handle(1, 30)
    assert page.get_starts()[2] == 15.75  # the last beat before the next boundary
    page.drag_handle(2, 20.2, releases=False)
    assert page.get_starts()[3] == 20.25
    page.press("Escape")
    page.tab.send_pointer("up", 0, 0, is_touch=False)
    page.press("Control+z", "Control+z")
    assert page.get_starts() == SECTION_STARTS
    page.click("#snap")
    page.drag_handle(1, 9.4)
    assert page.get_starts()[2] == pytest.approx(9.4, abs=0.05)
    page.press("Control+z")
    page.click("#snap")

    page.seek(15)
    page.press("l", "b", "ArrowRight", "ArrowRight", "PageUp", "ArrowLeft", "Shift+ArrowLeft")
    assert page.get_starts()[3] == page.evaluate("session.loop.end") == 17.74
    page.press("Control+z")
    assert page.get_starts() == SECTION_STARTS and not page.is_enabled("undo")
    page.press("Control+Shift+z", "Delete")
    assert page.get_starts() == [*SECTION_STARTS[:3], *SECTION_STARTS[4:]]


def test_dragging_a_boundary_away_and_back_restores_the_phrases(open_page, song_page):
    page = open_page(song_page)
    for times in ([22.25], [20.25, 21.25], [17.25, 10.25]):
        for seconds in times:
            page.drag_handle(2, seconds)
            assert {seconds, 12.25, 20.25} <= set(page.get_starts("phrases"))
        page.drag_handle(2, 16.25)
        assert get_levels(page) == to_levels(build_song())


def test_clicks_near_a_boundary_do_not_redirect_the_arrow_keys(open_page, song_page):
    page = open_page(song_page)
    page.click_point(page.get_track_x(8.25) + 3, page.get_box("#sections").center[1])
    page.press("ArrowRight")
    page.click_point(*page.get_box(".handle i", 1).center)
    page.press("ArrowRight")
    assert page.get_starts() == SECTION_STARTS and page.evaluate("session.index") == 4


def test_finger_moves_only_a_handle_that_it_has_tapped(open_page, song_page):
    page = open_page(song_page, is_phone=True)
    page.click_point(*page.get_box(".handle i", 1).center)
    page.drag_handle(1, 12.3)
    assert page.get_starts()[2] == 12.25
    page.press("Control+z", "+")
    x, y = page.get_box(".handle i", 1).center
    page.drag(x, x - 100, y)
    if not IS_FIREFOX:  # its synthetic touches do not scroll
        page.wait_until("viewport.start > 1")
    assert page.get_starts() == SECTION_STARTS


def test_renaming_repeats_changes_their_function_only_if_one_is_selected(open_page, song_page):
    page = open_page(song_page, is_phone=True)
    page.rename(1, "A", function="intro")
    page.rename(3, "Theme", with_repeats=True)
    assert page.get_texts("td.name")[1:4:2] == ["Theme intro", "Theme verse"]
    page.rename(3, "Theme", function="bridge", with_repeats=True)
    assert page.get_texts("td.name")[1:4:2] == ["Theme bridge", "Theme bridge"]


def test_custom_names_survive_a_lab_download(open_page, song_page, tmp_path):
    page = open_page(song_page)
    labels = ["A intro", "DJ drop", "DJ break", "Last chorus", "End"]
    for index, label in enumerate(labels, 1):
        page.rename(index, label)
    expected = [(section["label"], section["function"]) for section in get_levels(page)["sections"]]
    assert expected[1:-1] == list(zip(labels, ["intro", "chorus", "verse", "chorus", "instrumental"], strict=True))
    loaded = msaf_camhsa.load(page.download("lab", tmp_path))
    assert [(section.label, section.function) for section in loaded.sections] == expected


def test_scripts_compute_captions_and_bars_as_python_does(open_page, write_song_page):
    labels = [
        "", "B", "AB'", "DJ", "A verse", "A cappella", "Verse 2", "Last chorus", "Last pre-chorus", "last post chorus",
        "Pré-refrain", "End", "Applause", "chorus", "Drop [chorus]", "x [no function]", " tab\there\n", "合唱 🎵",
    ]  # fmt: skip
    functions = [None, *FUNCTIONS, "Guitar [solo]", "Chorus"]
    segments = [Segment(0, 1, label, function) for label, function in itertools.product(labels, functions)]
    downbeats = 1, 4, 7, 11, 16, 20, 24, 26, 30, 34
    sections = build_segments([0, 1, 7, 9.5, 10, 20, 26, 35, 38.5, 40], range(9))
    structure = Structure(40, sections, (), beats=tuple(range(38)), downbeats=downbeats, beats_per_bar=4)
    page = open_page(write_song_page(structure))
    actual = page.evaluate(f"""{json.dumps([asdict(segment) for segment in segments])}.map(
        segment => [parseFunction(segment.label), formatCaption(segment, "sections"), encodeCaption(segment)])""")
    assert actual == [
        [parse_function(segment.label), format_caption(segment), encode_caption(segment)] for segment in segments
    ]
    assert page.evaluate("[0, 25, 26, 701, 702].map(formatLetter)") == list(map(format_label, [0, 25, 26, 701, 702]))
    assert page.get_texts("td.bars") == build_section_table(structure)["Bars"]
    positions = page.evaluate("analysis.beats.map((_, index) => session.grid.getBeatPosition(index))")
    assert tuple(positions) == structure.beat_positions


def test_downloads_equal_dumps_and_load_back(open_page, song_page, tmp_path):
    page = open_page(song_page)
    assert json.loads(page.download("json", tmp_path).read_bytes()) == json.loads(
        msaf_camhsa.dumps(build_song(), "json")
    )
    page.click_point(page.get_track_x(2.3), page.get_box("#waveform").center[1])
    page.press("s", "n")
    page.tab.type_text('Guitar solo, "à 2"')  # the letters are not shortcuts here
    page.press("Enter")
    page.rename(3, "Refrain", with_repeats=True)
    page.rename(4, "c")
    page.seek(35)
    page.click("[data-action=merge]")
    page.click("#grid-tools summary")
    page.click("[data-action=markDownbeat]")
    expected = ["Z silence", "A verse", 'Guitar solo, "à 2"', "Refrain", "C instrumental", "Refrain", "C instrumental"]
    assert page.get_texts("td.name") == expected

    paths = {suffix: page.download(suffix, tmp_path) for suffix in ("json", "jams", "lab", "txt")}
    assert {path.stem for path in paths.values()} == {"song"}
    edited = msaf_camhsa.load(paths["json"])
    assert to_levels(edited) == get_levels(page) and msaf_camhsa.load(paths["jams"]) == edited
    assert [section.start for section in edited.sections] == [0, 0.25, 2.25, *SECTION_STARTS[2:-1]]
    assert edited.sections[2] == Segment(2.25, 8.25, expected[2], "instrumental", None, 0.333, "F# minor", -13.98)
    assert edited.beats == build_song().beats and edited.downbeats == edited.beats[1::4]
    texts = {suffix: msaf_camhsa.dumps(edited, suffix, audio=song_page.with_suffix(".mp3")) for suffix in paths}
    for suffix in ("lab", "txt"):
        assert paths[suffix].read_text(encoding="utf-8") == texts[suffix]
    assert json.loads(paths["jams"].read_bytes()) == json.loads(texts["jams"])
    expected_document = json.loads(texts["json"])
    del expected_document["preview"]  # only Python selects it
    assert json.loads(paths["json"].read_bytes()) == expected_document
    jams.load(str(paths["jams"]), validate=True)


def test_grid_corrections_reach_midi_and_rekordbox(open_page, song_page, tmp_path):
    page = open_page(song_page)
    beats = list(build_song().beats)
    page.click("#grid-tools summary")
    page.click("[data-action=doubleTempo]")
    doubled_beats = [0.25 * index for index in range(1, 158)]
    assert get_grid(page) == {"beats": doubled_beats, "downbeats": beats[::2], "tempo": 240, "beats_per_bar": 4}
    page.click("[data-action=halveTempo]")
    assert get_grid(page) == {"beats": beats, "downbeats": beats[::4], "tempo": 120, "beats_per_bar": 4}
    page.click("[data-action=halveTempo]")
    page.select_option("#meter", 3)
    page.click("[data-action=setMeter]")
    page.seek(10.3)
    page.click("[data-action=markDownbeat]")
    page.open(song_page)
    assert get_grid(page) == {"beats": beats[::2], "downbeats": beats[2::6], "tempo": 60, "beats_per_bar": 3}
    assert "60 BPM · 3 beats per bar" in page.get_text("#summary")

    page.download("lab", tmp_path)
    assert page.warns_on_leaving()  # lab has no beats
    edited = msaf_camhsa.load(page.download("json", tmp_path))
    rekordbox_xml = msaf_camhsa.dumps(edited, "rekordbox", audio=song_page.with_suffix(".mp3"))
    assert 'Bpm="60.00' in rekordbox_xml and 'Metro="3/4"' in rekordbox_xml
    msaf_camhsa.save(edited, "song.mid")
    messages = list(mido.MidiFile("song.mid"))
    assert [message.tempo for message in messages if message.type == "set_tempo"][-1] == 1_000_000
    assert [message.numerator for message in messages if message.type == "time_signature"][-1] == 3


def test_grid_corrections_respect_pauses_and_the_playhead(open_page, write_song_page):
    first_run = [0.5 * index for index in range(24)]
    second_run = [20 + 0.5 * index for index in range(9)]
    grid = {"beats": (*first_run, *second_run), "downbeats": (*first_run[::4], *second_run[1::4]), "tempo": 120}
    page = open_page(write_song_page(Structure(40, build_segments([0, 40], "A"), (), **grid, beats_per_bar=4)))
    page.click("#grid-tools summary")
    page.click("[data-action=doubleTempo]")
    assert not [beat for beat in get_grid(page)["beats"] if 11.5 < beat < 20]
    page.press("Control+z")
    page.click("#from-playhead")
    page.seek(5)
    page.click("[data-action=markDownbeat]")
    assert get_grid(page)["downbeats"] == [0, 2, 4, 5, 7, 9, 11, 20.5, 22.5]
    page.seek(21)
    page.click("[data-action=halveTempo]")
    assert get_grid(page)["beats"] == [*first_run, 20, 20.5, 21.5, 22.5, 23.5] and get_grid(page)["tempo"] == 120


def test_draft_survives_a_reload_and_leaving_warns_until_downloaded(open_page, song_page, write_song_page, tmp_path):
    page = open_page(song_page)
    assert not page.warns_on_leaving()
    page.press("m", "Control+z")
    assert page.evaluate("localStorage.length") == 0
    page.press("m")
    page.open(song_page)
    assert len(page.get_starts()) == 6 and page.warns_on_leaving() and not page.is_visible("#other-draft")
    page.download("lab", tmp_path)
    page.open(song_page)
    assert not page.warns_on_leaving()

    page.click("[data-level=phrases]")
    page.press("m")
    page.download("lab", tmp_path)
    assert page.warns_on_leaving() and "only the sections" in page.get_text("#notice")
    assert len(msaf_camhsa.load(page.download("jams", tmp_path)).phrases) == len(build_song().phrases) - 1
    assert not page.warns_on_leaving()


def test_draft_of_another_analysis_is_offered_but_not_opened(open_page, write_song_page):
    page = open_page(write_song_page(build_song()))
    page.press("m")
    page.open(write_song_page(replace(build_song(), phrases=())))
    assert page.get_starts() == SECTION_STARTS and "a different analysis" in page.get_text("#other-draft")
    page.click("#open-draft")
    assert len(page.get_starts()) == 6 and page.is_visible("#phrases")


@pytest.mark.parametrize("has_earlier_draft", [False, True])
def test_second_tab_does_not_erase_the_draft_of_the_first(open_page, song_page, tmp_path, has_earlier_draft):
    second_page = open_page(song_page)
    if has_earlier_draft:
        second_page.rename(5, "Ending")
    first_page = open_page(song_page)
    first_page.rename(1, "First tab")
    second_page.tab.activate()
    second_page.wait_until("!document.getElementById('other-draft').hidden")
    second_page.download("json", tmp_path)
    second_page.rename(1, "Second tab")
    second_page.open(song_page)
    assert second_page.get_texts("td .letter")[1] == "Second tab"
    second_page.click("#open-draft")
    assert second_page.get_texts("td .letter")[1] == "First tab"
    second_page.click("#delete-draft")
    second_page.open(song_page)
    assert second_page.get_texts("td .letter")[1] == "First tab" and not second_page.is_visible("#other-draft")


def test_undo_after_reopening_keeps_the_draft(open_page, song_page):
    page = open_page(song_page)
    page.press("m", "m")
    draft_starts = page.get_starts()
    page.open(song_page)
    page.press("Control+z")
    assert page.get_starts() == SECTION_STARTS and page.is_visible("#other-draft")
    page.open(song_page)
    assert page.get_starts() == draft_starts
    page.press("Control+z", "m")  # a new edit clears the redo stack
    page.open(song_page)
    page.click("#open-draft")
    assert page.get_starts() == draft_starts


def test_draft_of_version_0_1_0_opens_completely(open_page, write_song_page):
    path = write_song_page(build_song())
    page = open_page(path)
    page.evaluate(f"Object.assign(localStorage, {json.dumps(RELEASED_STORAGE)})")
    page.open(path)
    [record] = map(json.loads, RELEASED_STORAGE.values())
    for level, segments in get_levels(page).items():
        for segment, stored_segment in zip(segments, record["structure"][level], strict=True):
            assert segment.keys() == asdict(Segment(0, 1, "A")).keys() and segment.items() >= stored_segment.items()
    assert page.get_texts("tbody tr")[2] == "Guitar solo à 2 0:02.3 0:08.3 3 33% F# minor (11A) -14.0"
    assert page.warns_on_leaving()
    page.open(write_song_page(Structure(40, build_segments([0, 13, 40], "AB"), ())))  # another track of that length
    assert page.get_starts() == [0, 13] and "earlier version" in page.get_text("#other-draft")


def test_minimal_structure_is_editable_when_storage_is_refused(open_page, write_song_page, tmp_path):
    page = open_page(write_song_page(Structure(40, build_segments([0, 40], "A"), ())), REFUSE_STORAGE)
    assert not page.is_visible("#levels, #phrases, #storage-warning")
    page.press("s", "m", "r", "b", *"...", "s", "b", "PageUp")
    assert page.get_starts() == [0, 1.3] and page.warns_on_leaving() and page.is_visible("#storage-warning")
    for suffix in ("json", "jams", "lab"):
        assert msaf_camhsa.load(page.download(suffix, tmp_path)) == Structure(
            40, build_segments([0, 1.3, 40], "AA"), ()
        )


def test_random_edits_keep_both_levels_contiguous_and_nested(open_page, song_page):
    structures = open_page(song_page).evaluate(RANDOM_EDITS)
    assert len({json.dumps(structure) for structure in structures}) > 200
    for structure in structures:
        for segments in structure.values():
            assert [0, *(segment["end"] for segment in segments)] == [*(segment["start"] for segment in segments), 40]
            lengths = [segment["end"] - segment["start"] for segment in segments]
            vocal_seconds = sum(segment["vocals"] * length for segment, length in zip(segments, lengths, strict=True))
            assert min(lengths) > 0.049 and vocal_seconds == pytest.approx(20, abs=0.3)
        sections = structure["sections"]
        assert {section["start"] for section in sections} <= {phrase["start"] for phrase in structure["phrases"]}
        for phrase in structure["phrases"]:
            section = next(section for section in sections if section["end"] > phrase["start"])
            assert phrase["function"] == section["function"]
