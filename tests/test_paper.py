"""The methods, seeds and significance tests of the CAMHSA-GMM paper's tables."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
from command import run

from msaf_camhsa.experiments import paper, protocols
from msaf_camhsa.training.presets import PRESETS
from msaf_camhsa.training.runs import Outcome


def test_study_trains_one_checkpoint_per_preset_and_seed(tmp_path, monkeypatch, capsys):
    def train(*arguments, tuning, device, seed, report):
        seeds[arguments[-1]] = seed
        report(1, 9.0, {})
        report(2, 9.0, {"PWF": 0.5})
        return Outcome({}, {"PWF": 0.75}, n_scored=1)

    monkeypatch.setattr(paper, "train", train)
    seeds = {}
    methods = paper.build_methods(2)
    paper.Study([], [], tmp_path, steps=3).score_methods([], methods)
    assert methods["SpecTNT-GMM, run 2"] == replace(methods["SpecTNT-GMM"], seed=1)
    assert sorted(seeds.values()) == [0] * len({method.preset for method in methods.values()}) + [1, 1]
    assert {method.preset for method in methods.values()} <= PRESETS.keys()
    lines = [line for line in capsys.readouterr().err.splitlines() if line.startswith("paper, run 2")]
    assert lines == ["paper, run 2, step 2/3  PWF 0.500", "paper, run 2, step 3/3  PWF 0.750"]


def test_results_table_tests_within_a_run_with_holm_correction():
    def build_scores(value):
        return {f"song{index}": {"HR3F": value, "PWF": value + 0.01 * np.sin(index)} for index in range(6)}

    results = {"CAMHSA-GMM": build_scores(0.7), "SpecTNT-GMM": build_scores(0.5)}
    results |= {"CAMHSA-GMM, run 2": build_scores(0.5), "SpecTNT-GMM, run 2": build_scores(0.5)}
    p_values = [line.split("|")[6].strip() for line in paper.format_results_table(results, "Beatles").splitlines()[2:]]
    assert p_values == ["-", ".06", "-", "1.00"]  # p = 2 / 2**6, doubled by the correction for two tests


def test_results_table_shows_l_measure_only_for_salami():
    results = {"CAMHSA-GMM": {"flat": {"PWF": 0.5}, "with phrases": {"PWF": 0.5, "L": 0.123}}}
    assert ".123" in paper.format_results_table(results, "SALAMI")
    assert ".123" not in paper.format_results_table(results, "Beatles")


def test_protocol_titles_the_fine_level_by_its_dataset(tmp_path, monkeypatch):
    examples = [SimpleNamespace(name="Misery"), SimpleNamespace(name="Help")]
    results = {"CAMHSA-GMM": {"Misery": {"HR3F": 0.5, "PWF": 0.5}}}
    monkeypatch.setattr(protocols.ExampleLoader, "load_dataset", lambda *_: examples)
    monkeypatch.setattr(protocols, "split_held_out", lambda training: (training, []))
    monkeypatch.setattr(paper.Study, "score_methods", lambda *_, **__: {"sections": results, "phrases": results})
    tables = dict(protocols.Protocol(tmp_path, tmp_path, 1, None, 1).run_on_datasets(tmp_path, None, None))
    assert [caption.split(":")[0] for caption in tables] == ["Beatles", "Beatles, fine level"]
    assert [".628 / .809" in table or ".544 / .746" in table for table in tables.values()] == [True, False]


def test_paper_command_names_the_torch_extra_when_torch_is_missing(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    status, _, stderr = run("paper", "--beatles", tmp_path, "-o", tmp_path / "out")
    assert status == 1
    assert "paper needs torch" in stderr
