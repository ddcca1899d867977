"""Running without torch, and in a forked process."""

import os
import shutil
import sys

import pytest
from helpers import run_python

from msaf_camhsa import InputError, analyze
from msaf_camhsa.cli import train
from msaf_camhsa.inference.algorithms import ALGORITHMS
from msaf_camhsa.model import runtime
from msaf_camhsa.model.checkpoint import get_pretrained_path

INSTALL_COMMAND = r'pip install "\.\[torch\]"'

ANALYZE_WITHOUT_TORCH = """
import sys

class TorchBlocker:
    def find_spec(self, name, *_):
        if name == "torch":
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, TorchBlocker())
from msaf_camhsa import analyze

for algorithm in sys.argv[2:]:
    print(len(analyze(sys.argv[1], algorithm=algorithm).sections))
"""

ANALYZE_IN_FORKED_CHILD = """
import os, signal, sys
from msaf_camhsa import analyze

def run_analysis():
    return analyze(sys.argv[1], checkpoint=sys.argv[2])  # the detector runs on ONNX Runtime, the checkpoint on torch

expected = run_analysis()
if os.fork() == 0:
    signal.alarm(30)
    assert run_analysis() == expected
    sys.exit()
_, status = os.wait()
print(os.waitstatus_to_exitcode(status), run_analysis() == expected)
"""


@pytest.fixture
def audio_path(pristine_dataset):
    return pristine_dataset / "audio" / "b.wav"


@pytest.fixture
def user_checkpoint(tmp_path):
    return shutil.copy(get_pretrained_path("camhsa"), tmp_path / "user.safetensors")


def test_every_pretrained_algorithm_runs_without_torch(audio_path):
    section_counts = run_python(ANALYZE_WITHOUT_TORCH, audio_path, *ALGORITHMS).split()
    assert len(section_counts) == len(ALGORITHMS)
    assert "0" not in section_counts


def test_gpu_and_user_checkpoint_without_torch_show_the_install_command(audio_path, user_checkpoint, monkeypatch):
    runtime._load_cached_runner.cache_clear()
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=f"'cuda' needs torch.*{INSTALL_COMMAND}"):
        analyze(audio_path, device="cuda")
    with pytest.raises(InputError, match=f"user.safetensors needs torch.*{INSTALL_COMMAND}"):
        analyze(audio_path, checkpoint=user_checkpoint)


@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        (train.train, ["corpus"]),
        (train.tune, ["camhsa", "corpus", "-o", "tuned.safetensors"]),
        (train.export_graph, ["model.safetensors"]),
    ],
)
def test_command_without_torch_shows_the_install_command(command, arguments, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=INSTALL_COMMAND):
        command(arguments)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")
def test_forked_child_analyses_and_exits_after_its_parent_has_analysed(audio_path, user_checkpoint):
    output = run_python(ANALYZE_IN_FORKED_CHILD, audio_path, user_checkpoint, OMP_NUM_THREADS="2", MKL_NUM_THREADS="2")
    assert output.split() == ["0", "True"]
