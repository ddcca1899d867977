"""The output options of `analyze` and `convert`."""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from ..errors import InputError, check_target_length
from ..formats import COLLECTIONS, FORMATS, TEXT_FORMATS
from .options import PATH_TYPE, overwrite_option

CLICKS = "clicks"
SECTIONS = "sections"
CHORUS = "chorus"
PREVIEW = "preview"
LOOP = "loop"
RETARGETED = "retargeted"
INTERVALS = "intervals"
AUDIO_OUTPUTS = (CLICKS, SECTIONS, CHORUS, PREVIEW, LOOP, RETARGETED)
_CLIP_FORMATS = ("wav", "flac", "mp3", "m4a")
_MULTI_TRACK_TEXT_FORMATS = ("json", "jsonl", "csv", *COLLECTIONS)

_OPTIONS = (
    click.option(
        "--format", "-f", "formats", multiple=True, metavar="FORMAT", help=f"{', '.join(FORMATS)}; repeatable."
    ),
    click.option(
        "--output",
        "-o",
        "output_directory",
        type=PATH_TYPE,
        metavar="DIR",
        help="Write DIR/<stem>.<format>; json by default.",
    ),
    click.option("--clicks", is_flag=True, help="Write the track with clicks on its boundaries and beats."),
    click.option("--cut-sections", is_flag=True, help="Write each section as an audio file."),
    click.option("--cut-chorus", is_flag=True, help="Write the most typical sung chorus, as a loop."),
    click.option(
        "--cut-preview", type=float, metavar="SECONDS", help="Write the best excerpt of this length, with fades."
    ),
    click.option("--cut-loop", is_flag=True, help="Write the most seamless loop of whole bars, with loop points."),
    click.option(
        "--retarget", type=float, metavar="SECONDS", help="Write the track edited to this length, and its intervals."
    ),
    click.option(
        "--cut-format", default="wav", metavar="FORMAT", help=f"The clips' format: {', '.join(_CLIP_FORMATS)}."
    ),
    overwrite_option,
)


@dataclass(frozen=True)
class OutputRequest:
    """The validated output options of a command line.

    Attributes:
        output_formats: Members of `FORMATS` and `AUDIO_OUTPUTS`, and `INTERVALS` with `RETARGETED`. Empty for a table.
        output_directory: None for standard output.
        preview_seconds: The preview's length, if `PREVIEW` is requested.
        retarget_seconds: The edit's length, if `RETARGETED` is requested.
        clip_format: The clips' file suffix, without the dot.
        overwrite: Replace protected files too.
    """

    output_formats: tuple[str, ...]
    output_directory: Path | None
    preview_seconds: float | None
    retarget_seconds: float | None
    clip_format: str
    overwrite: bool

    @property
    def printed_format(self) -> str | None:
        """The format for standard output when there is no output directory. None for a table."""
        return self.output_formats[0] if self.output_formats else None

    def resolve_directory(self, track_count: int) -> OutputRequest:
        """Return the request with the working directory as its output directory, if it cannot be printed."""
        if self.output_directory is not None or not self.output_formats:
            return self
        printable_formats = TEXT_FORMATS if track_count == 1 else _MULTI_TRACK_TEXT_FORMATS
        is_printable = len(self.output_formats) == 1 and self.output_formats[0] in printable_formats
        if "html" in self.output_formats and sys.stdout.isatty():  # the HTML player embeds megabytes of audio
            is_printable = False
        return self if is_printable else replace(self, output_directory=Path.cwd())


def _build_request(
    formats: Sequence[str],
    output_directory: Path | None,
    clicks: bool,
    cut_sections: bool,
    cut_chorus: bool,
    cut_preview: float | None,
    cut_loop: bool,
    retarget: float | None,
    cut_format: str,
    overwrite: bool,
) -> OutputRequest:
    output_formats = [name.lower() for name in formats]
    if unknown_formats := set(output_formats) - set(FORMATS):
        raise InputError(f"unknown format {min(unknown_formats)!r}; choose from {', '.join(FORMATS)}")
    clip_format = cut_format.lower()
    if clip_format not in _CLIP_FORMATS:
        raise InputError(f"unknown --cut-format {clip_format!r}; choose from {', '.join(_CLIP_FORMATS)}")
    if cut_preview is not None and not cut_preview > 0:
        raise InputError(f"--cut-preview takes a positive number of seconds, not {cut_preview}")
    if cut_loop and clip_format not in ("wav", "flac"):
        raise InputError(f"--cut-loop needs --cut-format wav or flac, since {clip_format} has no exact loop points")
    if retarget is not None:
        check_target_length("--retarget", retarget)
    audio_flags = {
        CLICKS: clicks,
        SECTIONS: cut_sections,
        CHORUS: cut_chorus,
        PREVIEW: cut_preview is not None,
        LOOP: cut_loop,
        RETARGETED: retarget is not None,
        INTERVALS: retarget is not None,
    }
    output_formats += [name for name, is_requested in audio_flags.items() if is_requested]
    if not output_formats and output_directory is not None:
        output_formats = ["json"]
    return OutputRequest(
        tuple(dict.fromkeys(output_formats)), output_directory, cut_preview, retarget, clip_format, overwrite
    )


def add_output_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the output options to a command, which receives them as one `OutputRequest` in its `request` parameter."""

    @functools.wraps(command)
    def run_command(**options: Any) -> None:
        output_options = {name: options.pop(name) for name in inspect.signature(_build_request).parameters}
        command(request=_build_request(**output_options), **options)

    decorated_command: Callable[..., None] = run_command
    for add_option in reversed(_OPTIONS):
        decorated_command = add_option(decorated_command)
    return decorated_command
