"""The `train-key` command."""

from collections.abc import Sequence
from pathlib import Path

import click

from ..export.manifest import Output, OutputSource
from ..model.checkpoint import write_model
from ..model.runtime import require_torch
from .options import PATH_TYPE, POSITIVE_INTEGER, overwrite_option
from .render import add_sound_options, build_sounds


@click.command()
@click.argument("corpus", type=PATH_TYPE, help="The corpus directory.")
@click.option("--output", "-o", type=PATH_TYPE, required=True, help="The model file to write.")
@click.option("--steps", type=POSITIVE_INTEGER, default=1000, help="The number of training steps.")
@add_sound_options
@overwrite_option
def train_key(
    corpus: Path, output: Path, steps: int, fonts: Sequence[Path], packages: Path | None, overwrite: bool
) -> None:
    """Train the key model on the corpus's Billboard chroma, and on rendered drums and noise."""
    require_torch("train-key")
    from ..training.key_training import fit_key_model, read_key_examples, render_unpitched_examples, score_key_model

    result = Output(output, "train-key", OutputSource(corpus), overwrite=overwrite)
    result.check()
    examples = read_key_examples(corpus, "train")
    held_out = read_key_examples(corpus, "valid")
    weights = fit_key_model(
        examples, render_unpitched_examples(build_sounds(fonts, packages).get_soundfonts("train")), steps
    )
    with result.write_atomically() as temp_path:
        write_model(temp_path, "key", {}, weights)
    print(f"Wrote {output}\nAccuracy on {len(held_out)} validation passages: {score_key_model(weights, held_out):.3f}")
