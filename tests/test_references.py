"""Reading JAMS, JSON and our own exports."""

import io
import itertools
import json
import random
import re
import shutil
from dataclasses import replace
from pathlib import Path

import jams
import numpy as np
import pytest
import soundfile
from command import run
from helpers import ROOT
from test_label_files import LABEL_FILES, get_spans, write_file

from msaf_camhsa import InputError, Segment, Structure, dumps, load, save
from msaf_camhsa.annotations.datasets import find_track_reference, list_audio_files
from msaf_camhsa.annotations.labels import parse_function, strip_variation
from msaf_camhsa.annotations.references import read_levels, read_reference
from msaf_camhsa.structure import FUNCTIONS

FUZZED_FORMATS = ("json", "jsonl", "jams", "csv", "lab", "cue", "chapters", "rekordbox")


def test_read_reference_orders_multi_segment_levels_coarse_first(tmp_path):
    rows = [(0, 5, 0), (5, 5, 0), (0, 10, 1)]
    data = [{"time": time, "duration": length, "value": {"label": "a", "level": level}} for time, length, level in rows]
    (tmp_path / "a.jams").write_text(json.dumps({"annotations": [{"namespace": "multi_segment", "data": data}]}))
    reference = read_reference(tmp_path / "a.jams")
    assert (len(reference.sections), len(reference.phrases)) == (1, 2)


def test_read_levels_matches_the_jams_library_for_every_salami_annotator(shared):
    for path in (shared / "references/SALAMI").glob("*.jams"):
        document = jams.load(str(path), validate=False)
        for namespace in ("segment_salami_upper", "segment_salami_lower"):
            for annotator, expected in enumerate(document.search(namespace=namespace)):
                actual = read_levels(path, annotator)
                assert next(iter(actual)) == "segment_salami_upper"
                assert [segment.start for segment in actual[namespace]] == [
                    observation.time for observation in expected.data if observation.duration > 0
                ]


def test_label_words_give_base_labels_and_functions():
    labels = ["VerseA\r", "verse 2", "A''", "Si", "RefrainS", "Pre-Chorus", "Main Riff"]
    assert [*map(strip_variation, labels)] == ["verse", "verse", "a", "silence", "refrain", "pre-chorus", "main riff"]
    assert [*map(parse_function, labels)] == ["verse", "verse", None, "silence", "chorus", "pre-chorus", None]


KEYS = [None, "F# minor", "C# minor", "Eb major", "B major"]
NAME_PARTS = [
    "A", "AA", "DJ", "A cappella", "drop", "End", "verse", "chorus", "Last chorus", "silence", "12", "0:10", "#", "//",
    '"Heroes"', '"', "'", "=1+1", "-", "--", "@", "＝", ",", ";", "|", "\\", "<&>", "[chorus]", "[no function]", "[",
    "]", "[function: x]", "é", "サビ", "🎵", "Total", "start", "TRACK 01 AUDIO", " ", " ", "\xa0",
]  # fmt: skip


def generate_name(rng):
    return "".join(rng.choices(NAME_PARTS, k=rng.choice([0, 1, 1, 1, 2, 3, 5]))).strip()


def generate_structure(seed):
    """Generate up to 25 sections with arbitrary names, and every field that an export can hold."""
    rng = random.Random(seed)
    times = np.cumsum([0, *(rng.uniform(0.2, 4) for _ in range(2 * rng.choice([1, 2, 3, 6, 25])))]).tolist()

    def generate_segment(start, end):
        label = generate_name(rng)
        function = rng.choice([*FUNCTIONS, "Guitar solo", *[parse_function(label)] * 5])
        vocals = rng.choice([None, rng.random()])
        return Segment(start, end, label, function, rng.random(), vocals, rng.choice(KEYS), rng.uniform(-60, 0))

    sections, phrases = (
        tuple(itertools.starmap(generate_segment, itertools.pairwise(boundaries))) for boundaries in (times[::2], times)
    )
    beats = tuple(np.arange(0.1, times[-1], 0.5).tolist())
    return Structure(
        times[-1], sections, phrases, beats=beats, downbeats=beats[1::3], tempo=120.0, beats_per_bar=3,
        key=rng.choice(KEYS), loudness=-14.5,
    )  # fmt: skip


def write_silence(path, seconds, sample_rate=100):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.zeros(round(sample_rate * seconds)), sample_rate)
    return path


def get_names(structure):
    return [(section.label, section.function) for section in structure.sections]


@pytest.mark.parametrize("output_format", ["json", "jsonl", "jams", "csv"])
def test_load_restores_every_field_for_arbitrary_names(output_format, tmp_path):
    path = tmp_path / f"a.{output_format}"
    for seed in range(40):
        structure = generate_structure(seed)
        save(structure, path, audio="#1 - song, live.mp3")
        if output_format == "csv":  # it has one row per segment, and none for beats
            structure = replace(structure, beats=(), downbeats=(), tempo=None, beats_per_bar=None)
        assert load(path, report=pytest.fail) == structure, seed


@pytest.mark.parametrize(
    ("output_format", "tolerance"),
    [("lab", 1e-6), ("txt", 1e-6), ("cue", 1 / 75), ("chapters", 1e-3), ("rekordbox", 0)],
)
def test_load_restores_sections_for_arbitrary_names(output_format, tolerance, tmp_path):
    audio = write_silence(tmp_path / "my song.wav", 1)
    for seed in range(60):
        structure = generate_structure(seed)
        loaded = load(dumps(structure, output_format, audio=audio).encode(), report=pytest.fail)
        assert get_names(loaded) == get_names(structure), seed
        np.testing.assert_allclose(loaded.to_mir_eval()[0], structure.to_mir_eval()[0], atol=tolerance)


def test_load_restores_csv_labels_that_resemble_rows_or_are_all_empty():
    for labels in (["A\n12,B", "#"], ["", ""], ["Total", "Total"]):
        sections = (Segment(0, 5, labels[0], "verse"), Segment(5, 9, labels[1], "chorus"))
        assert load(dumps(Structure(9, sections, ()), "csv").encode()).sections == sections


def test_load_restores_the_rekordbox_grid_and_key(tmp_path):
    structure = replace(generate_structure(5), key="C# minor")
    audio = write_silence(tmp_path / "my song.wav", structure.duration)
    loaded = load(dumps(structure, "rekordbox", audio=audio).encode(), audio=audio, report=pytest.fail)
    assert (loaded.key, loaded.tempo, loaded.beats_per_bar) == ("C# minor", 120, 3)
    np.testing.assert_allclose(loaded.downbeats[:9], structure.downbeats[:9], atol=0.001)


def test_load_prefers_edited_rekordbox_cues_to_the_stored_sections(tmp_path):
    structure = Structure(8, (Segment(0, 4, "A", "verse"), Segment(4, 8, "B", "chorus")), ())
    text = dumps(structure, "rekordbox", audio=write_silence(tmp_path / "a.wav", 8))
    edited = text.replace('Name="B chorus" Type="0" Start="4.000"', 'Name="Drop" Type="0" Start="5.000"')
    assert get_spans(load(edited.encode()).sections) == [(0, 5, "A"), (5, 8, "Drop")]


def test_load_merges_memory_cues_and_hot_cues():
    marks = [("", 0, -1), ("intro", 0, 0), ("verse", 10, -1), ("chorus", 25, 1)]
    cues = "".join(f'<POSITION_MARK Name="{name}" Start="{start}" Num="{number}"/>' for name, start, number in marks)
    text = f'<DJ_PLAYLISTS><COLLECTION><TRACK TotalTime="40" Tonality="11A">{cues}</TRACK></COLLECTION></DJ_PLAYLISTS>'
    loaded = load(text.encode())
    assert get_spans(loaded.sections) == [(0, 10, "intro"), (10, 25, "verse"), (25, 40, "chorus")]
    assert loaded.key == "F# minor"


def test_load_reads_a_cue_title_after_its_index():
    text = 'TITLE "Album"\nTRACK 01 AUDIO\nINDEX 01 00:00:00\nTRACK 02 AUDIO\nINDEX 01 00:10:00\nTITLE "Chorus"\n'
    assert get_spans(load(text.encode(), duration=20).sections) == [(0, 10, ""), (10, 20, "Chorus")]


def test_load_reports_that_a_player_lacks_its_edits(tmp_path):
    structure = Structure(1, (Segment(0, 1, "A"),), ())
    save(structure, "a.html", audio=write_silence(tmp_path / "a.wav", 1, 8000))
    with pytest.warns(UserWarning, match=r"a\.html: .* without any edits made in the page.* download the JSON"):
        assert load("a.html") == structure


def test_convert_refuses_an_editable_player_unless_it_is_declared_unedited(tmp_path):
    save(Structure(1, (Segment(0, 1, "A"),), ()), "a.html", audio=write_silence(tmp_path / "a.wav", 1, 8000))
    status, _, stderr = run("convert", "a.html", "-f", "lab", "-o", "out")
    assert status == 1
    assert re.search(r"a\.html: .* download the JSON .* --unedited", stderr)
    assert not Path("out").exists()
    assert run("convert", "a.html", "-f", "lab", "--unedited")[:2] == (0, "0.000000\t1.000000\tA\n")
    assert run("convert", str(ROOT / "tests/stored/export-1.html"), "-f", "lab")[0] == 0  # it has no editor


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"tempo": 60}, "tempo=60 disagrees"),
        ({"tempo": 124}, "tempo=124 disagrees"),
        ({"beats_per_bar": 4}, "beats_per_bar=4 disagrees"),
        ({"beats": [-1, *np.arange(0, 20, 0.5)]}, r"1 beat\(s\) before 0 s"),
        ({"beats": [*np.arange(0, 20, 0.5), 1e12]}, r"1 beat\(s\) after the end"),
    ],
)
def test_load_corrects_and_reports_inconsistent_beats(edit, message):
    beats = tuple(np.arange(0, 20, 0.5).tolist())
    structure = Structure(20, (Segment(0, 20, "A"),), (), None, beats, beats[::3], 120, 3)
    with pytest.warns(UserWarning, match=message):
        assert load(json.dumps(json.loads(dumps(structure, "json")) | edit).encode()) == structure


def test_load_accepts_bytes_and_binary_files(tmp_path):
    data = b"0 Intro\n4 Verse\n"
    audio = write_silence(tmp_path / "a.wav", 9)
    file = io.BytesIO(data)
    file.read()
    with audio.open("rb") as audio_file:
        for source, audio_source in ((data, audio.read_bytes()), (file, audio_file)):
            assert get_spans(load(source, audio=audio_source).sections) == [(0, 4, "Intro"), (4, 9, "Verse")]
    for source, cause in ((b"", "the bytes: is empty"), (io.StringIO(), 'mode "rb"'), (3, "expected a path")):
        with pytest.raises(InputError, match=cause):
            load(source)


@pytest.mark.parametrize("output_format", ["json", "jams", "csv", "lab"])
def test_load_keeps_custom_functions_and_read_reference_maps_them(output_format, tmp_path):
    sections = (Segment(0, 5, "A", "verse"), Segment(5, 9, "B", "Guitar solo"), Segment(9, 12, "Drop", "chorus"))
    path = write_file(dumps(Structure(12, sections, ()), output_format), tmp_path, f"a.{output_format}")
    assert load(path).sections == sections
    assert [segment.function for segment in read_reference(path).sections] == ["verse", "instrumental", "chorus"]


@pytest.mark.parametrize("output_format", ["json", "jams", "csv", "lab", "cue", "html"])
def test_load_reads_the_exports_of_the_first_release(output_format, tmp_path):
    soundfile.write(tmp_path / "song.wav", np.zeros(8000), 8000)
    loaded = load(shutil.copy(ROOT / f"tests/stored/export-1.{output_format}", tmp_path))
    assert get_spans(loaded.sections) == [(0, 0.2, "A"), (0.2, 0.6, "B"), (0.6, 1, "B")]
    assert [segment.function for segment in loaded.sections] == ["silence", "pre-chorus", "chorus"]
    if output_format not in ("lab", "cue"):
        assert get_spans(loaded.phrases) == [(0, 0.2, "A"), (0.2, 0.4, "B"), (0.4, 0.6, "C"), (0.6, 1, "B")]
        assert [segment.function for segment in loaded.phrases] == ["silence", "pre-chorus", "pre-chorus", "chorus"]
        assert [segment.confidence for segment in loaded.sections] == [1, 0.5, 0.75]


def test_load_reports_gaps_and_overlaps(tmp_path):
    path = write_file("2\t12\tA\n10\t20\tB\n25\t38\tC\n", tmp_path)
    messages = []
    assert get_spans(load(path, duration=40, report=messages.append).sections) == [
        (0, 2, "(unlabelled)"), (2, 10, "A"), (10, 20, "B"), (20, 25, "(unlabelled)"), (25, 38, "C"),
        (38, 40, "(unlabelled)"),
    ]  # fmt: skip
    expected = ["line 1: overlaps line 2 by 2 s", "line 2: a gap follows, from 20 s to 25 s", "0 s to 2 s", "from 38 s"]
    assert [part in message for part, message in zip(expected, messages, strict=True)] == [True] * 4
    with pytest.warns(UserWarning, match="a.txt"):
        load(path)


def write_batch(output_format, names):
    """Write the results of several tracks to one file. Each track's label is its name."""
    structures = {name: Structure(2, (Segment(0, 2, name),), ()) for name in names}
    if output_format == "json":
        text = json.dumps([json.loads(dumps(structure, "jsonl", audio=name)) for name, structure in structures.items()])
    else:
        text = "".join(dumps(structure, output_format, audio=name) for name, structure in structures.items())
    return write_file(text, Path(), f"all.{output_format}")


@pytest.mark.parametrize("output_format", ["csv", "json", "jsonl"])
def test_load_selects_the_track_of_a_batch_after_the_library_has_moved(output_format):
    path = write_batch(output_format, ["/old/rock/01.wav", "/old/jazz/01.wav"])
    for genre in ("rock", "jazz"):
        assert load(path, audio=f"new/{genre}/01.wav", duration=2).sections[0].label == f"/old/{genre}/01.wav"
    with pytest.raises(InputError, match="holds 2 tracks"):
        load(path)


@pytest.mark.parametrize("output_format", ["csv", "jsonl"])
@pytest.mark.parametrize(
    ("names", "audio"),
    [
        (["A/01.wav"], "B/01.wav"),
        (["A/01.wav", "A/02.wav"], "B/01.wav"),
        (["gone/01.wav", "B/02.wav"], "B/01.wav"),
        (["X/CD1/01.wav", "X/CD2/01.wav"], "Y/CD1/01.wav"),
    ],
)
def test_load_never_selects_a_track_of_the_same_name_in_another_directory(output_format, names, audio):
    for name in names:
        if not name.startswith("gone"):
            write_silence(Path(name), 2.1)
    with pytest.raises(InputError, match=f"(different file from|none of which is) {audio}"):
        load(write_batch(output_format, names), audio=write_silence(Path(audio), 2))


def test_list_audio_files_warns_of_a_linked_subdirectory_with_audio(tmp_path):
    track = write_silence(tmp_path / "set/audio/a.wav", 1)
    (track.parent / "more").symlink_to(write_silence(tmp_path / "elsewhere/b.wav", 1).parent)
    with pytest.warns(UserWarning, match="more: holds audio files, and is skipped"):
        assert list_audio_files(tmp_path / "set") == [track]


def test_find_track_reference_names_an_unreadable_directory(tmp_path, monkeypatch):
    def deny_listing(directory):
        raise PermissionError(13, "Permission denied")

    (tmp_path / "references").mkdir()
    monkeypatch.setattr("os.listdir", deny_listing)
    with pytest.raises(InputError, match="references: cannot be listed: Permission denied"):
        find_track_reference(tmp_path / "audio/a.wav")


ALL_IN_ONE = {
    "path": "/music/a.wav",
    "bpm": 120,
    "beats": [0.5, 1.0, 1.5, 2.0, 2.5],
    "downbeats": [0.5, 2.0],
    "beat_positions": [1, 2, 3, 1, 2],
    "segments": [
        {"start": 0.0, "end": 0.5, "label": "start"},
        {"start": 0.5, "end": 2.0, "label": "inst"},
        {"start": 2.0, "end": 3.0, "label": "end"},
    ],
}


def test_read_reference_reads_all_in_one_json_with_its_beats(tmp_path):
    (tmp_path / "references").mkdir()
    write_file(json.dumps(ALL_IN_ONE), tmp_path / "references", "a.json")
    reference = read_reference(find_track_reference(tmp_path / "audio/a.wav"))
    assert get_spans(reference.sections) == [(0, 0.5, "start"), (0.5, 2, "inst"), (2, 3, "end")]
    assert [segment.function for segment in reference.sections] == ["silence", "instrumental", "silence"]
    assert (reference.tempo, list(reference.beat_positions)) == (120, ALL_IN_ONE["beat_positions"])


@pytest.mark.parametrize("namespace", ["beat", "beat_position"])
def test_read_reference_reads_jams_beats(namespace, tmp_path):
    document = jams.JAMS(file_metadata={"duration": 4})
    sections = jams.Annotation("segment_open")
    beats = jams.Annotation(namespace)
    sections.append(time=0, duration=4, value="A")
    for count in range(8):
        beat_position = (count + 2) % 3 + 1
        position = {"position": beat_position, "measure": 1, "num_beats": 3, "beat_units": 4}
        beats.append(time=count / 2, duration=0, value=beat_position if namespace == "beat" else position)
    document.annotations.extend([beats, sections])
    document.save(str(tmp_path / "a.jams"))
    reference = read_reference(tmp_path / "a.jams")
    assert (len(reference.beats), reference.downbeats) == (8, (0.5, 2, 3.5))
    assert (reference.tempo, reference.beats_per_bar) == (120, 3)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.jams", '{"annotations": [', "is not a readable JAMS file: .* line 1"),
        ("a.jams", '{"annotations": []}', "has segments by 0"),
        ("a.json", '{"title": "x"}', "is JSON without sections"),
        ("a.json", '{"sections": [{"start": "soon"}]}', "entry 1 of sections has 'soon' where a number belongs"),
        ("a.json", '{"sections": [{"start": 0, "end": NaN}]}', "entry 1 of sections has nan"),
        ("a.html", "<html><p>0:00 A", "is a web page, but not one of our players"),
        ("a.cue", 'FILE "gone.wav" WAVE\nTRACK 01 AUDIO\nTITLE "A"\nINDEX 01 00:00:00\n', "line 4 starts 'A'"),
        pytest.param("a.lab", "\n" * 200_001, "is past a label file's limit", id="too many lines"),
        ("a.xlsx", "PK\x03\x04\x81\x8d", "is not text"),
    ],
)
def test_load_names_an_unusable_file_and_the_cause(name, text, cause, tmp_path):
    with pytest.raises(InputError, match=f"{name}: {cause}"):
        load(write_file(text, tmp_path, name, "latin-1"))


def mutate_bytes(data, rng):
    pieces = [*(bytes([byte]) for byte in b'\t,;| "\n\r-:.#0159e[]{}\0\xff'), b"1e999", b"nan", b"null", b"9" * 30]
    for _ in range(rng.randint(1, 6)):
        start = rng.randrange(len(data) + 1)
        end = start + rng.choice([0, 0, 1, 3, 20])
        source = rng.randrange(len(data) + 1)
        data = data[:start] + rng.choice([b"", rng.choice(pieces), data[source : source + 12]]) + data[end:]
    return data


def test_load_returns_a_valid_structure_or_raises_input_error_for_fuzzed_files(tmp_path):
    rng = random.Random(0)
    path = tmp_path / "a.txt"
    audio = write_silence(tmp_path / "a.wav", 1)
    exports = [dumps(generate_structure(3), output_format, audio=audio) for output_format in FUZZED_FORMATS]
    originals = [*LABEL_FILES.values(), *exports * 3]
    loaded_count = 0
    for _ in range(600):
        path.write_bytes(mutate_bytes(rng.choice(originals).encode(), rng))
        try:
            loaded = load(path, duration=rng.choice([None, 90]), report=len)
        except InputError as error:
            assert str(error).startswith(str(path))
            assert "is not a readable TXT" not in str(error) or not path.read_bytes()[:1].isdigit()
            continue
        loaded_count += 1
        for level in filter(None, loaded.levels.values()):
            assert [segment.start for segment in level] == [0, *(segment.end for segment in level[:-1])]
            assert level[-1].end == loaded.duration <= 6 * 3600
            assert all(segment.start < segment.end for segment in level)
    assert loaded_count > 80
