"""Render synthetic data sets with the layout of the Beatles and SALAMI data sets, for `msaf-camhsa paper`.

python benchmarks/synthetic_datasets.py CORPUS OUTPUT --sounds SOUNDS
"""

import argparse
import functools
from pathlib import Path

from msaf_camhsa.annotations.corpus import read_tracks
from msaf_camhsa.experiments.rendered import write_rendering
from msaf_camhsa.training.synthesis.sounds import Sounds
from msaf_camhsa.utils.batch import collect_results, run_batch
from msaf_camhsa.utils.files import write_text
from msaf_camhsa.utils.text import format_csv

N_SALAMI_TRAINING = 250


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--sounds", type=Path, required=True)
    options = parser.parse_args()
    read_split = functools.partial(read_tracks, options.corpus)
    salami_test = read_split("billboard_leadsheets", "test")
    sounds = Sounds(packages=options.sounds)
    datasets = {
        "beatles": read_split("beatles_midi", "train") + read_split("beatles_midi", "test"),
        "salami": read_split("billboard_leadsheets", "train")[:N_SALAMI_TRAINING] + salami_test,
    }
    for name, tracks in datasets.items():
        job = functools.partial(write_rendering, dataset=options.output / name, sounds=sounds, has_phrases=True)
        collect_results(run_batch(job, tracks, title=f"Rendering {name}", n_jobs=-1, get_name=lambda track: track.id))
    sources = [["id", "source"], *([int(track.id.removeprefix("bb")), "IA"] for track in salami_test)]
    write_text(options.output / "salami" / "references" / "sources.csv", format_csv(sources))
