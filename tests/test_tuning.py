"""The search for post-processing settings, and the scores that it maximises."""

import itertools
import runpy
from dataclasses import fields, replace

import numpy as np
import pytest
from test_postprocess import CONFIG, IDENTITY_WEIGHTS, NETWORK, build_song

from msaf_camhsa.annotations.corpus import read_audio_references
from msaf_camhsa.features.extraction import InputFeatures
from msaf_camhsa.model.predictions import Predictions
from msaf_camhsa.postprocess.config import PostprocessConfig
from msaf_camhsa.structure import FUNCTIONS, Segment, Structure, build_segments
from msaf_camhsa.training import tuning
from msaf_camhsa.training.examples import Example
from msaf_camhsa.training.search import tune_config
from msaf_camhsa.training.validation import PARTIAL_SCORES, ValidationTrack, score_structures


def test_every_postprocess_setting_is_searched():
    all_grids = [tuning.SECTION_GRIDS, tuning.PHRASE_GRIDS, tuning.SPLIT_GRIDS, tuning.LINK_GRIDS]
    all_grids += itertools.chain(*tuning.PAPER_GRIDS.values())
    expected_keys = set()
    for field in fields(PostprocessConfig):
        if field.name in ("decoder", "calibration"):  # the preset names the first, and the second is fitted
            continue
        value = getattr(CONFIG, field.name)
        expected_keys |= {(field.name, 0), (field.name, 1)} if isinstance(value, tuple) else {field.name}
    assert set().union(*all_grids) == expected_keys


def test_tune_config_finds_the_maximum_and_ignores_tiny_gains():
    def compute_scores(config):
        return {"PWF": -abs(config.thresholds[1] - 0.1) - abs(config.floor_scale - 2) + 1e-4 * config.snap_radius}

    actual = tune_config(CONFIG, {**tuning.SECTION_GRIDS, **tuning.PHRASE_GRIDS}, compute_scores)
    assert actual == replace(CONFIG, thresholds=(CONFIG.thresholds[0], 0.1), floor_scale=2)


def test_tune_network_lowers_boundary_threshold_for_low_activations():
    song = build_song("aabb", "vvcc", start=0)
    song = replace(song, boundary_activations=0.6 * CONFIG.thresholds[0] * song.boundary_activations)
    reference = Structure(64, build_segments(range(0, 65, 16), "aabb"), ())
    example = Example("a", "dataset", InputFeatures({}, 0.1, 0, (0, 64), 64), reference)
    tracks = [ValidationTrack(example, None, Predictions((song,), 64), [None], NETWORK, IDENTITY_WEIGHTS)]
    assert score_structures(tracks, CONFIG)["HR3F"] < 0.8
    assert score_structures(tracks, tuning.tune_network(tracks, CONFIG))["HR3F"] == 1


@pytest.mark.parametrize(
    ("collection", "oracle_name", "n_columns"), [("songs", "song_scores", 3), ("dance", "dance_scores", 2)]
)
def test_partial_scores_match_the_corpus_definition(collection, oracle_name, n_columns, shared):
    oracle = runpy.run_path(str(shared / "score_songs.py"))[oracle_name]
    rng = np.random.default_rng(0)
    for reference in read_audio_references(shared / "corpus" / collection).values():
        times = np.unique([0, *rng.uniform(0, reference.duration, 12), reference.sections[-1].start + 0.3, 999])
        rows = [(*interval, rng.choice(list("ABC")), rng.choice(FUNCTIONS)) for interval in itertools.pairwise(times)]
        reference_rows = [(section.start, section.end, section.label)[:n_columns] for section in reference.sections]
        actual = PARTIAL_SCORES[collection](reference.sections, [Segment(*row) for row in rows])
        oracle_rows = [(*row[:3], row[3].replace("non-music", "silence")) for row in rows]
        assert list(actual.values()) == pytest.approx(list(oracle(reference_rows, oracle_rows).values()), nan_ok=True)
