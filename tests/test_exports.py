"""Each export format, checked with an independent reader."""

import codecs
import csv
import io
import itertools
import json
import re
import typing
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from xml.etree import ElementTree

import av
import jams
import jsonschema
import mido
import mir_eval
import numpy as np
import pytest
import soundfile
from command import pop_song, write_tones
from helpers import encode
from pyrekordbox.rbxml import RekordboxXml

from msaf_camhsa import InputError, Segment, Structure, dumps, load, save
from msaf_camhsa.export.keys import to_camelot, to_rekordbox_tonality
from msaf_camhsa.formats import COLLECTIONS, TEXT_FORMATS, TextFormat

NAMES = ["Verse 1", "a=b; #c \\", '<&"Début">', "two\nlines\x1b", "=1+1", "サビ $x^$"]
SINGLE_LINE_NAMES = [name.replace("\n", " ").replace("\x1b", "") for name in NAMES]


def build_named_structure(names=NAMES):
    sections = tuple(Segment(float(start), start + 1.0, name) for start, name in enumerate(names))
    return Structure(len(names), sections, ())


def build_song_with_keys():
    """Return the pop song in F# minor, with a last chorus in G# minor."""
    song = pop_song()
    sections = tuple(
        replace(section, key="G# minor" if index == 4 else "F# minor", loudness=-10.0 - index)
        for index, section in enumerate(song.sections)
    )
    return replace(song, sections=sections, key="F# minor", loudness=-12.34)


def build_steady_structure(first_beat, tempo=140, pickup_count=0):
    beats = tuple((first_beat + 60 / tempo * np.arange(64)).tolist())
    duration = beats[-1] + 1
    return Structure(duration, (Segment(0, duration, "A"),), (), None, beats, beats[pickup_count::4], tempo, 4)


def generate_performance(seed):
    """Generate up to three songs with different tempos, pickups, drift, irregular bars and pauses between them."""
    rng = np.random.default_rng(seed)
    time = rng.choice([0, 0.2, 0.3, 2.2, 40])
    main_bar_length = int(rng.choice([3, 4]))
    beats, downbeats = [], []
    for _ in range(rng.integers(1, 4)):
        period = rng.uniform(0.3, 0.9)
        drift = rng.choice([0, 0.004])
        pickup_length = rng.integers(main_bar_length)
        bar_lengths = [pickup_length, *rng.choice([main_bar_length, 2, 5], 12, p=[0.8, 0.1, 0.1])]
        for bar_index, bar_length in enumerate(bar_lengths):
            if bar_index:
                downbeats.append(time)
            for _ in range(bar_length):
                beats.append(time)
                time += period
                period += drift * rng.normal()
        time += rng.uniform(2, 30)
    boundaries = sorted({0.0, *rng.choice(downbeats, 4), rng.uniform(0, time), time})
    sections = tuple(Segment(float(start), float(end), "A") for start, end in itertools.pairwise(boundaries))
    beats, downbeats = (tuple(map(float, times)) for times in (beats, downbeats))
    return Structure(time, sections, (), None, beats, downbeats, 120.0, main_bar_length)


def get_max_distance(times, grid):
    return np.abs(np.subtract.outer(times, grid)).min(axis=1).max()


@pytest.mark.parametrize("audio", [b"RIFF", io.BytesIO(b"RIFF")])
def test_dumps_and_save_reject_audio_that_is_not_a_path(audio):
    with pytest.raises(InputError, match="audio must be the track's path"):
        dumps(pop_song(), "html", audio=audio)
    with pytest.raises(InputError, match="audio must be the track's path"):
        save(pop_song(), "song.html", audio=audio)


def test_text_format_type_lists_every_text_format():
    assert set(typing.get_args(TextFormat)) == set(TEXT_FORMATS)


def test_bars_counts_between_downbeats_in_any_meter():
    waltz_then_march = Structure(14, (), (), None, tuple(range(14)), (1, 4, 7, 11), 60, 4)
    spans = (1, 7), (0, 7), (7, 14), (2, 3.02), (3.2, 3.8)
    assert [waltz_then_march.bars(Segment(*span, "A")) for span in spans] == [2, 2.25, 1.75, 0.25, None]


def test_json_has_every_field():
    song = build_song_with_keys()
    document = json.loads(dumps(song, "json"))
    assert document["sections"] == [vars(section) for section in song.sections]
    assert (document["beats"], document["downbeats"]) == (list(song.beats), list(song.downbeats))
    assert [document[name] for name in ("tempo", "beats_per_bar", "key", "loudness")] == [120, 4, "F# minor", -12.34]
    assert document["preview"] == {"start": 0, "end": 25}
    (line,) = dumps(song, "jsonl", audio="a.wav").splitlines()
    assert json.loads(line) == document | {"file": "a.wav"}


@pytest.mark.parametrize("output_format", ["json", "jsonl"])
def test_json_matches_the_schema_which_describes_every_field(output_format):
    schema = json.loads(files("msaf_camhsa.export").joinpath("structure.schema.json").read_text())
    for structure in (build_named_structure(), replace(build_song_with_keys(), provenance={"version": "1"})):
        document = json.loads(dumps(structure, output_format))
        jsonschema.validate(document, schema)
        assert document.keys() <= schema["properties"].keys()
        assert document["sections"][0].keys() == schema["$defs"]["segment"]["properties"].keys()
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document | {"key": "F#m"}, schema)


def test_csv_appends_key_and_loudness_to_the_released_columns():
    header, *rows = csv.reader(io.StringIO(dumps(build_song_with_keys(), "csv")))
    assert ",".join(header[:10]) == "file,level,start,end,label,function,confidence,vocals,bars,tempo"
    assert header[10:] == ["key", "loudness", "track_key", "track_loudness"]
    assert ",".join(rows[4][2:]) == "14.5,20.5,B,chorus,0.5,0.7,3.0,120.0,G# minor,-14.0,F# minor,-12.34"


@pytest.mark.parametrize("output_format", ["csv", "library"])
def test_csv_files_have_a_byte_order_mark_and_no_formula_with_any_separator(output_format):
    names = ["=1", " +1", "＠a", "a;=1", 'a;"=1', "a\n-1", "a\t＝1", "\t=1"]
    save(build_named_structure(names), f"a.{output_format}")
    data = Path(f"a.{output_format}").read_bytes()
    assert data.startswith(codecs.BOM_UTF8)
    for separator in ",;\t":
        cells = itertools.chain(*csv.reader(io.StringIO(data.decode(), newline=""), delimiter=separator))
        assert not [cell for cell in cells if re.match(r"\s*[=+\-@＝＠]", cell)]


def test_library_table_has_keys_and_pads_released_entries():
    library = COLLECTIONS["library"]
    entries = [library.entry(build_song_with_keys(), None), "/a.wav,,,1.0,,,A,verse,0.0\r\n"]
    rows = list(csv.DictReader(io.StringIO(library.joined(entries))))
    keys = [(row["key"], row["camelot"], row["loudness"]) for row in rows]
    assert keys == [("F# minor", "11A", "-12.3"), ("", "", "")]


def test_camelot_codes_follow_the_circle_of_fifths():
    for tonic in map("".join, itertools.product("CDEFGAB", ["", "#", "b"])):
        if tonic not in ("Cb", "Fb", "E#", "B#"):
            pitch_class, _ = mir_eval.key.split_key_string(f"{tonic} major")
            assert to_camelot(f"{tonic} major") == f"{(7 * pitch_class + 7) % 12 + 1}B"  # C major is 8B
            assert to_camelot(f"{tonic} minor") == f"{(7 * pitch_class + 4) % 12 + 1}A"  # C minor is 5A
    assert [*map(to_rekordbox_tonality, ["G# minor", "Gb major", "A minor"])] == ["Abm", "F#", "Am"]


@pytest.mark.parametrize("structure", [build_song_with_keys(), generate_performance(1), build_named_structure()])
def test_jams_is_valid_and_has_beats_tempo_and_key(structure):
    document = jams.load(io.StringIO(dumps(structure, "jams")), validate=True, strict=True)

    def get_observations(namespace):
        return [item for annotation in document.annotations.search(namespace=namespace) for item in annotation.data]

    beats = get_observations("^beat$")
    assert tuple(beat.time for beat in beats) == structure.beats
    assert tuple(beat.time for beat in beats if beat.value == 1) == structure.downbeats
    assert [tempo.value for tempo in get_observations("tempo")] == ([120] if structure.beats else [])
    expected_keys = [*["F#:minor"] * 5, "G#:minor", "F#:minor", "F#:minor"] if structure.key else []
    assert [key.value for key in get_observations("key_mode")] == expected_keys


class MidiReading(typing.NamedTuple):
    """A file's messages with their times, and its quarter notes and bar lines, in seconds by mido's clock."""

    events: list
    quarter_notes: np.ndarray
    bar_lines: np.ndarray

    def select_events(self, message_type):
        return [(time, message) for time, message in self.events if message.type == message_type]


def read_midi(structure):
    save(structure, "song.mid")
    file = mido.MidiFile("song.mid", charset="utf-8")
    (messages,) = file.tracks
    seconds = np.cumsum([message.time for message in file])
    positions = np.cumsum([message.time for message in messages]) / file.ticks_per_beat
    meters = {
        position: 4 * message.numerator / message.denominator
        for position, message in zip(positions, messages, strict=True)
        if message.type == "time_signature"
    }
    bar_lines = [0]
    bar_length = 4
    while bar_lines[-1] < positions[-1]:
        bar_length = meters.get(bar_lines[-1], bar_length)
        bar_lines.append(bar_lines[-1] + bar_length)
    assert meters.keys() <= set(bar_lines)
    assert seconds[-1] == pytest.approx(structure.duration, abs=0.002)
    quarter_notes = np.arange(bar_lines[1] % 1, positions[-1])
    events = list(zip(seconds, messages, strict=True))
    return MidiReading(events, np.interp(quarter_notes, positions, seconds), np.interp(bar_lines, positions, seconds))


@pytest.mark.parametrize("seed", range(30))
def test_midi_bars_markers_and_notes_follow_any_performance(seed):
    structure = generate_performance(seed)
    midi = read_midi(structure)
    starts, ends = structure.to_mir_eval()[0].T
    for message_type, expected_times in (("marker", starts), ("note_on", starts), ("note_off", ends)):
        np.testing.assert_allclose([time for time, _ in midi.select_events(message_type)], expected_times, atol=0.006)
    assert get_max_distance(structure.beats, midi.quarter_notes) < 0.006
    assert get_max_distance(structure.downbeats, midi.bar_lines) < 0.006
    assert all(15 <= mido.tempo2bpm(message.tempo) <= 480 for _, message in midi.select_events("set_tempo"))


@pytest.mark.parametrize("pickup_count", [0, 1])
@pytest.mark.parametrize("first_beat", [0, 0.03, 0.078, 0.09, 0.15, 0.3, 0.5, 1.9, 8.2])
def test_midi_opens_near_the_tempo_of_the_music(first_beat, pickup_count):
    structure = build_steady_structure(first_beat, pickup_count=pickup_count)
    midi = read_midi(structure)
    tempos = [mido.tempo2bpm(message.tempo) for _, message in midi.select_events("set_tempo")]
    assert 0.66 * 140 < tempos[0] < 1.34 * 140
    assert tempos[1:] == pytest.approx([140] * len(tempos[1:]), abs=0.05)
    assert get_max_distance(structure.downbeats[1:], midi.bar_lines) < 0.006


def test_midi_markers_have_the_captions():
    assert read_midi(pop_song()).select_events("marker")[2][1].text == "B chorus"
    markers = read_midi(build_named_structure()).select_events("marker")
    assert [message.text for _, message in markers] == SINGLE_LINE_NAMES


def read_rekordbox(structure, track):
    save(structure, "collection.xml", audio=track)
    collection = RekordboxXml("collection.xml")
    (entry,) = collection.get_tracks()
    assert collection.get_playlist("msaf-camhsa").get_tracks() == [entry.TrackID]
    return entry


@pytest.mark.parametrize("seed", range(30))
def test_rekordbox_grid_follows_any_performance(seed):
    structure = generate_performance(seed)
    tempos = read_rekordbox(structure, write_tones("a.wav", 0.1)).tempos
    beats, downbeats = [], []
    for tempo, end in zip(tempos, [*(tempo.Inizio - 0.02 for tempo in tempos[1:]), structure.duration], strict=True):
        times = np.arange(tempo.Inizio, end, 60 / tempo.Bpm)
        beats_per_bar = int(tempo.Metro.removesuffix("/4"))
        assert 1 <= tempo.Battito <= beats_per_bar
        beats += list(times)
        downbeats += list(times[(1 - tempo.Battito) % beats_per_bar :: beats_per_bar])
    assert get_max_distance(structure.beats, beats) < 0.026
    assert get_max_distance(structure.downbeats, downbeats) < 0.026


@pytest.mark.parametrize(
    ("first_beat", "expected"),
    [(0.047, (0.047, 140, 1)), (8.2, (0.057, 140, 2)), (-0.4, (0.029, 140, 2))],
)
def test_rekordbox_grid_starts_within_a_beat_of_zero(first_beat, expected):
    structure = build_steady_structure(first_beat)
    if first_beat < 0:
        structure = replace(structure, downbeats=structure.downbeats[:-1])
    tempos = read_rekordbox(structure, write_tones("a.wav", 0.1)).tempos
    assert [(tempo.Inizio, tempo.Bpm, tempo.Battito) for tempo in tempos] == [expected]


def test_rekordbox_grid_ignores_an_imprecise_first_beat():
    structure = build_steady_structure(0.3)
    structure = replace(structure, beats=(0.25, *structure.beats[1:]))
    tempos = read_rekordbox(structure, write_tones("a.wav", 0.1)).tempos
    assert [(tempo.Inizio, tempo.Bpm, tempo.Battito) for tempo in tempos] == [(0.3, 140, 1)]


def test_rekordbox_has_tags_a_location_a_key_and_named_cues():
    with soundfile.SoundFile(track := Path("a & b #1%.flac"), "w", 8000, 1) as file:
        file.artist = 'Bj\xf6rk <"&>'
        file.title = "J\xf3ga"
        file.write(np.zeros(800))
    entry = read_rekordbox(build_song_with_keys(), track)
    assert (entry.Artist, entry.Name) == ('Bj\xf6rk <"&>', "J\xf3ga")
    assert (entry.AverageBpm, entry.TotalTime, entry.Tonality) == (120, 25, "F#m")
    location = ElementTree.parse("collection.xml").find("COLLECTION/TRACK").get("Location")
    assert location == f"file://localhost{Path.cwd()}/a%20%26%20b%20%231%25.flac"
    hot_cues = [(mark.Num, mark.Start, mark.Name) for mark in entry.marks if mark.Num >= 0]
    assert hot_cues[:2] == [(0, 0.5, "A verse"), (1, 4.5, "B chorus")]
    assert [mark.Name for mark in read_rekordbox(build_named_structure(), track).marks[::2]] == SINGLE_LINE_NAMES


def test_rekordbox_cues_are_chosen_by_use():
    functions = "silence intro intro verse verse verse pre-chorus chorus chorus instrumental verse verse non-music "
    functions += "pre-chorus chorus bridge chorus outro outro silence"
    sections = tuple(
        Segment(10 * index, 10 * index + 10, function[0].upper(), function)
        for index, function in enumerate(functions.split())
    )
    beats = tuple(np.arange(10.5, 190, 0.5).tolist())
    marks = read_rekordbox(Structure(200, sections, (), None, beats, beats[::4], 120, 4), write_tones("a.wav")).marks
    assert [(mark.Num, mark.Start) for mark in marks if mark.Num >= 0] == list(
        enumerate([10.5, 30, 70, 90, 140, 150, 160, 170])
    )
    assert [mark.Start for mark in marks if mark.Num == -1] == [10.5, 30, 60, 70, 90, 100, 140, 150, 160, 170]


def test_rekordbox_marks_a_first_downbeat_within_a_section():
    marks = read_rekordbox(build_steady_structure(8.2), write_tones("a.wav", 0.1)).marks
    assert [(mark.Name, mark.Start) for mark in marks if mark.Num >= 0] == [("A", 0), ("First downbeat", 8.2)]


def pad_with_zeros(data):
    return bytes(5000) + data


def change_info_frame_mode(data):
    """Change the Info frame's channel mode from stereo or joint stereo to dual channel."""
    offset = data.index(b"Info") - 33
    return data[:offset] + b"\x80" + data[offset + 1 :]


@pytest.mark.parametrize(
    ("name", "codec", "options", "modify", "delay_samples"),
    [
        ("a.mp3", "libmp3lame", {"layout": "mono"}, bytes, 1105 + 1152),
        ("a.mp3", "libmp3lame", {"layout": "mono"}, pad_with_zeros, 1105 + 1152),
        ("a.mp3", "libmp3lame", {"layout": "stereo"}, change_info_frame_mode, 1105),
        ("a.mp3", "libmp3lame", {"options": {"write_xing": "0"}}, bytes, 0),
        ("a.m4a", "aac", {}, bytes, 1024),
        ("a.flac", "flac", {}, bytes, 0),
    ],
)
def test_rekordbox_times_include_the_decoder_delay_in_both_directions(name, codec, options, modify, delay_samples):
    track = encode(Path(name), np.zeros(4410), 44100, codec, **options)
    track.write_bytes(modify(track.read_bytes()))
    entry = read_rekordbox(pop_song(), track)
    assert entry.tempos[0].Inizio == pytest.approx(delay_samples / 44100, abs=5e-4)
    assert entry.marks[2].Start == pytest.approx(4.5 + delay_samples / 44100, abs=5e-4)
    without_comment = ElementTree.tostring(ElementTree.parse("collection.xml").getroot())
    loaded = load(without_comment, audio=track, duration=25, report=len)
    assert [section.start for section in loaded.sections[-2:]] == pytest.approx([14.5, 20.5], abs=5e-4)
    assert loaded.downbeats[:2] == pytest.approx([0.5, 2.5], abs=5e-4)


def test_rekordbox_collection_joins_released_entries():
    entry = ' Name="a" Location="file://localhost/a.wav">\n<POSITION_MARK Name="A" Start="1.000" Num="-1"/>\n</TRACK>\n'
    track = ElementTree.fromstring(COLLECTIONS["rekordbox"].joined([entry])).find("COLLECTION/TRACK")
    assert (track.get("TrackID"), track.get("Name"), track[0].get("Start")) == ("1", "a", "1.000")


def test_cue_sheet_names_the_audio_from_a_linked_directory():
    track = write_tones("music/a.wav", 0.1)
    Path("deep/er/results").mkdir(parents=True)
    Path("results").symlink_to("deep/er/results")
    save(pop_song(), "results/a.cue", audio=track)
    assert Path("results", re.search(r'FILE "(.*)"', Path("results/a.cue").read_text())[1]).samefile(track)
    with pytest.raises(InputError, match="no such file"):
        save(pop_song(), "results/a.cue", audio="missing.wav")
    with pytest.raises(InputError, match="a cue sheet cannot name a path with a double quote"):
        dumps(pop_song(), "cue", audio='12" mix.wav')


def test_ffmpeg_reads_the_chapters():
    save(build_named_structure(), "song.chapters")
    with av.open("song.chapters") as file:
        chapters = file.chapters()
    assert [chapter["metadata"]["title"].strip() for chapter in chapters] == SINGLE_LINE_NAMES
    times = [[chapter[name] * chapter["time_base"] for name in ("start", "end")] for chapter in chapters]
    assert times == [[start, start + 1] for start in range(len(NAMES))]


def test_mir_eval_reads_each_form_of_lab_caption():
    captions = {
        ("B", "chorus"): "B chorus",
        ("Verse 2", "verse"): "Verse 2",
        ("Drop", "chorus"): "Drop [chorus]",
        ("B", "Guitar solo"): "B [function: Guitar solo]",
        ("A verse", None): "A verse [no function]",
        ("", None): "[no function]",
        ("tab\there", None): "tab here",
    }
    sections = tuple(Segment(start, start + 1, *name) for start, name in enumerate(captions))
    save(Structure(len(sections), sections, ()), "a.lab")
    intervals, labels = mir_eval.io.load_labeled_intervals("a.lab")
    assert labels == list(captions.values())
    assert intervals.tolist() == [[section.start, section.end] for section in sections]


def test_preview_enters_the_sung_chorus_on_a_bar_line():
    song = pop_song()
    assert song.main_chorus is song.sections[4]
    assert song.preview(8) == (14.5, 22.5)
    assert song.preview(13) == (10.5, 23.5)  # moved back, since the music ends at 24.5 s
    assert song.preview(60) == (0, 25)
    assert replace(song, downbeats=song.beats[1::4]).preview(8) == (13, 21)
    assert replace(song, downbeats=song.downbeats[:2]).preview(8) == (14.5, 22.5)
    with pytest.raises(InputError, match="preview"):
        song.preview(0)


@pytest.mark.parametrize("seed", range(20))
def test_preview_has_the_requested_length_and_includes_the_chorus(seed):
    structure = generate_performance(seed)
    for seconds in (0.5, 10, 30, 1000):
        start, end = structure.preview(seconds)
        assert 0 <= start < end <= structure.duration
        assert end - start == pytest.approx(min(seconds, structure.duration))
        assert start - 0.07 <= structure.main_chorus.start < end
