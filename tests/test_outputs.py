"""The files that `analyze` and `convert` write, skip and protect."""

import csv
import dataclasses
import hashlib
import json
import os
import shutil
import sys
from pathlib import Path, PurePath, PureWindowsPath
from xml.etree import ElementTree

import pytest
import soundfile
from command import pop_song, run, stub_analysis, write_tones
from helpers import run_python

import msaf_camhsa
from msaf_camhsa.cli import analyze
from msaf_camhsa.cli.options import PATH_SETTINGS
from msaf_camhsa.cli.tracks import strip_common_ancestor
from msaf_camhsa.formats import FORMATS
from msaf_camhsa.model.checkpoint import get_pretrained_path
from msaf_camhsa.settings import Settings

LABELS = "0\t2\tVerse 1\n2\t6\tThe drop / AC:DC\n"


@pytest.fixture
def analyzed_names(monkeypatch):
    return stub_analysis(monkeypatch)


def read_csv_rows(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


@pytest.mark.parametrize(
    ("user_file", "options"),
    [("s.lab", "-f lab"), ("s.chorus.wav", "--cut-chorus"), ("s.sections/01 A verse.wav", "--cut-sections")],
)
def test_analyze_reports_and_keeps_user_file_and_writes_other_outputs(user_file, options, analyzed_names):
    Path("m", user_file).parent.mkdir(exist_ok=True)
    Path("m", user_file).write_text("user")
    arguments = f"analyze m -o m -j 1 -f json {options}".split()
    status, _, stderr = run(*arguments)
    assert (status, Path("m", user_file).read_text()) == (1, "user")
    assert f"error: m/{user_file}: exists" in stderr
    assert Path("m/s.json").exists()
    assert run(*arguments, "--overwrite")[0] == run(*arguments)[0] == 0
    assert Path("m", user_file).read_bytes() != b"user"
    assert analyzed_names == ["s.wav", "t.wav"] * 3


def test_analyze_neither_replaces_nor_shadows_reference(analyzed_names):
    Path("d/references").mkdir(parents=True)
    shutil.move("m", "d/audio")
    Path("d/references/s.lab").write_text(LABELS)
    for _ in range(2):
        status, _, stderr = run(*"analyze d/audio -o d/references -f jams -f lab -j 1".split())
        assert (status, stderr.count("error: d/references/s."), stderr.count("error")) == (1, 2, 2)
    assert sorted(path.name for path in Path("d/references").glob("[!.]*")) == ["s.lab", "t.jams", "t.lab"]
    assert Path("d/references/s.lab").read_text() == LABELS


def test_analyze_keeps_result_of_other_track_with_same_stem(analyzed_names):
    run("analyze", "m/s.wav", "-o", "out")
    for options in ([], ["--skip-done"]):
        status, _, stderr = run("analyze", "other/s.wav", "-o", "out", *options)
        assert status == 1
        assert "is the result for another input, named s.wav" in stderr
    provenance = json.loads(Path("out/s.json").read_text())["provenance"]
    assert provenance["audio_sha256"] == hashlib.sha256(Path("m/s.wav").read_bytes()).hexdigest()
    assert provenance["models"]["checkpoint"] == hashlib.sha256(get_pretrained_path("camhsa").read_bytes()).hexdigest()
    assert len(analyzed_names) == 1


def test_skip_done_skips_only_complete_and_current_outputs(analyzed_names):
    def count_analyses(*options):
        analyzed_names.clear()
        assert run(*"analyze m -o out -j 1 -f lab --cut-sections --skip-done".split(), *options)[0] == 0
        return len(analyzed_names)

    assert count_analyses() == 2
    assert count_analyses() == count_analyses("--detail", 0) == count_analyses("--device", "cpu") == 0
    os.utime(write_tones("m/s.wav", 25, 500), (0, 0))
    assert count_analyses() == 1
    Path("out/t.sections/02 B chorus.wav").unlink()
    assert count_analyses() == 1
    assert count_analyses("--detail", 1) == count_analyses() == count_analyses("--cut-format", "flac") == 2
    assert {path.suffix for path in Path("out/s.sections").iterdir()} == {".flac"}
    for name, pretrained_name in {"checkpoint": "camhsa", "detector": "detector"}.items():
        shutil.copy(get_pretrained_path(pretrained_name), name)
    options = "--checkpoint checkpoint --set detector=detector --cut-format flac".split()
    assert count_analyses(*options) == 0
    for name in ("checkpoint", "detector"):
        Path(name).write_text("retrained")
        assert count_analyses(*options) == 2


def test_analyze_passes_options_as_settings(analyzed_names):
    stdout = run(*"analyze m/s.wav -f json --no-snap --letters -1 --sections 4".split())[1]
    expected = {"snap": False, "letters": -1, "n_sections": 4}
    assert json.loads(stdout)["provenance"]["settings"].items() >= expected.items()


def test_analyze_passes_tempo_and_meter_hints(analyzed_names, monkeypatch):
    received_settings = {}
    monkeypatch.setattr(analyze, "resolve_algorithm", lambda algorithm_id, settings: (None, None))
    monkeypatch.setattr(
        analyze, "analyze_track", lambda _, **settings: received_settings.update(settings) or pop_song()
    )
    assert run(*"analyze m/s.wav --tempo 87.5 --beats-per-bar 7".split())[0] == 0
    assert received_settings == {"algorithm": "camhsa", "tempo": 87.5, "beats_per_bar": 7}


def test_analyze_excludes_clips_but_not_tracks_with_clip_like_names(analyzed_names):
    run(*"analyze m/s.wav -o m --clicks --cut-sections --cut-chorus --cut-preview 5".split())
    write_tones("m/my.chorus.wav")
    for output_directory in ("m", "elsewhere"):
        analyzed_names.clear()
        assert run("analyze", "m", "-o", output_directory, "-j", 1)[0] == 0
        assert analyzed_names == ["my.chorus.wav", "s.wav", "t.wav"]


def test_analyze_follows_linked_directories_once_and_reports_broken_links(analyzed_names):
    write_tones("m/z/u.wav")
    links = {"m/linked": "../other", "m/alias": "z", "other/cycle": "../m", "m/parent": "..", "m/unmounted": "../none"}
    for link, target in links.items():
        os.symlink(target, link)
    status, _, stderr = run(*"analyze m -o out -j 1".split())
    assert {path.as_posix() for path in Path("out").rglob("*.json")} == {
        "out/s.json", "out/t.json", "out/z/u.json", "out/linked/s.json",
    }  # fmt: skip
    assert (status, stderr.count("error")) == (1, 1)
    assert "m/unmounted: is a link" in stderr


def test_analyze_reports_unreadable_directory_and_analyses_other_tracks(analyzed_names, monkeypatch):
    write_tones("m/private/u.wav")
    scan_directory = os.scandir

    def deny_private_directory(path):  # the superuser ignores modes
        if str(path).endswith("private"):
            raise PermissionError(13, "Permission denied")
        return scan_directory(path)

    monkeypatch.setattr(os, "scandir", deny_private_directory)
    status, _, stderr = run(*"analyze m -o out -j 1".split())
    assert (status, analyzed_names) == (1, ["s.wav", "t.wav"])
    assert stderr.splitlines()[-1] == "error: m/private: cannot be listed: Permission denied"


def test_outputs_and_records_contain_no_absolute_path(analyzed_names):
    formats = [f"-f{name}" for name in FORMATS if name not in ("png", "pdf")]  # these are compressed
    checkpoint = shutil.copy(get_pretrained_path("camhsa"), Path("model").absolute())
    track = Path("m/s.wav").absolute()
    assert (
        run("analyze", track, "-o", Path("out").absolute(), "--checkpoint", checkpoint, "--cut-chorus", *formats)[0]
        == 0
    )
    files = [path for path in Path("out").rglob("*") if path.is_file()]
    disclosing_names = {path.name for path in files if os.fsencode(Path.cwd().parent) in path.read_bytes()}
    assert disclosing_names == {"library.csv", "rekordbox.xml"}  # these formats locate tracks by absolute path


def test_skip_done_removes_abandoned_temp_directory(analyzed_names):
    arguments = "analyze m -o out -j 1 --skip-done".split()
    run(*arguments)
    Path("out/.msaf-camhsa/killed.part/s.json").mkdir(parents=True)
    Path("out/.msaf-camhsa/killed.lock").touch()
    run(*arguments)
    assert not list(Path("out").rglob("killed.*"))


def test_jsonl_prints_each_track_before_the_next_is_analysed(analyzed_names, monkeypatch):
    line_counts = []

    def count_printed_lines(track, **settings):
        line_counts.append(sys.stdout.buffer.getvalue().count(b"\n"))
        return pop_song()

    monkeypatch.setattr(analyze, "analyze_track", count_printed_lines)
    status, stdout, _ = run(*"analyze m other -f jsonl -j 1".split())
    assert (status, line_counts) == (0, [0, 1, 2])
    documents = [json.loads(line) for line in stdout.splitlines()]
    assert [document["file"] for document in documents] == ["m/s.wav", "m/t.wav", "other/s.wav"]
    assert documents[0]["tempo"] == 120


@pytest.mark.parametrize("suffix", ["flac", "ogg", "mp3"])
def test_library_row_contains_tags_as_text(suffix, analyzed_names):
    with soundfile.SoundFile(f"a.{suffix}", "w", 8000, 1) as file:
        file.artist = "=cmd()"
        file.title = 'One, "two"'
        file.write([0.0] * 8000)
    (row,) = csv.DictReader(run("analyze", f"a.{suffix}", "-f", "library")[1].splitlines())
    assert list(row.values())[1:7] == ["'=cmd()", 'One, "two"', "25.0", "120.0", "4", "A B A B C"]


def test_binary_format_is_written_to_working_directory(analyzed_names):
    assert run("analyze", "m/s.wav", "-f", "mid")[:2] == (0, "")
    assert Path("s.mid").read_bytes().startswith(b"MThd")


def test_html_is_printed_to_pipe_but_not_to_terminal(analyzed_names):
    assert run("analyze", "m/s.wav", "-f", "html")[1].startswith("<!doctype")
    assert run("analyze", "m/s.wav", "-f", "html", is_terminal=True)[:2] == (0, "")
    assert Path("s.html").read_text("utf-8").startswith("<!doctype")


def test_unwritable_output_directory_is_reported_before_analysis(analyzed_names):
    Path("out").write_text("a file")
    status, _, stderr = run("analyze", "m", "-o", "out/results", "-j", 1)
    assert (status, stderr.count("\n"), analyzed_names) == (1, 1, [])
    assert stderr.startswith(f"error: {Path('out/results')}: cannot be written")


def test_standard_input_gives_same_result_as_file():
    contents = write_tones("a.flac").read_bytes()
    assert run("analyze", "-", "-f", "json", stdin=contents) == run("analyze", "a.flac", "-f", "json")
    for _ in range(2):
        assert run(*"analyze - -o out -f html --cut-preview 2".split(), stdin=contents)[0] == 0
    assert soundfile.info("out/stdin.preview.wav").duration == 2
    assert "other standard input" in run(*"analyze - -o out -f html".split(), stdin=contents + b"\0")[2]
    assert run("analyze", "-", stdin=b"no audio")[2].startswith("error: standard input: ")
    assert "needs the audio file" in run("analyze", "-", "-f", "cue", stdin=contents)[2]


def test_convert_writes_every_format_with_user_labels():
    write_tones("song.wav")
    Path("user.txt").write_text(LABELS)
    formats = [f"-f{name}" for name in FORMATS]
    clip_options = "--clicks --cut-sections --cut-chorus --cut-preview 3 --cut-format flac".split()
    status, _, stderr = run("convert", "user.txt", "--audio", "song.wav", "-o", "out", *formats, *clip_options)
    assert (status, stderr.count("\n")) == (0, 1), stderr
    assert len(list(Path("out").glob("[!.]*"))) == len(FORMATS) + 4
    assert sorted(os.listdir("out/song.sections")) == ["01 Verse 1.flac", "02 The drop _ AC_DC.flac"]
    for name in "song.json song.jams song.lab song.csv song.cue song.chapters song.mid song.svg rekordbox.xml".split():
        assert b"The drop / AC:DC" in Path("out", name).read_bytes()
        assert b"Verse 1 verse" not in Path("out", name).read_bytes()


def test_convert_warns_of_gaps_and_overlaps():
    Path("user.lab").write_text("0 4 intro\n3 8 verse\n12 20 chorus\n")
    status, stdout, stderr = run("convert", "user.lab", "-f", "lab")
    assert (status, len(stdout.splitlines()), stderr.count("warning: user.lab")) == (0, 4, 2)
    assert "overlap" in stderr
    assert "gap" in stderr


def test_convert_estimates_beats_if_label_file_has_none(pristine_dataset):
    shutil.copy(pristine_dataset / "audio/b.wav", "a.wav")
    expected_tempo = msaf_camhsa.analyze("a.wav").tempo
    Path("user.lab").write_text(LABELS)
    stdout = run("convert", "user.lab", "--audio", "a.wav", "-f", "rekordbox")[1]
    collection = ElementTree.fromstring(stdout)
    assert float(collection.find(".//TEMPO").get("Bpm")) == pytest.approx(expected_tempo, abs=0.05)
    assert collection.find(".//POSITION_MARK").get("Name") == "Verse 1"
    assert run("convert", "user.lab", "--audio", "a.wav", "-f", "html", "-o", "out")[0] == 0
    assert msaf_camhsa.load("out/a.html").tempo == expected_tempo


def test_correction_replaces_analysis_and_is_then_protected(analyzed_names):
    Path("user.lab").write_text(LABELS.replace("6", "25"))
    options = "-f lab -f library -o out".split()
    assert run("analyze", "m/s.wav", *options)[0] == run("convert", "user.lab", "--audio", "m/s.wav", *options)[0] == 0
    status, _, stderr = run("analyze", "m/s.wav", *options)
    assert (status, stderr.count("was written by convert")) == (1, 2)
    assert "library.csv: the entry of m/s.wav" in stderr
    assert "Verse 1" in Path("out/s.lab").read_text()
    assert "Verse 1" in read_csv_rows("out/library.csv")[0]["form"]


@pytest.mark.parametrize(
    ("input_name", "link", "arguments"),
    [
        ("s.lab", None, "convert s.lab -f lab"),
        ("s.lab", "latest.lab", "convert latest.lab --audio m/s.wav -f lab"),
        ("v2.lab", "s.lab", "convert s.lab -f lab"),
        ("library.csv", "latest.lab", "convert latest.lab --audio m/s.wav -f library"),
        ("s.chorus.wav", "m/latest.wav", "analyze m --cut-chorus"),
        ("s.sections/01 A verse.wav", "m/latest.wav", "analyze m --cut-sections"),
    ],
)
def test_input_is_never_overwritten(input_name, link, arguments, analyzed_names):
    Path(input_name).parent.mkdir(exist_ok=True)
    Path(input_name).write_text(LABELS)
    if link:
        os.symlink(Path(input_name).absolute(), link)
    status, _, stderr = run(*arguments.split(), "-o", ".", "--overwrite")
    assert (status, Path(input_name).read_text()) == (1, LABELS)
    assert "is an input file, which is never overwritten" in stderr


def test_table_escapes_characters_missing_from_console_encoding_and_formats_stay_utf8(analyzed_names):
    track = shutil.copy("m/s.wav", "歌.wav")
    status, stdout, _ = run("analyze", track, encoding="cp1252")
    assert status == 0
    assert stdout.startswith("\\u6b4c.wav")
    assert stdout.count("\\u") == 1
    assert "歌.wav" in run("analyze", track, "-f", "csv", encoding="cp1252")[1]


def test_click_reads_argv_so_that_it_expands_patterns_on_windows(monkeypatch):
    calls = []
    monkeypatch.setattr("click.Command.main", lambda command, *args, **kwargs: sys.exit(calls.append((args, kwargs))))
    run("analyze", "*.mp3")
    assert calls == [((), {})]


@pytest.mark.parametrize(
    ("directories", "expected"),
    [
        ([r"C:\music\rock", r"c:\Music\jazz\old"], ["rock", "jazz/old"]),
        ([r"C:\music\rock", r"C:\music\jazz", r"D:\rock", r"\\nas\music\a"], ["C/rock", "C/jazz", "D", "NASMUSIC"]),
    ],
)
def test_strip_common_ancestor_separates_drives(directories, expected):
    assert strip_common_ancestor(list(map(PureWindowsPath, directories))) == list(map(PurePath, expected))


def test_cue_sheet_on_another_drive_has_absolute_path(monkeypatch):
    def raise_drive_error(path, start):
        raise ValueError("path is on mount 'C:', start on mount 'D:'")

    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", raise_drive_error)
        msaf_camhsa.save(pop_song(), "out/a.cue", audio=write_tones("a.wav"))
    assert f'FILE "{Path("a.wav").absolute()}"' in Path("out/a.cue").read_text()


def test_path_settings_lists_every_setting_that_is_a_path():
    assert PATH_SETTINGS.keys() == {field.name for field in dataclasses.fields(Settings) if "Path" in str(field.type)}


def test_scheduler_workers_receive_absolute_paths_and_write_outputs(analyzed_names, monkeypatch):
    from distributed import LocalCluster, get_worker

    received_paths = []

    def record_paths(track, checkpoint, detector, **settings):
        get_worker()  # raises outside a worker
        received_paths.extend([track, Path(checkpoint), Path(detector)])
        return pop_song()

    monkeypatch.setattr(analyze, "analyze_track", record_paths)
    for name in ("network", "2"):  # a name that is valid JSON is still a path
        Path(name).write_text("model")
    addresses = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, processes=False, **addresses) as cluster:
        arguments = "analyze m -o out --checkpoint network --set detector=2 --scheduler".split()
        status, _, stderr = run(*arguments, cluster.scheduler_address)
    assert status == 0, stderr
    assert [path.is_absolute() for path in received_paths] == [True] * 6
    assert sorted(path.name for path in Path("out").glob("*.json")) == ["s.json", "t.json"]


def test_version_option_does_not_import_analysis():
    code = "import sys, atexit; atexit.register(lambda: print('numpy' in sys.modules)); import msaf_camhsa.__main__"
    name, version, has_imported_numpy = run_python(code, "--version").split()
    assert (name, version[0].isdigit(), has_imported_numpy) == ("msaf-camhsa", True, "False")
