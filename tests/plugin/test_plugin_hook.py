"""The import hook and the installation of the plugin."""

import importlib
import json
import pkgutil
import re
import runpy
import sys
from configparser import ConfigParser
from pathlib import Path

import msaf
import pytest
from helpers import ROOT, run_python
from packaging.requirements import Requirement
from plugin_helpers import IS_V0_1, assert_on_grid

import msaf_camhsa
from msaf_camhsa import hook
from msaf_camhsa.plugin import host, install
from msaf_camhsa.plugin.patches import registry


def test_import_msaf_installs_plugin_in_main_process_and_workers(dataset):
    code = """
import sys, joblib, msaf
assert not {"librosa.core.audio", "librosa.segment"} & sys.modules.keys(), "the patches load librosa eagerly"
joblib.cpu_count = lambda: 2
print([len(labels) > 1 for _, labels in msaf.process(sys.argv[1], boundaries_id="qm", n_jobs=2)])
"""
    assert run_python(code, dataset).strip() == "[True, True]"


def test_hook_installs_into_running_interpreter_and_survives_reloads():
    code = """
import importlib, sys
sys.meta_path[:] = [finder for finder in sys.meta_path if "Msaf" not in type(finder).__name__]
for name in [name for name in sys.modules if name.startswith("msaf_camhsa")]:
    del sys.modules[name]
try:
    import msaf
except ImportError:  # MSAF 0.1.80 needs the hook
    pass
import msaf_camhsa
importlib.reload(msaf_camhsa.hook), importlib.reload(msaf_camhsa)
import msaf
importlib.reload(msaf), importlib.reload(msaf_camhsa)
assert msaf.get_all_boundary_algorithms().count("camhsa") == 1
assert msaf.base.msaf is msaf and "pcp_bars" in msaf.features_registry
assert msaf.process is msaf.run.process and not hasattr(msaf.process.__wrapped__, "__wrapped__")
print(sum("Msaf" in type(finder).__name__ for finder in sys.meta_path))
"""
    assert run_python(code).strip() == "1"


def test_finder_ignores_msaf_when_disabled(monkeypatch):
    assert hook._MsafFinder().find_spec("msaf")
    monkeypatch.setenv("MSAF_CAMHSA_DISABLE", "1")
    assert hook._MsafFinder().find_spec("msaf") is None


def test_start_file_names_the_function_that_installs_the_hook(monkeypatch):
    monkeypatch.setitem(sys.modules, "setuptools", type("Stub", (), {"setup": lambda **options: None}))
    monkeypatch.setitem(sys.modules, "setuptools.command.build_py", type("Stub", (), {"build_py": object}))
    startup_files = runpy.run_path(str(ROOT / "setup.py"))["STARTUP_FILES"]
    assert pkgutil.resolve_name(startup_files["msaf_camhsa.start"].strip()) is hook.install_hook


def test_algorithms_are_exact_on_grid_features_without_patches(dataset):
    code = """
import inspect, json, sys, msaf
modules = [module for name, module in sys.modules.items() if name.partition(".")[0] == "msaf"]
owners = [*modules, msaf.base.Features, msaf.io.FileStruct, msaf.algorithms.interface.SegmenterInterface]
members = [member for owner in owners for member in vars(owner).values()]
assert not [member for member in members if inspect.isfunction(member) and "/plugin/" in member.__code__.co_filename
            and "msaf_camhsa" in member.__code__.co_filename]
assert not [name for name in sys.modules if name.startswith("msaf_camhsa.plugin.patches")]
del msaf.base.Features.compute_HPSS
options = {"boundaries_id": "camhsa", "feature": "camhsa_grid"}
times, _ = msaf.process(sys.argv[1], **options)
print(json.dumps([times.tolist(), msaf.eval.process(sys.argv[1], **options)["PWF"][0]]))
"""
    path = dataset / "audio/b.wav"
    times, pairwise_f = json.loads(run_python(code, path, MSAF_CAMHSA_REPAIRS="0"))
    assert_on_grid(times, msaf_camhsa.analyze(path).sections)
    assert pairwise_f > 0.5


@pytest.fixture
def applied_patches(monkeypatch):
    """Record the patches that `install_plugin` applies, without registering or applying anything again."""
    patches = []
    monkeypatch.setattr(registry.Patch, "apply", lambda patch: patches.append(patch))
    monkeypatch.setattr("msaf_camhsa.plugin.features.register_features", lambda: None)
    monkeypatch.setattr("msaf_camhsa.plugin.segmenters.register_algorithms", lambda: None)
    return patches


def test_install_plugin_patches_nothing_on_unknown_version(applied_patches, monkeypatch, caplog):
    monkeypatch.setattr(host, "VERSION", None)
    install.install_plugin()
    assert not applied_patches
    assert "does not patch MSAF" in caplog.text


def test_install_plugin_continues_after_failed_registration_or_patch(applied_patches, monkeypatch, caplog):
    missing_patch = registry.Patch("run", "removed_function", host.SUPPORTED_VERSIONS, print)
    monkeypatch.setattr(missing_patch, "apply", lambda: msaf.run.removed_function)
    monkeypatch.setattr(registry, "PATCHES", [missing_patch, *registry.PATCHES])
    monkeypatch.delattr("msaf_camhsa.plugin.features.register_features")
    install.install_plugin()
    assert "could not register its features" in caplog.text
    assert "could not patch run.removed_function" in caplog.text
    assert ("get_gaussian_window" in [patch.wrapper.__name__ for patch in applied_patches]) == IS_V0_1
    assert len(applied_patches) > 20


def test_hook_logs_failed_installation(monkeypatch, caplog):
    monkeypatch.delattr(install, "install_plugin")
    hook._install_plugin(importlib.util.module_from_spec(msaf.__spec__))
    assert "could not be installed" in caplog.text


@pytest.mark.parametrize(
    "version", ["0.1.70", "0.1.80", "0.1.81", "0.1.84", "0.2.0", "0.3.0", "1.0.0rc1", "1.0.2", "1.1.0rc1", "2.0.0"]
)
def test_requirement_admits_exactly_the_supported_versions(version):
    (config := ConfigParser()).read(ROOT / "setup.cfg")
    requirements = map(Requirement, config["options"]["install_requires"].strip().splitlines())
    (specifier,) = (requirement.specifier for requirement in requirements if requirement.name == "msaf")
    assert specifier.contains(version, prereleases=True) == bool(host.match_supported_version(version))


def test_every_patch_has_a_test():
    sources = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    tested_names = set(re.findall(r'"(\w+)"', "".join(re.findall(r"mark\.patch\(([^)]*)\)", sources))))
    assert tested_names == {patch.wrapper.__name__ for patch in registry.PATCHES}
