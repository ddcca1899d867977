"""The rules by which commands replace files, independent of any command."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from msaf_camhsa import InputError
from msaf_camhsa.export import manifest
from msaf_camhsa.export.manifest import Output, OutputSource, ProtectedFileError
from msaf_camhsa.export.records import get_record_path
from msaf_camhsa.export.staging import remove_abandoned_temp_paths

RECORD_OF_FORMAT_1 = """
{"format": 1, "result": "a.lab", "command": "analyze", "source": {"path": "/music/a.mp3", "stamp": [5,
1799458401301306331, 1799458401301306331], "sha256":
"a7937b64b8caa58f03721bb6bacf5c78cb235febe0e70b1b84cd99541461a08e"}, "recipe": {"detail": [0, 1]}, "files": {"":
{"sha256": "f6a214f7a5fcda0c2cee9660b7fc29f5649e3c68aad48e20e950137c98913a68", "stamp": [6, 1799458401306260482]}},
"replaced": {}}
"""


def build_output(track="a.mp3", path="out/a.lab", command="analyze", **options):
    return Output(Path(path), command, OutputSource(track), {"detail": (0, 1)}, **options)


def build_directory_output(**options):
    return build_output(path="out/a.sections", pieces=r"\d\d ", **options)


def write_output(output, contents="result"):
    """Write `contents`: the text of a file, or a directory's texts by file name."""
    texts = contents if isinstance(contents, dict) else {"": contents}
    with output.write_atomically() as temp_path:
        for name, text in texts.items():
            (temp_path / name).write_text(text)


def read_directory():
    return {file.name: file.read_text() for file in Path("out/a.sections").iterdir()}


@pytest.fixture(autouse=True)
def tracks():
    Path("a.mp3").write_text("first")
    Path("b.mp3").write_text("other")


def write_user_file():
    Path("out").mkdir()
    Path("out/a.lab").write_text("user")


def write_and_edit_keeping_size_and_mtime():
    write_output(build_output())
    status = os.stat("out/a.lab")
    Path("out/a.lab").write_text("RESULT")
    os.utime("out/a.lab", ns=(status.st_atime_ns, status.st_mtime_ns))


def write_with_record(**changes):
    write_output(build_output())
    record_path = get_record_path(Path("out/a.lab"))
    record_path.write_text(json.dumps(json.loads(record_path.read_text()) | changes))


@pytest.mark.parametrize(
    ("write_previous_file", "reason"),
    [
        (write_user_file, "no record"),
        (write_and_edit_keeping_size_and_mtime, "edited"),
        (lambda: write_output(build_output("b.mp3")), "result for .*b.mp3"),
        (lambda: write_output(build_output(b"piped")), "standard input"),
        (lambda: write_output(build_output(command="convert")), "written by convert"),
        (lambda: write_with_record(files=[1]), "no record"),
        (lambda: write_with_record(format=3), "no record"),
    ],
)
def test_output_replaces_protected_file_only_with_overwrite(write_previous_file, reason):
    write_previous_file()
    previous_text = Path("out/a.lab").read_text()
    with pytest.raises(ProtectedFileError, match=rf"a\.lab: .*{reason}.*--overwrite"):
        write_output(build_output(), "new")
    assert Path("out/a.lab").read_text() == previous_text
    write_output(build_output(overwrite=True), "new")
    assert Path("out/a.lab").read_text() == "new"


def test_output_protects_user_file_restored_after_overwrite():
    write_user_file()
    write_output(build_output(overwrite=True))
    Path("out/a.lab").write_text("user")
    with pytest.raises(ProtectedFileError):
        build_output().check()


def test_output_keeps_file_created_while_writing():
    with pytest.raises(ProtectedFileError), build_output().write_atomically() as temp_path:
        temp_path.write_text("new")
        Path("out/a.lab").write_text("user")
    assert Path("out/a.lab").read_text() == "user"


def test_output_is_stale_but_replaceable_after_source_or_dependencies_change():
    write_output(build_output())
    assert build_output().is_current()
    assert not replace(build_output(), dependencies={"detail": 1}).is_current()
    assert not build_output("b.mp3").is_current()
    Path("a.mp3").write_text("fresh")
    os.utime("a.mp3", (0, 0))
    assert not build_output().is_current()
    write_output(build_output(), "new")
    write_output(build_output(command="convert"), "corrected")


def test_is_current_hashes_moved_files_once(monkeypatch):
    write_output(build_output())
    shutil.copytree("out", "copy", copy_function=shutil.copyfile)
    os.rename("a.mp3", "moved.mp3")
    assert build_output("moved.mp3", "copy/a.lab").is_current()
    monkeypatch.setattr(manifest, "hash_file", None)
    assert build_output("moved.mp3", "copy/a.lab").is_current()


def test_is_current_accepts_record_of_format_1():
    """The record is the one that version 0.1.0 wrote for this output, except for the track's directory."""
    write_user_file()
    Path("out/a.lab").write_text("result")
    record_path = get_record_path(Path("out/a.lab"))
    record_path.parent.mkdir()
    record_path.write_text(RECORD_OF_FORMAT_1.replace('"/music/a.mp3"', json.dumps(os.path.abspath("a.mp3"))))
    assert not replace(build_output(), dependencies={"detail": 1}).is_current()
    assert build_output().is_current()
    assert Path.cwd().name not in record_path.read_text()
    Path("a.mp3").write_text("edited, and so identified by its path")
    write_output(build_output(), "new")


def test_directory_output_removes_previous_files_and_keeps_user_files():
    write_output(build_directory_output(), {"01 A": "a", "02 B": "b", "03 C": "c"})
    Path("out/a.sections/notes").write_text("user")
    assert build_directory_output().is_current()
    Path("out/a.sections/02 B").unlink()
    assert not build_directory_output().is_current()
    write_output(build_directory_output(), {"01 D": "d"})
    assert read_directory() == {"01 D": "d", "notes": "user"}
    with pytest.raises(ProtectedFileError, match="notes"):
        write_output(build_directory_output(), {"notes": "new"})
    Path("out/a.sections/09 old").write_text("unrecorded")
    with pytest.raises(ProtectedFileError, match="09 old"):
        build_directory_output().check()
    write_output(build_directory_output(overwrite=True), {"01 E": "e"})
    assert read_directory() == {"01 E": "e", "notes": "user"}


@pytest.mark.parametrize("rename_count", range(3))
def test_output_can_be_rewritten_after_interruption(rename_count, monkeypatch):
    write_output(build_directory_output(), {"01 A": "a", "02 B": "b", "03 C": "c"})
    rename = Path.replace
    remaining_renames = iter(range(rename_count))

    def rename_until_interrupted(path, target):
        if next(remaining_renames, None) is None:
            raise KeyboardInterrupt
        return rename(path, target)

    output = replace(build_directory_output(), dependencies={})
    texts = {"01 A": "x", "02 B": "y"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", rename_until_interrupted)
        write_output(output, texts)
    assert not output.is_current()
    write_output(output, texts)
    assert read_directory() == texts


def test_failed_write_names_output_and_keeps_previous_file():
    write_output(build_output())
    with pytest.raises(InputError, match=r"a\.lab: cannot be written: No space"), build_output().write_atomically():
        raise OSError(28, "No space left on device")
    assert build_output().is_current()
    assert len(os.listdir("out/.msaf-camhsa")) == 1


def test_staging_directory_is_kept_while_its_process_runs_and_removed_after_a_kill():
    code = """
import pathlib, sys
from msaf_camhsa.export.staging import create_staging_directory
with create_staging_directory(pathlib.Path("out")) as directory:
    (directory / "partial").touch()
    print(directory, flush=True)
    sys.stdin.read()
"""
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        staging_directory = Path(process.stdout.readline().strip())
        os.utime(staging_directory, (0, 0))
        remove_abandoned_temp_paths(Path("out"))
        assert (staging_directory / "partial").exists()
        process.kill()
        process.wait()
    write_output(build_output())
    assert os.listdir("out/.msaf-camhsa") == [get_record_path(Path("out/a.lab")).name]


def test_temp_paths_without_lock_are_removed_by_age():
    for name in ("old.part", "recent.part"):
        Path("out/.msaf-camhsa", name, "a.sections").mkdir(parents=True)
    Path("out/.msaf-camhsa/.record.part").touch()
    for name in ("old.part", ".record.part"):
        os.utime(Path("out/.msaf-camhsa", name), (0, 0))
    remove_abandoned_temp_paths(Path("out"))
    assert os.listdir("out/.msaf-camhsa") == ["recent.part"]
