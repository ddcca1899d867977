"""A comparison's tables and figures, from given scores."""

import numpy as np
import pytest

from msaf_camhsa.evaluation.tables import compare_systems, escape_latex, format_markdown_table
from msaf_camhsa.experiments.compare_figures import find_worst_tracks, match_classes, plot_scores, plot_track
from msaf_camhsa.experiments.compare_tables import Tables
from msaf_camhsa.structure import Segment, build_segments

SPECIAL_CHARACTERS = r"[a_b] 50% \input{x} $\nothing^$ |" + "\n"


def generate_results(**means):
    rng = np.random.default_rng(0)
    return {
        system: {
            str(index): {"tHR3F": mean + noise, "PWF": mean - noise}
            for index, noise in enumerate(rng.normal(0, 0.05, 30))
        }
        for system, mean in means.items()
    }


def test_tables_test_each_system_against_the_best_with_correction():
    results = generate_results(poor=0.4, good=0.8, close=0.79)
    tables = Tables(results, ["A note."])
    assert tables.best == {"tHR3F": "good", "PWF": "good"}
    assert tables.p_values["poor", "PWF"] == pytest.approx(4 * compare_systems(results, "poor", "good", "PWF"))
    assert "corrected for 4 tests" in tables.to_markdown()
    rows = {line.split(" & ")[0]: line for line in tables.to_latex().splitlines()}
    assert [(rows[name].count("$^*$"), rows[name].count(r"\textbf")) for name in results] == [(2, 0), (0, 2), (0, 0)]
    assert "A note." in tables.to_latex()


def test_compare_systems_pairs_tracks_by_name():
    results = generate_results(first=0.5, second=0.51)
    reordered = results | {"second": dict(reversed(results["second"].items()))}
    assert compare_systems(reordered, "first", "second", "PWF") == compare_systems(results, "first", "second", "PWF")


def test_tables_warn_when_too_few_songs_for_significance():
    def format_report(n_songs):
        scores = {"good": {"PWF": 0.9}, "poor": {"PWF": 0.1}}
        return Tables(
            {name: {str(index): scores[name] for index in range(n_songs)} for name in scores}, []
        ).to_markdown()

    assert "With 5 song(s)" in format_report(5)  # p is 2 / 32
    assert "no difference" not in format_report(6)


def test_tables_average_over_tracks_common_to_all_systems():
    results = {"all": {"easy": {"PWF": 0.9}, "hard": {"PWF": 0.1}}, "some": {"easy": {"PWF": 0.8}}}
    assert Tables(results, []).means == {"PWF": {"all": 0.9, "some": 0.8}}


def test_tables_escape_special_characters():
    escaped = r"{[}a\_b] 50\% \textbackslash{}input\{x\} \$\textbackslash{}nothing\textasciicircum{}\$ \textbar{} "
    assert escape_latex(SPECIAL_CHARACTERS) == escaped
    assert Tables(generate_results(**{SPECIAL_CHARACTERS: 0.5}), [SPECIAL_CHARACTERS]).to_latex().count(escaped) == 2
    assert format_markdown_table(["Name"], [["a|b\n"]]).splitlines()[2:] == [r"| a\|b  |"]


def test_figures_render_special_characters_literally():
    level = [Segment(0, 9, SPECIAL_CHARACTERS)]
    results = {SPECIAL_CHARACTERS: {SPECIAL_CHARACTERS: {"tHR3F": 0.5, "PWF": np.nan}}}
    for figure in (plot_scores(results), plot_track(SPECIAL_CHARACTERS, level, {SPECIAL_CHARACTERS: level}, results)):
        figure.draw_without_rendering()
        assert "50%" in figure.axes[0].get_yticklabels()[-1].get_text()


def test_find_worst_tracks_ranks_by_the_first_system():
    first = {name: {"tHR3F": score, "PWF": score} for name, score in {"a": 0.5, "b": 0.9, "c": 0.1}.items()}
    assert find_worst_tracks({"first": first, "second": {"b": first["c"]}}, 2) == ["c", "a"]


def test_match_classes_assigns_the_overlapping_reference_class():
    reference = build_segments([0, 2, 10, 20, 30], "IABA")
    assert match_classes(reference, build_segments([0, 10, 20, 27, 30], "xyxz")).tolist()[:3] == [1, 2, 1]
    assert match_classes(reference, build_segments([0, 10, 20, 27, 30], "xyxz"))[3] > 2
