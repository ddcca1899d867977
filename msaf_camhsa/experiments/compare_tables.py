"""A comparison's means and significance tests, as Markdown and as LaTeX."""

from collections.abc import Sequence
from statistics import fmean, median

import numpy as np

from ..evaluation.scores import BEAT_SCORES, HEADLINE_SCORES
from ..evaluation.tables import (
    Results,
    compare_systems,
    correct_p_values,
    escape_latex,
    format_latex_table,
    format_markdown_table,
    format_mean_and_interval,
    format_score,
    get_score_column,
    get_song_name,
)
from .compare_scores import PART_PREFIX

_SCORES = (*HEADLINE_SCORES, "partPWF", "L", "partL", "function", *BEAT_SCORES)
_LEGEND = {
    "HR3F": "HR: hit rate of boundaries within 0.5 s or 3 s. t: without the first and last boundary.",
    "PWF": "PW: pairwise agreement of labels as they are written, as in MSAF.",
    "L": "L: L-measure of all levels.",
    "partPWF": "partPWF: PWF if Verse 1 and Verse 2, or A and A', count as one part.",
    "partL": "partL: L if Verse 1 and Verse 2, or A and A', count as one part.",
    "function": "function: fraction of the time with the right function.",
    "AMLt": "AMLt: fraction of beats tracked, at any metrical level.",
}
_SIGNIFICANCE_LEVEL = 0.05
_MIN_DISPLAYED_P_VALUE = 0.001


def _select_common_tracks(results: Results) -> Results:
    """Keep the tracks that every system has scores for, so that means are comparable. If there is none, keep all."""
    common_names = set.intersection(*map(set, results.values()))
    if not common_names:
        return results
    return {
        system: {name: scores for name, scores in tracks.items() if name in common_names}
        for system, tracks in results.items()
    }


class Tables:
    """The systems' means, and each system's paired test against the best. `notes` describe the comparison."""

    def __init__(self, all_results: Results, notes: Sequence[str]) -> None:
        self.results = _select_common_tracks(all_results)
        omitted_count = len(set().union(*all_results.values()) - set().union(*self.results.values()))
        if omitted_count:
            notes = [*notes, f"Omitted, since a system has no result there: {omitted_count} of the tracks."]
        self.note = "\n".join(notes)
        self.means = self._compute_means()
        self.best = {score: max(means, key=means.__getitem__) for score, means in self.means.items()}
        self.p_values = self._compute_p_values()
        self.test_description = (
            f"paired permutation test against the best, corrected for {len(self.p_values)} tests by Holm's method"
        )

    def _get_values(self, system: str, score: str) -> list[float]:
        return [value for value in get_score_column(self.results[system], score) if not np.isnan(value)]

    def _compute_means(self) -> dict[str, dict[str, float]]:
        """Return each score's mean by system. A part score is omitted if merging labels changes none of its means."""
        means: dict[str, dict[str, float]] = {}
        for score in _SCORES:
            values = {system: self._get_values(system, score) for system in self.results}
            score_means = {system: fmean(values[system]) for system in values if values[system]}
            if score_means and score_means != means.get(score.removeprefix(PART_PREFIX)):
                means[score] = score_means
        return means

    def _compute_p_values(self) -> dict[tuple[str, str], float]:
        """Return the corrected p-value of each system against the best, by system and score."""
        p_values = {}
        for score, best_system in self.best.items():
            for system in self.results:
                if system != best_system:
                    p_values[system, score] = compare_systems(self.results, system, best_system, score)
        return correct_p_values(p_values)

    def _format_seconds(self, system: str) -> str:
        run_times = self._get_values(system, "seconds")
        return format_score(median(run_times) if run_times else np.nan, 2)

    def _format_p_value(self, system: str, score: str) -> str:
        if system == self.best[score]:
            return "best"
        if (system, score) not in self.p_values:
            return format_score(np.nan)
        return format_score(max(self.p_values[system, score], _MIN_DISPLAYED_P_VALUE))

    def _format_means(self, system: str, scores: Sequence[str]) -> list[str]:
        return [format_mean_and_interval(self.results[system], score) for score in scores]

    def to_markdown(self) -> str:
        """Return the means with their intervals, then the corrected p-values."""
        headline_scores = [score for score in self.means if score in HEADLINE_SCORES]
        other_scores = [score for score in self.means if score not in HEADLINE_SCORES]
        headline_rows = (
            [system, *self._format_means(system, headline_scores), self._format_seconds(system), str(len(tracks))]
            for system, tracks in self.results.items()
        )
        other_rows = (
            [system, *self._format_means(system, other_scores)]
            for system in self.results
            if any(system in self.means[score] for score in other_scores)
        )
        test_rows = (
            [system, *(self._format_p_value(system, score) for score in self.means)] for system in self.results
        )
        paragraphs = [
            f"Means with 95% bootstrap intervals. s/track: median seconds, from a cold cache.\n{self.note}".rstrip(),
            format_markdown_table(["System", *headline_scores, "s/track", "Tracks"], headline_rows),
        ]
        if other_scores:
            paragraphs.append(format_markdown_table(["System", *other_scores], other_rows))
        paragraphs += [
            "\n".join(text for score, text in _LEGEND.items() if score in self.means),
            f"p of a {self.test_description}:",
            format_markdown_table(["System", *self.means], test_rows),
        ]
        song_count = len({get_song_name(name) for tracks in self.results.values() for name in tracks})
        min_p_value = 0.5 ** (song_count - 1)  # of a two-sided test in which all songs favour one system
        if len(self.p_values) * min_p_value >= _SIGNIFICANCE_LEVEL:
            paragraphs.append(f"With {song_count} song(s) and this many tests, no difference can be significant.")
        return "\n\n".join(paragraphs) + "\n"

    def _format_latex_cell(self, system: str, score: str) -> str:
        if system not in self.means[score]:
            return "--"
        mean = format_score(self.means[score][system])
        if system == self.best[score]:
            return rf"\textbf{{{mean}}}"
        is_significant = self.p_values.get((system, score), 1) < _SIGNIFICANCE_LEVEL
        return f"{mean}$^*$" if is_significant else mean

    def to_latex(self) -> str:
        """Return the means, with the best in bold and a star on those that are significantly lower."""
        rows = (
            [escape_latex(system), *(self._format_latex_cell(system, score) for score in self.means), str(len(tracks))]
            for system, tracks in self.results.items()
        )
        caption = (
            f"Mean scores. Bold: the best. $^*$: $p < {_SIGNIFICANCE_LEVEL}$ in a {self.test_description}. "
            f"{escape_latex(self.note)}"
        )
        return format_latex_table(["System", *self.means, "Tracks"], rows, caption)
