"""The files in which a comparison's results are saved."""

import re
from collections.abc import Mapping
from pathlib import Path

from ..evaluation.tables import Results, save_track_scores
from ..export.manifest import Output, OutputSource, check_writable
from ..utils.files import write_text
from .compare import TrackResult
from .compare_figures import find_worst_tracks, plot_scores, plot_track
from .compare_tables import Tables

FILE_NAMES = ("tracks.csv", "tables.md", "table.tex", "scores.png", "worst")


class ComparisonFiles:
    """The files `FILE_NAMES` in `output_directory`. The constructor checks that they may be written."""

    def __init__(self, output_directory: Path, dataset: Path, *, overwrite: bool) -> None:
        check_writable(output_directory)
        self.outputs = {
            name: Output(
                output_directory / name,
                "compare",
                OutputSource(dataset),
                overwrite=overwrite,
                pieces=r"\d+-.*\.png$" if name == "worst" else None,
            )
            for name in FILE_NAMES
        }
        for output in self.outputs.values():
            output.check()

    def save(self, results: Results, tables: Tables, tracks: Mapping[str, TrackResult], worst_count: int) -> None:
        with self.outputs["tracks.csv"].write_atomically() as temp_path:
            save_track_scores(results, temp_path)
        for name, text in {"tables.md": tables.to_markdown(), "table.tex": tables.to_latex()}.items():
            with self.outputs[name].write_atomically() as temp_path:
                write_text(temp_path, text)
        with self.outputs["scores.png"].write_atomically() as temp_path:
            plot_scores(tables.results).savefig(temp_path)
        with self.outputs["worst"].write_atomically() as temp_path:
            for rank, name in enumerate(find_worst_tracks(results, worst_count), 1):
                figure = plot_track(name, tracks[name].reference, tracks[name].sections, results)
                figure.savefig(temp_path / (re.sub(r"\W+", "-", f"{rank} {name}")[:60] + ".png"))
