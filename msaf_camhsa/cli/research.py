"""The `compare`, `paper` and `sweep` commands."""

import functools
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from ..errors import InputError
from ..export.manifest import Output, OutputSource, check_writable
from ..utils.files import write_text
from ..utils.text import to_printable
from .messages import log_error
from .options import (
    PATH_TYPE,
    POSITIVE_INTEGER,
    assignments_option,
    cache_option,
    device_option,
    get_cache_directory,
    jobs_option,
    overwrite_option,
    parse_assignments,
    scheduler_option,
)
from .render import add_sound_options, build_sounds

_dataset_argument = click.argument("dataset", type=PATH_TYPE, help="An MSAF dataset with audio/ and references/.")
_output_option = functools.partial(
    click.option, "--output", "-o", type=PATH_TYPE, metavar="DIR", help="Where the results are saved."
)
_exact_labels_option = click.option(
    "--exact-labels", is_flag=True, help="Count Verse 1 and Verse 2, or A and A', as different parts."
)
_LABEL_NOTES = {  # by the value of --exact-labels
    False: "Labels: Verse 1 and Verse 2, or A and A', count as one part, as in training.",
    True: "Labels: Verse 1 and Verse 2, or A and A', count as different parts, as in MSAF.",
}
_DEFAULT_ALGORITHMS = ["camhsa", "qm", "sf", "foote", "olda", "scluster"]


def _repeat_option(arguments: list[str], option: str) -> list[str]:
    """Rewrite `--option a b` as `--option a --option b`, the only form that Click parses. A data set ends the list."""
    rewritten: list[str] = []
    is_in_list = False
    for argument in arguments:
        is_dataset = any(os.path.isdir(os.path.join(argument, name)) for name in ("audio", "references"))
        if argument.startswith("-") or is_dataset:
            is_in_list = argument == option
        elif is_in_list and rewritten[-1] != option:
            rewritten.append(option)
        rewritten.append(argument)
    return rewritten


class _CompareCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, _repeat_option(args, "--algorithms"))


def _parse_algorithm_settings(algorithm: str) -> dict[str, Any]:
    """Parse the settings of `ID:key=value,key=value`. A value may contain a comma or a colon, as in cuda:1."""
    _, colon, assignments = algorithm.partition(":")
    if colon and not re.match(r"\w+=", assignments):
        raise InputError(f"an algorithm is ID or ID:key=value, not {algorithm!r}")
    return parse_assignments(re.split(r"[,:](?=\w+=)", assignments) if colon else None)


@click.command(cls=_CompareCommand)
@_dataset_argument
@click.option(
    "--algorithms",
    multiple=True,
    metavar="ID...",
    help="Algorithms of this package or MSAF. sf+cnmf names a labeller, and "
    "camhsa:checkpoint=mine.safetensors gives settings. "
    f"Without this or --estimates: {' '.join(_DEFAULT_ALGORITHMS)}.",
)
@click.option(
    "--estimates",
    multiple=True,
    metavar="NAME=DIR",
    help="Another program's label files or JSON, one per track; repeatable.",
)
@assignments_option
@_exact_labels_option
@click.option("--worst", type=click.IntRange(0), default=5, help="How many of the first system's worst tracks to draw.")
@_output_option(default="comparison")
@click.option("--skip-done", is_flag=True, help="Reuse the estimates of an earlier run that are still current.")
@overwrite_option
@jobs_option
@scheduler_option
def compare(
    dataset: Path,
    algorithms: Sequence[str],
    estimates: Sequence[str],
    assignments: Sequence[str],
    exact_labels: bool,
    worst: int,
    output: Path,
    skip_done: bool,
    overwrite: bool,
    jobs: int,
    scheduler: str | None,
) -> None:
    """Score systems side by side through MSAF. Saves the scores, tables in Markdown and LaTeX, and figures."""
    from ..annotations.datasets import list_audio_files
    from ..experiments import compare as experiment
    from ..experiments.compare_files import FILE_NAMES, ComparisonFiles
    from ..experiments.compare_tables import Tables
    from ..experiments.systems import build_trials, parse_estimates_directory
    from ..utils.cluster import use_cluster

    paths = list_audio_files(dataset.absolute())
    if not algorithms and not estimates:
        algorithms = _DEFAULT_ALGORITHMS
    algorithm_settings = {algorithm: _parse_algorithm_settings(algorithm) for algorithm in algorithms or []}
    comparison = experiment.Comparison(
        build_trials(algorithm_settings, parse_assignments(assignments)),
        [parse_estimates_directory(argument, paths) for argument in estimates or []],
        output.absolute() / "estimates",
        exact_labels,
        skip_done,
        overwrite,
    )
    files = ComparisonFiles(output, dataset, overwrite=overwrite)
    with use_cluster(scheduler):
        tracks = experiment.compare(paths, comparison, n_jobs=jobs)
    failures = [failure for track in tracks.values() for failure in track.failures]
    for failure in failures:
        log_error(failure.message)
    if results := experiment.group_scores_by_system(tracks, comparison.systems):
        settings = [to_printable(f"Settings: {', '.join(assignments)}.")] if assignments else []
        tables = Tables(results, settings)
        print(tables.to_markdown())
        files.save(results, tables, tracks, worst)
        saved_names = [*FILE_NAMES, "estimates"] if algorithms else FILE_NAMES
        print(f"Saved in {to_printable(output)}: {', '.join(saved_names)}")
    if failures:
        sys.exit(1)


def _get_modification_time(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None


@contextmanager
def _record_written_outputs(outputs: list[Output]) -> Iterator[None]:
    """Check that `outputs` may be replaced, and on exit record those that the block wrote directly."""
    for output in outputs:
        output.check()
    initial_times = [_get_modification_time(output.path) for output in outputs]
    try:
        yield
    finally:
        for output, initial_time in zip(outputs, initial_times, strict=True):
            if _get_modification_time(output.path) not in (initial_time, None):
                with replace(output, overwrite=True).write_atomically() as temp_path:
                    shutil.copy(output.path, temp_path)


def _print_tables(tables: Iterable[tuple[str, str]]) -> None:
    for caption, table in tables:
        print(f"{caption}\n\n{table}\n", flush=True)


@click.command()
@click.option("--beatles", type=PATH_TYPE, help="An MSAF dataset of the Beatles.")
@click.option("--salami", type=PATH_TYPE, help="An MSAF dataset of SALAMI.")
@click.option(
    "--sources", type=PATH_TYPE, help="SALAMI's CSV of id and source. By default sources.csv in its references."
)
@click.option("--corpus", type=PATH_TYPE, help="The corpus directory, to run the tables on rendered MIDI.")
@click.option("--steps", type=POSITIVE_INTEGER, help="Training steps per model. By default the paper preset's.")
@click.option("--runs", type=POSITIVE_INTEGER, default=1, help="Seeds per method. Each ablation has one.")
@_output_option(default="paper")
@overwrite_option
@cache_option
@add_sound_options
@device_option
@jobs_option
def paper(
    beatles: Path | None,
    salami: Path | None,
    sources: Path | None,
    corpus: Path | None,
    steps: int | None,
    runs: int,
    output: Path,
    overwrite: bool,
    cache: Path | None,
    fonts: Sequence[Path],
    packages: Path | None,
    device: str | None,
    jobs: int,
) -> None:
    """Train and print the CAMHSA-GMM paper's tables with its published scores."""
    datasets = {name: path for name, path in {"beatles": beatles, "salami": salami, "corpus": corpus}.items() if path}
    if not datasets:
        raise InputError("give --beatles, --salami or --corpus")
    if corpus and not find_spec("symusic"):
        raise InputError("--corpus renders MIDI, which needs: pip install 'msaf-camhsa[train]'")
    from ..model.runtime import require_torch

    require_torch("paper")
    from ..experiments.protocols import Protocol

    protocol = Protocol(output.absolute(), get_cache_directory(cache), steps, device, jobs, runs)
    score_outputs = [
        Output(output / name / f"{level}.csv", "paper", OutputSource(path), overwrite=overwrite)
        for name, path in datasets.items()
        for level in ("sections", "phrases")
    ]
    with _record_written_outputs(score_outputs):
        _print_tables(protocol.run_on_datasets(beatles, salami, sources))
        if corpus:
            _print_tables(protocol.run_on_corpus(corpus.absolute(), build_sounds(fonts, packages)))


@click.command()
@_dataset_argument
@click.option("--quick", is_flag=True, help="Six i-vector instances instead of all 420.")
@click.option("--tracks", type=POSITIVE_INTEGER, help="Use only this many tracks, evenly spaced in order of name.")
@_exact_labels_option
@_output_option(default="sweep")
@overwrite_option
@cache_option
@jobs_option
def sweep(
    dataset: Path,
    quick: bool,
    tracks: int | None,
    exact_labels: bool,
    output: Path,
    overwrite: bool,
    cache: Path | None,
    jobs: int,
) -> None:
    """Rerun the GCCA and i-vector paper's sweeps. Run the same command again to resume an interrupted sweep."""
    from ..evaluation.tables import save_track_scores
    from ..experiments import sweep_tables, sweeps

    scores_output, tables_output = (
        Output(output / name, "sweep", OutputSource(dataset), overwrite=overwrite)
        for name in ("tracks.csv", "tables.md")
    )
    check_writable(output)
    scores_output.check()
    tables_output.check()
    results = sweeps.run_sweep(
        dataset.absolute(),
        [*sweeps.BASELINES, *sweeps.GCCA, *(sweeps.QUICK_GRID if quick else sweeps.IVECTOR_GRID)],
        get_cache_directory(cache) / "sweep",
        n_tracks=tracks,
        exact_labels=exact_labels,
        n_jobs=jobs,
    )
    report = f"{_LABEL_NOTES[exact_labels]}\n\n{sweep_tables.format_report(results)}\n"
    if not exact_labels:
        report, results = sweep_tables.prefix_pairwise_scores(report, results)
    print(report)
    with scores_output.write_atomically() as temp_path:
        save_track_scores(results, temp_path)
    with tables_output.write_atomically() as temp_path:
        write_text(temp_path, report)
    print(f"Saved tracks.csv and tables.md in {output}")
