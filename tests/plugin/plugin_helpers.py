import msaf
import numpy as np
import pytest
import soundfile

from msaf_camhsa.plugin import host
from msaf_camhsa.structure import get_boundaries

SAMPLE_RATE = 22050
IS_V0_1 = host.VERSION == host.V0_1
requires_v0_1 = pytest.mark.skipif(not IS_V0_1, reason="applies only to MSAF 0.1.80")
requires_v0_3_or_later = pytest.mark.skipif(IS_V0_1, reason="needs MSAF 0.3.0 or later")
requires_v1_0 = pytest.mark.skipif(host.VERSION != host.V1_0, reason="needs MSAF 1.0")


def set_cache_directory(monkeypatch, directory):
    if not IS_V0_1:
        monkeypatch.setattr(msaf.config, "cache_dir", str(directory))


def process(path, boundaries_id="sf", labels_id=None, *, feature="pcp", **options):
    """Call `msaf.process` with defaults that need no download, and with few iterations of cnmf."""
    if "cnmf" in (boundaries_id, labels_id):
        options["config"] = {"niters": 10}
    return msaf.process(path, boundaries_id=boundaries_id, labels_id=labels_id, feature=feature, **options)


def evaluate(path, boundaries_id="sf", labels_id=None, *, feature="pcp", **options):
    return msaf.eval.process(path, boundaries_id, labels_id, feature=feature, **options)


def select_features(feature_id, path, *, annot_beats=False, framesync=False, **options):
    return msaf.base.Features.select_features(feature_id, msaf.io.FileStruct(path), annot_beats, framesync, **options)


def get_duration(path):
    return soundfile.info(path).duration


def write_noise(path, seconds, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    samples = np.random.default_rng(seed).uniform(-0.3, 0.3, int(SAMPLE_RATE * seconds))
    soundfile.write(path, samples, SAMPLE_RATE, format="WAV")
    return path


def assert_on_grid(times, segments):
    """Assert that MSAF's `times` are the boundaries of `segments`, to within half a frame of the grid."""
    np.testing.assert_allclose(times, get_boundaries(segments), rtol=0, atol=0.00501)
