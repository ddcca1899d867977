"""Runs the CAMHSA-GMM paper's experiments on a user's Beatles and SALAMI data sets, or on the rendered corpus."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..evaluation.tables import Results, format_markdown_table, format_mean_and_interval, save_track_scores
from ..training.examples import Example
from ..training.presets import PRESETS
from ..training.sources import ExampleLoader, split_held_out
from ..training.synthesis.sounds import Sounds
from .paper import PROPOSED_METHOD, Method, Study, build_methods, format_results_table
from .paper_splits import build_internet_archive_filter, is_on_first_album, split_examples

CaptionedTables = Iterator[tuple[str, str]]
_PAPER_PRESET = PRESETS["paper"]


def _select_tracks(results: Results, examples: Sequence[Example]) -> Results:
    return {
        method: {example.name: tracks[example.name] for example in examples if example.name in tracks}
        for method, tracks in results.items()
    }


@dataclass(frozen=True)
class Protocol:
    """Checkpoints and per-track scores go to `output_directory`. Each method is trained with `n_runs` seeds."""

    output_directory: Path
    cache_directory: Path
    steps: int | None
    device: str | None
    n_jobs: int
    n_runs: int = 1

    @property
    def _example_loader(self) -> ExampleLoader:
        return ExampleLoader(self.cache_directory, _PAPER_PRESET.network.feature_set, self.n_jobs)

    def _create_study(self, name: str, training: Sequence[Example], held_out: Sequence[Example]) -> Study:
        directory = self.output_directory / name.lower()
        return Study(training, held_out, directory, self.steps or _PAPER_PRESET.steps, self.device)

    def _score_and_save(self, study: Study, test: Sequence[Example]) -> dict[str, Results]:
        levels = study.score_methods(test, build_methods(self.n_runs), n_jobs=self.n_jobs)
        for level, results in levels.items():
            save_track_scores(results, study.directory / f"{level}.csv")
        return levels

    def run_on_datasets(self, beatles: Path | None, salami: Path | None, sources: Path | None) -> CaptionedTables:
        """Yield the title and Markdown of tables I and II (`beatles`), III and IV (`salami`), and V (both)."""
        datasets: dict[str, tuple[Path, Callable[[str], bool]]] = {}
        if beatles:
            datasets["Beatles"] = beatles, is_on_first_album
        if salami:
            datasets["SALAMI"] = salami, build_internet_archive_filter(sources or salami / "references" / "sources.csv")
        studies = {}
        test_sets = {}
        for name, (dataset, is_test) in datasets.items():
            examples = self._example_loader.load_dataset(dataset.absolute())
            training, test_sets[name] = split_examples(examples, is_test, dataset)
            studies[name] = self._create_study(name, *split_held_out(training))
            for level, results in self._score_and_save(studies[name], test_sets[name]).items():
                title = name if level == "sections" else f"{name}, fine level"
                caption = f"{title}: {len(training)} training and {len(test_sets[name])} test tracks"
                yield caption, format_results_table(results, title)
        if len(studies) == 2:
            transfer_results = {}
            for source, target in (("SALAMI", "Beatles"), ("Beatles", "SALAMI")):
                levels = studies[source].score_methods(test_sets[target], {PROPOSED_METHOD: Method()})
                transfer_results[f"{source} to {target}"] = levels["sections"][PROPOSED_METHOD]
            yield "Across data sets", format_results_table(transfer_results, "Across data sets")

    def run_on_corpus(self, corpus: Path, sounds: Sounds) -> CaptionedTables:
        """Yield the title and Markdown of two tables: for all collections' test splits, and by collection."""
        training, held_out, test = (
            self._example_loader.load_corpus(corpus, _PAPER_PRESET.sampling, split, sounds)
            for split in ("train", "valid", "test")
        )
        results = self._score_and_save(self._create_study("corpus", training, held_out), test)["sections"]
        caption = f"Rendered corpus: {len(test)} test tracks, beside the paper's Beatles figures"
        yield caption, format_results_table(results, "Beatles")
        collection_results = {
            collection: _select_tracks(results, [example for example in test if example.collection == collection])
            for collection in _PAPER_PRESET.sampling
        }
        columns = [(collection, score) for collection in collection_results for score in ("HR3F", "PWF")]
        rows = (
            [method, *(format_mean_and_interval(collection_results[name][method], score) for name, score in columns)]
            for method in results
        )
        yield "By collection", format_markdown_table(["Method", *(f"{name} {score}" for name, score in columns)], rows)
