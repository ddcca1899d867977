import shutil

import numpy as np
import pytest

from msaf_camhsa.training.preparation import plan_render_jobs
from msaf_camhsa.training.presets import SamplingConfig
from msaf_camhsa.training.sources import ExampleLoader
from msaf_camhsa.training.synthesis.sounds import Sounds


@pytest.fixture
def corpus(tmp_path):
    """Two recordings with chroma, a lead sheet of each, and a soundfont. The MIDI files are never parsed."""
    root = tmp_path / "corpus"
    files = {
        "font.sf2": "font",
        "billboard/index.csv": "id,split,duration\n1,valid,20\n2,valid,20\n",
        "billboard_leadsheets/index.csv": "id,split,duration\nbb1,valid,20\nbb2,valid,20\n",
    }
    for number in (1, 2):
        files[f"billboard/sections/{number}.tsv"] = "0\t8\tA\tverse\n8\t20\tB\tchorus\n"
        files[f"billboard_leadsheets/sections/bb{number}.tsv"] = "0\t20\tA\tverse\n"
        files[f"billboard_leadsheets/beats/bb{number}.tsv"] = "0\tC:maj\t1\n"
        files[f"billboard_leadsheets/midi/bb{number}.mid"] = "notes"
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    (root / "billboard/chroma").mkdir()
    for number in (1, 2):
        np.save(root / f"billboard/chroma/{number}.npy", np.ones((215, 24), np.uint8))
    return root


def plan_cache_paths(corpus, cache_directory):
    sampling = {"billboard_leadsheets": SamplingConfig(1, 1)}
    sounds = Sounds(held_out_font=corpus / "font.sf2")
    jobs = plan_render_jobs(corpus, sounds, sampling, "valid", feature_set="chroma-mel", directory=cache_directory)
    return {job.source.name: job.path for job in jobs}


def test_load_corpus_recomputes_only_the_example_whose_labels_changed(corpus, tmp_path):
    loader = ExampleLoader(tmp_path / "cache", "chroma-mel")
    sampling = {"billboard": SamplingConfig(1, 1)}
    loader.load_corpus(corpus, sampling, "valid", Sounds())
    (corpus / "billboard/sections/1.tsv").write_text("0\t9\tA\tverse\n9\t20\tB\tchorus\n")
    examples = loader.load_corpus(corpus, sampling, "valid", Sounds())
    assert {example.name: example.reference.sections[0].end for example in examples} == {"1__take0": 9, "2__take0": 8}
    assert len(list(loader.cache_directory.rglob("*.safetensors"))) == 3


@pytest.mark.parametrize(
    ("edited_file", "expected_names"),
    [
        ("billboard_leadsheets/midi/bb1.mid", {"bb1"}),
        ("billboard_leadsheets/beats/bb1.tsv", {"bb1"}),
        ("billboard_leadsheets/sections/bb2.tsv", {"bb2"}),
        ("billboard/chroma/2.npy", {"bb2"}),
        ("font.sf2", {"bb1", "bb2"}),
    ],
)
def test_cache_path_changes_with_each_input_file(edited_file, expected_names, corpus, tmp_path):
    before = plan_cache_paths(corpus, tmp_path)
    (corpus / edited_file).write_bytes((corpus / edited_file).read_bytes()[::-1])
    after = plan_cache_paths(corpus, tmp_path)
    assert {name for name in before if before[name] != after[name]} == expected_names


def test_cache_paths_are_the_same_for_a_copy_of_the_corpus(corpus, tmp_path):
    copy = shutil.copytree(corpus, tmp_path / "copy")
    assert plan_cache_paths(copy, tmp_path) == plan_cache_paths(corpus, tmp_path)
