"""The examples in the README and the docs run as written, and the generated page and the links are current."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT

PAGES = [ROOT / "README.md", ROOT / "docs/algorithms.md"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_python_examples_run(page, song_file):
    shutil.copy(song_file, "song.wav")
    examples = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    assert examples
    namespace = {}
    for example in examples:
        exec(example, namespace)


def test_readme_commands_run():
    text = (ROOT / "README.md").read_text("utf-8")
    commands = re.findall(r"^msaf-camhsa ((?:demo|analyze) .*)", text, re.MULTILINE)
    assert len(commands) >= 3
    for command in commands:
        arguments = shlex.split(command, comments=True)
        process = subprocess.run([sys.executable, "-m", "msaf_camhsa", *arguments], capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        assert "chorus" in process.stdout or "Wrote" in process.stderr


def test_api_reference_matches_docstrings():
    expected = runpy.run_path(str(ROOT / "docs/build_api.py"))["build_page"]()
    assert (ROOT / "docs/api.md").read_text("utf-8") == expected


def read_anchors(page):
    """Return the anchors that GitHub gives the headings of a Markdown file."""
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_link_targets_and_anchors_exist():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("weights/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target_path = page.parent / target if target else page
            assert target_path.exists(), f"{page.name}: {target}"
            assert not anchor or anchor in read_anchors(target_path), f"{page.name}: {target}#{anchor}"
