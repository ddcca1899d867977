"""ONNX Runtime must find its telemetry disabled. A stub replaces it here, so that it never starts."""

import os
import subprocess
import sys

import pytest

STUB = """
import os
with open(os.environ["TELEMETRY_LOG"], "a") as log:
    print(os.environ.get("ORT_DISABLE_TELEMETRY"), file=log)
os._exit(0)
"""
ENTRY_POINTS = {
    "library": ["-c", "import msaf_camhsa; msaf_camhsa.analyze('a.wav')"],
    "plugin": ["-c", "import msaf; msaf.process('a.wav', boundaries_id='camhsa')"],
    "workers": ["-m", "msaf_camhsa", "analyze", ".", "--jobs", "2"],
    "graph export": ["-c", "import msaf_camhsa.model.graphs"],
}


@pytest.mark.parametrize("arguments", ENTRY_POINTS.values(), ids=ENTRY_POINTS)
def test_telemetry_is_disabled_before_onnx_runtime_loads(arguments, dataset, tmp_path):
    (tmp_path / "onnxruntime.py").write_text(STUB)
    log = tmp_path / "log.txt"
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "TELEMETRY_LOG": str(log), "ORT_DISABLE_TELEMETRY": "0"}
    subprocess.run([sys.executable, *arguments], cwd=dataset / "audio", env=environment, capture_output=True)
    assert set(log.read_text().split()) == {"1"}
