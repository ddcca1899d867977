"""The feature paper's sweep, and its tables."""

import csv
from unittest.mock import Mock

import numpy as np
import pytest
from command import run

import msaf_camhsa
from msaf_camhsa.annotations.references import read_reference
from msaf_camhsa.errors import InputError
from msaf_camhsa.evaluation.scores import score_level
from msaf_camhsa.experiments import sweep_tables, sweeps

INSTANCES = [
    sweeps.Instance("cqt"),
    sweeps.Instance("chroma", dimensions=6),
    sweeps.build_ivector_instance("mfcc", 4, 3, 5),
]


def test_sweep_command_matches_analyze_and_protects_edited_output(dataset, tmp_path):
    command = "sweep", dataset, "--quick", "-o", tmp_path / "out", "-j", 1
    status, stdout, _ = run(*command)
    assert status == 0
    text = (tmp_path / "out/tracks.csv").read_text("utf-8")
    assert text.startswith("\ufeff")
    rows = {(row["system"], row["track"]): row for row in csv.DictReader(text[1:].splitlines())}
    assert len(rows) == 2 * (9 + 8 + 6)
    for name, settings in {
        "cqt, 7 types": {"algorithm": "qm", "types": 7},
        "mfcc, 10 types": {"algorithm": "qm", "types": 10, "feature": "qm_mfcc"},
        "gcca of mfcc and cqt, 10 dimensions": {"algorithm": "gcca", "gcca_dimensions": 10},
    }.items():
        expected = [
            score_level(
                read_reference(dataset / f"references/{track}.jams").sections,
                msaf_camhsa.analyze(dataset / f"audio/{track}.wav", **settings).sections,
            )["PWF"]
            for track in "ab"
        ]
        assert [float(rows[name, track]["partPWF"]) for track in "ab"] == pytest.approx(expected, abs=1e-4)
        assert f"{np.mean(expected):.3f}"[1:] in next(line for line in stdout.splitlines() if name in line)
    (tmp_path / "out/tracks.csv").write_text("edited")
    assert "tracks.csv: has been edited" in run(*command)[2]
    assert (tmp_path / "out/tracks.csv").read_text() == "edited"
    assert run(*command, "--overwrite")[:2] == (0, stdout)


def test_ivector_grid_has_420_instances_including_the_published_best():
    assert len(set(sweeps.IVECTOR_GRID)) == 2 * 210
    best = {
        sweeps.build_ivector_instance(view, *row[:3])
        for view, rows in sweep_tables._PUBLISHED_BEST.items()
        for row in rows
    }
    assert set(sweeps.QUICK_GRID) <= best <= set(sweeps.IVECTOR_GRID)


def test_run_sweep_resumes_from_cache(dataset, tmp_path, monkeypatch):
    expected = sweeps.run_sweep(dataset, INSTANCES, tmp_path / "other", n_jobs=1)
    sweeps.run_sweep(dataset, INSTANCES[:2], tmp_path / "cache", n_jobs=1)
    segment = Mock(wraps=sweeps.segment)
    monkeypatch.setattr(sweeps, "segment", segment)
    monkeypatch.setattr(sweeps, "compute_views", None)
    assert sweeps.run_sweep(dataset, INSTANCES, tmp_path / "cache", n_jobs=1) == expected
    assert segment.call_count == 2


def test_run_sweep_invalidates_cache_for_changed_reference_option_or_audio(dataset, tmp_path):
    def score_first_track(**options):
        (tracks,) = sweeps.run_sweep(
            dataset, INSTANCES[:1], tmp_path / "cache", n_tracks=1, n_jobs=1, **options
        ).values()
        assert list(tracks) == ["a"]
        return tracks["a"]

    assert score_first_track()["PWP"] < 1
    (dataset / "references/a.jams").unlink()
    (dataset / "references/a.lab").write_text("0\t15\tVerse 1\n15\t30\tVerse 2\n")
    merged = score_first_track()
    assert merged["PWP"] == 1 > score_first_track(exact_labels=True)["PWP"]
    (dataset / "audio/a.wav").write_bytes((dataset / "audio/b.wav").read_bytes())
    assert score_first_track() != merged


def test_run_sweep_rejects_reference_longer_than_audio(dataset, tmp_path):
    (dataset / "references/a.jams").unlink()
    (dataset / "references/a.lab").write_text("0\t150.5\tA\n150.5\t300.1\tB\n")
    with pytest.raises(InputError, match=r"a\.lab.*the audio lasts"):
        sweeps.run_sweep(dataset, INSTANCES[:1], tmp_path / "cache", n_jobs=1)


def test_format_report_ranks_by_maximum_score_and_minimum_deviation():
    def build_scores(value):
        return {track: dict.fromkeys(sweep_tables._SCORES, value) for track in "ab"}

    results = {str(instance): build_scores(0.5) for instance in (*sweeps.BASELINES, *sweeps.QUICK_GRID)}
    results["i-vectors of cqt, C 80, window 3, 15 dimensions"] = build_scores(0.9)
    results["i-vectors of cqt, C 20, window 1, 19 dimensions"] = build_scores(0.1)
    table = sweep_tables.format_report(results).split("(table XI)\n\n")[1].split("\n\n")[0]
    rows = {cells[0]: cells[1:] for line in table.splitlines() if (cells := [*map(str.strip, line[1:-1].split("|"))])}
    assert rows["MTTG"][:2] == ["C 20, window 1, 19 dimensions", ".100"]
    assert rows["PWF"][:2] == ["C 80, window 3, 15 dimensions", ".900"]
    assert rows["PWF"][-1] == ".500, rank 2"


def test_cross_validate_best_selects_on_the_other_fold():
    values = {"first": (0.9, 0.2), "second": (0.3, 0.8)}
    results = {name: {"a": {"PWF": a}, "b": {"PWF": b}} for name, (a, b) in values.items()}
    assert sweep_tables.cross_validate_best(results, list(results), "PWF") == pytest.approx(0.25)
