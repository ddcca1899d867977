"""The `analyze` command."""

import functools
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any

import click

from ..errors import InputError
from ..export.manifest import OutputSource, check_writable, get_package_version
from ..inference.algorithms import NetworkAlgorithm, resolve_algorithm
from ..inference.api import analyze as analyze_track
from ..inference.gpu_batch import configure_gpu_server
from ..model.checkpoint import get_pretrained_path
from ..structure import Structure
from ..utils.batch import Failure, run_batch
from ..utils.cluster import use_cluster
from ..utils.hashing import hash_input_file
from .entries import create_entry_stores, write_collection
from .garbage_collection import freeze_new_objects
from .messages import log_error, log_info
from .options import (
    PATH_SETTINGS,
    PATH_TYPE,
    assignments_option,
    device_option,
    jobs_option,
    parse_assignments,
    resolve_setting_path,
    scheduler_option,
)
from .outputs import TrackOutputs
from .planning import OutputPlanner, prepare_outputs
from .printing import TrackResult, print_results
from .request import OutputRequest, add_output_options
from .tracks import TrackListing, find_tracks

_STDIN_ARGUMENT = Path("-")
_STDIN_NAME = "standard input"


@dataclass(frozen=True)
class _Task:
    """A track to analyse. `audio` is `outputs.track`, or for standard input a temporary copy."""

    audio: Path
    source: OutputSource
    outputs: TrackOutputs


@dataclass(frozen=True)
class _TaskResult:
    """The structure if it is to be printed, and an error message for each output that was not written."""

    structure: Structure | None
    errors: list[str]


def _build_provenance(algorithm_id: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the inputs of a result other than its audio. Model files are represented by their hashes."""
    algorithm, validated_settings = resolve_algorithm(algorithm_id, settings)
    values = {name: getattr(validated_settings, name) for name in algorithm.settings if name != "device"}
    pretrained_names = dict(PATH_SETTINGS)
    if isinstance(algorithm, NetworkAlgorithm):
        pretrained_names["checkpoint"] = algorithm.weights
    model_hashes = {
        name: hash_input_file(values.pop(name) or get_pretrained_path(pretrained_name))
        for name, pretrained_name in pretrained_names.items()
        if name in values
    }
    return {"version": get_package_version(), "algorithm": algorithm_id, "models": model_hashes, "settings": values}


def _run_task(task: _Task, algorithm: Any, settings: dict[str, Any], provenance: Mapping[str, Any]) -> _TaskResult:
    outputs, errors = task.outputs.select_writable()
    if errors and not outputs.by_format:
        return _TaskResult(None, errors)
    track_provenance = {"audio_sha256": task.source.sha256, **provenance} if provenance else None
    structure = replace(analyze_track(task.audio, algorithm=algorithm, **settings), provenance=track_provenance)
    if not outputs.by_format:
        return _TaskResult(replace(structure, trace=None), [])
    return _TaskResult(None, errors + outputs.write_all(structure, task.audio))


@contextmanager
def _copy_stdin() -> Iterator[Path]:
    """Yield standard input as a temporary file, since clips decode it again and some containers need seeking."""
    if sys.stdin.isatty():
        raise InputError(f"- stands for {_STDIN_NAME}, but nothing is piped to it")
    with tempfile.TemporaryDirectory() as temp_directory:
        audio = Path(temp_directory, "stdin")
        with audio.open("wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file)
        yield audio


def _plan_tasks(planner: OutputPlanner, listing: TrackListing, *, is_stdin: bool, skip_done: bool) -> list[_Task]:
    """Return a task per track. With `skip_done`, tasks have only their stale outputs, and finished ones are omitted."""
    sources = [OutputSource(audio, is_temporary=is_stdin) for audio in listing.stems]
    planned_outputs = [
        planner.plan_outputs(None if is_stdin else audio, stem, source)
        for (audio, stem), source in zip(listing.stems.items(), sources, strict=True)
    ]
    pending_outputs = prepare_outputs(planner, planned_outputs, listing.stems, skip_done=skip_done)
    return [
        _Task(audio, source, outputs)
        for audio, source, outputs in zip(listing.stems, sources, pending_outputs, strict=True)
        if outputs.by_format or not skip_done
    ]


def _report_results(
    request: OutputRequest, tasks: Sequence[_Task], results: Iterable[_TaskResult | Failure], skipped_count: int
) -> tuple[list[str], list[Path]]:
    """Print the results, or log where they were written. JSON Lines are printed as each result arrives.

    Returns:
        The error messages, and the tracks whose analysis failed.
    """
    errors = []
    failed_tracks = []
    buffered_results = []
    success_count = 0
    for task, result in zip(tasks, results, strict=True):
        if isinstance(result, Failure):
            failed_tracks.append(task.audio)
            result = _TaskResult(None, [result.message])
        track = task.outputs.track
        errors += [message if track else message.replace(str(task.audio), _STDIN_NAME) for message in result.errors]
        if not result.errors:
            success_count += 1
        if result.structure is None:
            continue
        audio = task.audio if request.printed_format == "html" else track
        track_result = TrackResult(str(track or _STDIN_NAME), result.structure, audio)
        if request.printed_format == "jsonl":
            print_results([track_result], "jsonl")
        else:
            buffered_results.append(track_result)

    if request.output_directory is None:
        if buffered_results or len(tasks) > 1:
            print_results(buffered_results, request.printed_format, is_batch=len(tasks) > 1)
    elif success_count or skipped_count:
        skipped_text = f"; {skipped_count} were done already" if skipped_count else ""
        log_info(
            f"Wrote the outputs of {success_count} track(s) to {request.output_directory.absolute()}{skipped_text}"
        )
    return errors, failed_tracks


@click.command()
@click.argument("paths", nargs=-1, required=True, type=PATH_TYPE, metavar="FILE_OR_DIRECTORY...")
@click.option("--algorithm", "-a", default="camhsa", metavar="ID", help="One of this package's algorithms.")
@add_output_options
@click.option("--skip-done", is_flag=True, help="Skip complete outputs of the same audio, models and settings.")
@click.option(
    "--sections", "n_sections", type=int, help="Exactly this many sections. Silences under 10 s join the music."
)
@click.option("--detail", type=float, help="1 gives twice as many sections, -1 half as many.")
@click.option("--letters", type=float, metavar="N", help="Above 0 gives more different letters, below 0 fewer.")
@click.option("--tempo", type=float, metavar="BPM", help="The approximate tempo, which selects the metrical level.")
@click.option("--beats-per-bar", type=int, metavar="N", help="The number of beats in a bar, if it is known.")
@click.option("--no-snap", is_flag=True, help="Do not move boundaries onto beats.")
@click.option(
    "--checkpoint",
    type=resolve_setting_path,
    metavar="FILE",
    help="A network from `train`, instead of the pretrained one.",
)
@device_option
@assignments_option
@jobs_option
@scheduler_option
def analyze(
    paths: Sequence[Path],
    algorithm: str,
    request: OutputRequest,
    skip_done: bool,
    no_snap: bool,
    assignments: Sequence[str],
    jobs: int,
    scheduler: str | None,
    **setting_options: Any,
) -> None:
    """Print the sections of each track, or write them in other formats.

    Give audio or video files, directories of them, or - for standard input.
    """
    is_stdin = _STDIN_ARGUMENT in paths
    if is_stdin and len(paths) > 1:
        raise InputError(f"- stands for {_STDIN_NAME}, which cannot be mixed with other tracks")
    if scheduler:  # its workers have other working directories
        if is_stdin:
            raise InputError(f"the workers of --scheduler cannot read {_STDIN_NAME}")
        paths = [path.absolute() for path in paths]
        if request.output_directory:
            request = replace(request, output_directory=request.output_directory.absolute())
    settings = parse_assignments(assignments)
    settings.update({name: value for name, value in setting_options.items() if value is not None})
    if no_snap:
        settings["snap"] = False
    is_network = isinstance(resolve_algorithm(algorithm, settings)[0], NetworkAlgorithm)
    provenance = _build_provenance(algorithm, settings) if request.output_formats else {}

    with ExitStack() as stack:
        with freeze_new_objects():
            if is_stdin:
                listing = TrackListing({stack.enter_context(_copy_stdin()): PurePath("stdin")}, [])
            else:
                listing = find_tracks(paths, request.output_directory or Path())
            request = request.resolve_directory(len(listing.stems))
            if skip_done and request.output_directory is None:
                raise InputError("--skip-done needs --output DIR")
            planner = OutputPlanner("analyze", request, provenance, create_entry_stores(request))
            tasks = _plan_tasks(planner, listing, is_stdin=is_stdin, skip_done=skip_done)
        if tasks and request.output_directory:
            check_writable(request.output_directory)

        stack.enter_context(use_cluster(scheduler))
        job = functools.partial(_run_task, algorithm=algorithm, settings=settings, provenance=provenance)
        server = configure_gpu_server(settings.get("device")) if is_network else None
        results = run_batch(
            job, tasks, title="Analysing", n_jobs=jobs, get_name=lambda task: task.audio, gpu_server=server
        )
        errors, failed_tracks = _report_results(request, tasks, results, len(listing.stems) - len(tasks))

    errors = listing.errors + errors
    for message in errors:
        log_error(message.replace("\n", " "))
    for store in planner.entry_stores.values():
        write_collection(store, overwrite=request.overwrite, failed_tracks=failed_tracks)
    if errors:
        sys.exit(1)
