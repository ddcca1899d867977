"""The `fit-ivectors` command."""

import functools
import sys
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np

from ..annotations.datasets import list_audio_files
from ..audio.source import Audio
from ..errors import InputError
from ..export.manifest import Output, OutputSource
from ..qm import ivectors
from ..qm.features import compute_views
from ..qm.model_file import write_ivector_model
from ..utils.batch import Failure, run_batch
from .messages import log_error
from .options import (
    PATH_TYPE,
    jobs_option,
    overwrite_option,
)


def _compute_view(track: Path, view: str) -> np.ndarray:
    return compute_views(Audio(track), [view])[view].values


@click.command()
@click.argument("collection", type=PATH_TYPE, help="An MSAF dataset or a directory of audio. No labels are needed.")
@click.option("--output", "-o", type=PATH_TYPE, default="ivector.safetensors", help="The model to write.")
@click.option("--feature", default="cqt", help="cqt or mfcc.")
@click.option("--components", type=click.IntRange(1, 100), default=30, help="Gaussians in the background model.")
@click.option("--window", type=click.IntRange(1, 60), default=5, help="Frames of 0.2 s per i-vector.")
@click.option("--dimensions", type=click.IntRange(1, 100), default=15, help="Dimensions of each i-vector.")
@jobs_option
@overwrite_option
def fit_ivectors(
    collection: Path,
    output: Path,
    feature: str,
    components: int,
    window: int,
    dimensions: int,
    jobs: int,
    overwrite: bool,
) -> None:
    """Fit an i-vector model to a collection."""
    if feature not in ("cqt", "mfcc"):
        raise InputError(f"--feature must be cqt or mfcc, not {feature!r}")
    model_output = Output(output, "fit-ivectors", OutputSource(collection), overwrite=overwrite)
    model_output.check()
    failures = []

    def iterate_features() -> Iterator[np.ndarray]:
        job = functools.partial(_compute_view, view=feature)
        for result in run_batch(job, list_audio_files(collection.absolute()), title="Extracting features", n_jobs=jobs):
            if isinstance(result, Failure):
                failures.append(result)
                log_error(result.message)
            else:
                yield result

    excerpts = ivectors.sample_excerpts(feature, iterate_features())
    background = ivectors.fit_background(excerpts, components)
    variability = ivectors.fit_variability(excerpts, background, window=window, rank=dimensions)
    with model_output.write_atomically() as temp_path:
        write_ivector_model(temp_path, ivectors.IvectorModel(feature, window, background, variability))
    print(f"Wrote {output}")
    if failures:
        sys.exit(1)
