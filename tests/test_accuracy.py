"""Accuracy on real recordings with the pretrained models. The minimums leave room for retraining."""

import numpy as np

from msaf_camhsa import analyze
from msaf_camhsa.annotations.corpus import read_audio_references
from msaf_camhsa.evaluation.roles import score_roles
from msaf_camhsa.evaluation.scores import score_level


def assert_mean_scores(directory, track_ids, score, minimums):
    references = read_audio_references(directory)
    rows = [score(references[path].sections, analyze(path).sections) for path in references if path.stem in track_ids]
    assert len(rows) == len(track_ids)
    means = {name: np.nanmean([row[name] for row in rows]) for name in minimums}
    assert all(means[name] > minimum for name, minimum in minimums.items()), means


def test_functions_vocals_and_labels_of_studio_songs(shared):
    track_ids = ("code-monkey", "fantasma", "furry-old-lobster")
    minimums = {"function accuracy": 0.8, "vocal accuracy": 0.85, "chorus label agreement": 0.8}
    assert_mean_scores(shared / "corpus/songs", track_ids, score_roles, minimums)


def test_boundaries_and_labels_of_live_bands(shared):
    assert_mean_scores(shared / "corpus/bands", ("salami-957", "salami-992"), score_level, {"HR3F": 0.62, "PWF": 0.62})
