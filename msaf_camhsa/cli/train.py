"""`train`, `tune` and `export-graph`."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import click

from ..display.tables import format_timestamp
from ..errors import InputError
from ..evaluation.tables import format_score_line
from ..export.manifest import Output, OutputSource
from ..model.checkpoint import read_model, write_model
from ..model.runtime import require_torch
from ..utils.progress import create_progress_bar
from .options import (
    PATH_TYPE,
    POSITIVE_INTEGER,
    cache_option,
    device_option,
    get_cache_directory,
    jobs_option,
    overwrite_option,
)
from .render import add_sound_options, build_sounds

_MAX_EPOCHS = 40  # over a user's dataset
_LOG_LINE_COUNT = 20


@contextmanager
def _open_reporter(n_steps: int) -> Iterator[Callable[[int, float, dict[str, float]], None]]:
    """Yield a function that shows progress and the time left: as a bar in a terminal, and as lines in a log."""
    with create_progress_bar() as progress:
        task = progress.add_task("Training", total=n_steps)
        first_report: tuple[int, float] | None = None  # its step and time; a resumed run does not start at step 0

        def report(step: int, loss: float, scores: dict[str, float]) -> None:
            nonlocal first_report
            progress.update(task, completed=step, description=f"Training, loss {loss:.2f}")
            if first_report is None:
                first_report = step, time.monotonic()
            elif scores or (progress.disable and step % -(-n_steps // _LOG_LINE_COUNT) == 0):
                first_step, start_time = first_report
                seconds_left = (time.monotonic() - start_time) / (step - first_step) * (n_steps - step)
                timing = f"{format_timestamp(seconds_left)[:-2]} left"
                line = f"step {step}/{n_steps}  loss {loss:.2f}  {timing}  {format_score_line(scores)}"
                progress.console.print(line.rstrip(), highlight=False, soft_wrap=True)

        yield report


def _print_scores(before: dict[str, float], after: dict[str, float]) -> None:
    if before:
        print(f"  before  {format_score_line(before)}")
    print(f"  after   {format_score_line(after)}")


@click.command()
@click.argument("data", type=PATH_TYPE, help="The corpus directory, or an MSAF dataset with audio/ and references/.")
@click.option("--output", "-o", type=PATH_TYPE, default="model.safetensors", help="The checkpoint to write.")
@click.option("--preset", default="default", help="default, detector, spectnt, paper, or one of the paper's ablations.")
@click.option("--from", "start", help="Fine-tune this checkpoint, or the pretrained camhsa, spectnt or detector.")
@click.option("--steps", type=POSITIVE_INTEGER, help="By default the preset's, and at most 40 epochs of a dataset.")
@click.option("--learning-rate", type=click.FloatRange(0), help="By default the preset's, or a tenth to fine-tune.")
@click.option("--seed", default=0, help="The random seed.")
@cache_option
@add_sound_options
@device_option
@jobs_option
@overwrite_option
def train(
    data: Path,
    output: Path,
    preset: str,
    start: str | None,
    steps: int | None,
    learning_rate: float | None,
    seed: int,
    cache: Path | None,
    fonts: Sequence[Path],
    packages: Path | None,
    device: str | None,
    jobs: int,
    overwrite: bool,
) -> None:
    """Train a network. Run the same command again to resume it."""
    require_torch("train")
    from ..training import runs, sources
    from ..training.presets import get_preset

    checkpoint = read_model(start, "network", "detector") if start else None
    config = get_preset(preset, checkpoint)
    result = Output(output, "train", OutputSource(data), overwrite=overwrite)
    result.check()
    is_detector = preset == "detector"
    excluded_features = () if is_detector else ("spectrogram",)
    loader = sources.ExampleLoader(get_cache_directory(cache), config.network.feature_set, jobs, excluded_features)
    if sources.is_corpus(data):
        sounds = build_sounds(fonts, packages)
        training = loader.load_corpus(data.absolute(), config.sampling, "train", sounds)
        held_out = loader.load_corpus(data.absolute(), config.sampling, "valid", sounds)
        if config.network.feature_set == "chroma-mel":
            held_out += loader.load_real_songs(data.absolute())
    elif is_detector:
        raise InputError(f"{data}: is not the corpus directory, which the detector needs")
    else:
        training, held_out = sources.split_held_out(loader.load_dataset(data.absolute()))
        max_steps = max(_MAX_EPOCHS * len(training) // config.tracks_per_step, 1)
        config = replace(config, steps=min(config.steps, max_steps))
    default_rate = config.learning_rate / 10 if checkpoint else config.learning_rate
    config = replace(config, steps=steps or config.steps, learning_rate=learning_rate or default_rate)
    print(f"Training on {len(training)} examples, with {len(held_out)} held out", flush=True)
    with result.write_atomically() as temp_path, _open_reporter(config.steps) as report:
        outcome = runs.train(
            config,
            training,
            held_out,
            temp_path,
            progress=output.with_name(output.name + ".resume"),
            start=checkpoint,
            device=device,
            seed=seed,
            report=report,
        )
    print(f"Wrote {output}")
    if not held_out:
        print("There is no score, as that needs a second song to hold out.")
        return
    print(f"Scores on {outcome.n_scored} held out, which it neither trained on nor was tuned on:")
    _print_scores(outcome.before, outcome.after)
    if outcome.is_worse:
        print(f"The model has become worse on them. Keep {start}, or try more songs or a lower --learning-rate.")


@click.command()
@click.argument("checkpoint", help="A checkpoint of either kind, or camhsa, spectnt or detector.")
@click.argument("corpus", type=PATH_TYPE, help="The corpus directory.")
@click.option("--output", "-o", type=PATH_TYPE, required=True, help="The checkpoint to write.")
@cache_option
@add_sound_options
@device_option
@jobs_option
@overwrite_option
def tune(
    checkpoint: str,
    corpus: Path,
    output: Path,
    cache: Path | None,
    fonts: Sequence[Path],
    packages: Path | None,
    device: str | None,
    jobs: int,
    overwrite: bool,
) -> None:
    """Search a model's post-processing settings on the validation data, together with the other pretrained model."""
    require_torch("tune")
    from ..training.presets import PRESETS
    from ..training.runs import tune_model, validate_model
    from ..training.sources import ExampleLoader

    model = read_model(checkpoint, "network", "detector")
    result = Output(output, "tune", OutputSource(corpus), overwrite=overwrite)
    result.check()
    loader = ExampleLoader(get_cache_directory(cache), model.settings["feature_set"], jobs, excluded_features=())
    sampling = PRESETS["detector" if model.kind == "detector" else "default"].sampling
    examples = loader.load_corpus(corpus.absolute(), sampling, "valid", build_sounds(fonts, packages))
    examples += loader.load_real_songs(corpus.absolute())
    before = validate_model(model, examples, device)
    with result.write_atomically() as temp_path:
        tune_model(model, examples, temp_path, device)
    print(f"Wrote {output}\nScores on the {len(examples)} examples that chose the settings:")
    _print_scores(before, validate_model(read_model(output, model.kind), examples, device))


@click.command()
@click.argument("corpus", type=PATH_TYPE, help="The corpus directory.")
@click.option("--output", "-o", type=PATH_TYPE, required=True, help="The model file to write.")
@click.option("--songs", "n_songs", type=POSITIVE_INTEGER, default=1100, help="The number of augmented songs.")
@cache_option
@add_sound_options
@device_option
@jobs_option
@overwrite_option
def train_functions(
    corpus: Path,
    output: Path,
    n_songs: int,
    cache: Path | None,
    fonts: Sequence[Path],
    packages: Path | None,
    device: str | None,
    jobs: int,
    overwrite: bool,
) -> None:
    """Train the section-level model of functions on the pretrained network's sections."""
    require_torch("train-functions")
    from ..training.function_training import collect_sections, fit_function_model
    from ..training.presets import PRESETS
    from ..training.sources import ExampleLoader

    result = Output(output, "train-functions", OutputSource(corpus), overwrite=overwrite)
    result.check()
    preset = PRESETS["default"]
    loader = ExampleLoader(get_cache_directory(cache), preset.network.feature_set, jobs)
    examples = loader.load_corpus(corpus.absolute(), preset.sampling, "train", build_sounds(fonts, packages))
    songs = collect_sections(read_model("camhsa", "network"), preset, examples, n_songs, device)
    with result.write_atomically() as temp_path:
        write_model(temp_path, "functions", {}, fit_function_model(songs))
    print(f"Wrote {output}")


@click.command()
@click.argument("checkpoint", type=PATH_TYPE, help="A checkpoint of either kind.")
@overwrite_option
def export_graph(checkpoint: Path, overwrite: bool) -> None:
    """Write a checkpoint's network beside it as an ONNX graph, for songs of any length."""
    require_torch("export-graph")
    try:
        from ..model.graphs import write_graph
    except ModuleNotFoundError as error:
        raise InputError(f"exporting needs {error.name}, which the extra [train] installs") from None

    result = Output(checkpoint.with_suffix(".onnx"), "export-graph", OutputSource(checkpoint), overwrite=overwrite)
    with result.write_atomically() as temp_path:
        write_graph(read_model(checkpoint, "network", "detector"), temp_path)
    print(f"Wrote {result.path}")
