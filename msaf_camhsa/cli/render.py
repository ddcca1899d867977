"""Define the `render` command and the soundfont and package options that other commands share."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from ..training.synthesis.sounds import Sounds
from ..utils.batch import collect_results, run_batch
from .options import (
    PATH_TYPE,
    jobs_option,
    overwrite_option,
)


def add_sound_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options whose values `build_sounds` takes, as the parameters `fonts` and `packages`."""
    add_fonts = click.option(
        "--soundfont",
        "fonts",
        type=PATH_TYPE,
        multiple=True,
        help="A General MIDI soundfont instead of Debian's; repeatable. The last is held out from training.",
    )
    add_packages = click.option(
        "--sounds",
        "packages",
        type=PATH_TYPE,
        help="The directory of unpacked Debian packages with speech, loops and recordings.",
    )
    return add_fonts(add_packages(command))


def build_sounds(paths: Sequence[Path] | None, packages: Path | None = None) -> Sounds:
    """Build `Sounds` from the values of --soundfont and --sounds. A single soundfont is used for every split."""
    package_directory = packages.absolute() if packages else None
    if not paths:
        return Sounds(packages=package_directory)
    *training_fonts, held_out_font = (path.absolute() for path in paths)
    return Sounds(tuple(training_fonts) or (held_out_font,), held_out_font, package_directory)


@click.command()
@click.argument("corpus", type=PATH_TYPE, help="The corpus directory.")
@click.argument("output", type=PATH_TYPE, help="The MSAF dataset to write.")
@click.option("--collection", "collections", multiple=True, required=True, help="Such as beatles_midi; repeatable.")
@click.option("--split", "splits", multiple=True, required=True, help="train, valid or test; repeatable.")
@click.option("--one-per-song", is_flag=True, help="Only the first arrangement of each song.")
@add_sound_options
@jobs_option
@overwrite_option
def render(
    corpus: Path,
    output: Path,
    collections: Sequence[str],
    splits: Sequence[str],
    one_per_song: bool,
    fonts: Sequence[Path],
    packages: Path | None,
    jobs: int,
    overwrite: bool,
) -> None:
    """Render MIDI collections of the corpus as an MSAF dataset."""
    from ..annotations.corpus import read_tracks
    from ..evaluation.tables import get_song_name
    from ..experiments.rendered import write_rendering

    tracks = [
        track
        for collection in collections
        for split in splits
        for track in read_tracks(corpus.absolute(), collection, split)
    ]
    if one_per_song:
        first_track_by_song = {get_song_name(track.id): track for track in reversed(tracks)}
        tracks = list(first_track_by_song.values())
    write_track = functools.partial(
        write_rendering, dataset=output.absolute(), sounds=build_sounds(fonts, packages), overwrite=overwrite
    )
    collect_results(run_batch(write_track, tracks, title="Rendering", n_jobs=jobs, get_name=lambda track: track.id))
    print(f"Wrote {len(tracks)} tracks to {output}")
