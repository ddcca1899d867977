"""Builds api.md from the public docstrings. Run it as `python docs/build_api.py`."""

import inspect
import re
import textwrap
from pathlib import Path

import msaf_camhsa

INTRODUCTION = """# API reference

These are the names in `msaf_camhsa`. An argument that is not listed is as described earlier.
`help()` gives each whole docstring, with errors and examples.
"""
SECTION_PATTERN = re.compile(r"^(\w+):\n((?:    .*\n|\n)+)", re.MULTILINE)


def format_signature(name, member):
    """Return `name`, followed for a function by its parameters without annotations."""
    if not inspect.isfunction(member):
        return name
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(member).parameters.values()
        if parameter.name != "self"
    ]
    return re.sub(r"<built-in function (\w+)>", r"\1", f"{name}{inspect.Signature(parameters)}")


def parse_docstring(member):
    """Return the first paragraph of the docstring of `member`, and the entries of each section by its title."""
    docstring = inspect.getdoc(member) + "\n"
    summary = " ".join(docstring.split("\n\n")[0].split())
    sections = {}
    for title, body in SECTION_PATTERN.findall(docstring):
        sections[title] = re.sub(r"\n +", " ", textwrap.dedent(body).strip()).splitlines()
    return summary, sections


def format_entry(entry):
    """Return the list item of an entry such as `name: Description.`."""
    return re.sub(r"^(\**\w+): ", r"- `\1`: ", entry)


def format_section(name, member, described_arguments):
    """Return the section of a function or class. Omit arguments in `described_arguments`, and add `audio` to it."""
    summary, sections = parse_docstring(member)
    arguments = [
        entry
        for entry in sections.get("Args", [])
        if entry not in described_arguments and not re.match(r"structure:|.*[Aa]s for `", entry)
    ]
    described_arguments.update(entry for entry in arguments if entry.startswith("audio:"))
    items = [format_entry(entry) for entry in arguments + sections.get("Attributes", [])]
    if "Returns" in sections:
        items.append(f"- Returns: {' '.join(sections['Returns'])}")
    if inspect.isclass(member):
        for attribute, value in vars(member).items():
            if not attribute.startswith("_") and (isinstance(value, property) or inspect.isfunction(value)):
                items.append(f"- `{format_signature(attribute, value)}`: {parse_docstring(value)[0]}")
    return "\n".join([f"## `{format_signature(name, member)}`\n", f"{summary}\n", *items]).strip() + "\n"


def build_page():
    """Return the text of api.md: the functions, then the classes."""
    names = sorted(msaf_camhsa.__all__, key=lambda name: (name[0].isupper(), name))
    described_arguments = set()
    sections = [format_section(name, getattr(msaf_camhsa, name), described_arguments) for name in names]
    return "\n".join([INTRODUCTION, *sections])


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(build_page(), "utf-8")
