"""Fixtures for the tests that run MSAF. They pass on every supported version.

A test marked `patch("name")` covers the patch of that name. With WITHOUT_PATCHES=1, each such patch is disabled in
turn, and its test is then required to fail, if the installed version needs the patch.
"""

import os
import shutil

import msaf
import pytest
from plugin_helpers import process, set_cache_directory

from msaf_camhsa.plugin import host
from msaf_camhsa.plugin.patches.registry import PATCHES


def pytest_configure(config):
    config.addinivalue_line("markers", "patch(*names): the patches without which the test fails")


def list_applied_patches(name):
    return [patch for patch in PATCHES if patch.wrapper.__name__ == name and host.VERSION in patch.versions]


def pytest_generate_tests(metafunc):
    marker = metafunc.definition.get_closest_marker("patch")
    if marker and os.environ.get("WITHOUT_PATCHES"):
        must_fail = pytest.mark.xfail(strict=True)
        names = [pytest.param(name, marks=must_fail) for name in marker.args if list_applied_patches(name)]
        metafunc.parametrize("disabled_patch", names, indirect=True)


@pytest.fixture(autouse=True)
def disabled_patch(request, monkeypatch):
    for patch in list_applied_patches(getattr(request, "param", None)):
        monkeypatch.setattr(patch, "wrapper", lambda original, *arguments, **options: original(*arguments, **options))


@pytest.fixture(autouse=True)
def refuse_downloads(monkeypatch):
    monkeypatch.delattr(msaf.utils, "pooch", raising=False)


@pytest.fixture
def features_directory(tmp_path, monkeypatch):
    """The cache of the dataset in tmp_path/set. From 0.3.0, MSAF has a cache only on request."""
    set_cache_directory(monkeypatch, tmp_path / "set/features")
    return tmp_path / "set/features"


@pytest.fixture(scope="session")
def cached_dataset(pristine_dataset, tmp_path_factory):
    """The dataset with the PCP, MFCC and beats of track a cached, since they take seconds."""
    root = shutil.copytree(pristine_dataset, tmp_path_factory.mktemp("cached") / "set")
    with pytest.MonkeyPatch.context() as monkeypatch:
        set_cache_directory(monkeypatch, root / "features")
        process(root / "audio/a.wav", "olda")
        process(root / "audio/a.wav", feature="qm_chroma")
    shutil.rmtree(root / "estimations")
    return root


@pytest.fixture
def track(cached_dataset, features_directory, tmp_path):
    return shutil.copytree(cached_dataset, tmp_path / "set") / "audio/a.wav"
