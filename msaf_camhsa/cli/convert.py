"""The `convert` command."""

import sys
from pathlib import Path, PurePath

import click

from ..annotations.datasets import get_track_name
from ..annotations.exports import MISSING_EDITS_MESSAGE, is_editable_player
from ..annotations.references import load
from ..errors import InputError
from ..export.manifest import OutputSource, get_package_version
from .entries import create_entry_stores, write_collection
from .messages import log_error, log_info, log_warning
from .options import PATH_TYPE
from .planning import OutputPlanner, prepare_outputs
from .printing import TrackResult, print_results
from .request import AUDIO_OUTPUTS, CLICKS, PREVIEW, OutputRequest, add_output_options

_FORMATS_NEEDING_AUDIO = {"cue", "html", "rekordbox", *AUDIO_OUTPUTS}
_FORMATS_NEEDING_BEATS = {"html", "library", "mid", "rekordbox", CLICKS, PREVIEW}


@click.command()
@click.argument("file", type=PATH_TYPE)
@click.option("--audio", type=PATH_TYPE, metavar="TRACK", help="The track, for clips and the formats that refer to it.")
@click.option("--unedited", is_flag=True, help="Read an HTML player as it was exported, without the edits made in it.")
@add_output_options
def convert(file: Path, audio: Path | None, unedited: bool, request: OutputRequest) -> None:
    """Make any export or clip from a corrected result or a label file, keeping its names and times."""
    if not unedited and file.is_file() and is_editable_player(file):
        raise InputError(f"{file}: {MISSING_EDITS_MESSAGE}. If you made no edits, give --unedited")
    request = request.resolve_directory(track_count=1)
    if not audio and (unavailable_formats := _FORMATS_NEEDING_AUDIO.intersection(request.output_formats)):
        raise InputError(f"{min(unavailable_formats)} needs the track: give --audio")
    dependencies = {"version": get_package_version(), "labels_sha256": OutputSource(file).sha256}
    planner = OutputPlanner("convert", request, dependencies, create_entry_stores(request))
    stem = PurePath(get_track_name(audio) if audio else file.stem)
    outputs = planner.plan_outputs(audio, stem, OutputSource(audio or file))
    prepare_outputs(planner, [outputs], [file, audio] if audio else [file])

    structure = load(file, audio=audio, report=log_warning)
    if audio and not structure.beats and _FORMATS_NEEDING_BEATS.intersection(request.output_formats):
        from ..audio.source import Audio
        from ..editing.track import complete_structure  # loads the networks

        structure = complete_structure(structure, Audio(audio))
    if request.output_directory is None:
        print_results([TrackResult(str(file), structure, audio)], request.printed_format)
        return

    outputs, errors = outputs.select_writable()
    errors += outputs.write_all(structure, audio)
    for store in planner.entry_stores.values():
        write_collection(store, overwrite=request.overwrite)
    for message in errors:
        log_error(message.replace("\n", " "))
    if errors:
        sys.exit(1)
    log_info(f"Wrote the outputs of {file} to {request.output_directory.absolute()}")
