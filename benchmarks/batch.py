"""Compare a serial run of 200 tracks, some corrupt, with a parallel run that is killed and restarted. Needs Linux.

python benchmarks/batch.py
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from inputs import generate_medley, write_audio

from msaf_camhsa.training.synthesis.demo import SAMPLE_RATE

TRACK_COUNT = 200
CORRUPTION_PERIOD = 25  # tracks
PROCESS_SCRIPT = """
import json, sys, msaf
results = msaf.process(sys.argv[1], boundaries_id="camhsa", n_jobs=int(sys.argv[2]))
print(json.dumps([[times.tolist(), labels.tolist()] for times, labels in results]))
"""


def write_dataset(root):
    rng = np.random.default_rng(0)
    samples = np.concatenate(list(generate_medley(900)))
    for index in range(TRACK_COUNT):
        excerpt = samples[rng.integers(800 * SAMPLE_RATE) :][: rng.integers(30, 90) * SAMPLE_RATE]
        path = write_audio(root / f"audio/{index:03}.flac", [excerpt], sample_rate=SAMPLE_RATE, layout="mono")
        if index % CORRUPTION_PERIOD == 7:
            path.write_bytes(path.read_bytes()[: rng.choice([0, 20, 200000])])


def process_dataset(root, n_jobs, *, kill_after_count=None):
    """Return the results, the log, and all processes' peak MB by the number of finished tracks. None if killed."""
    with tempfile.TemporaryFile("w+") as results_file, tempfile.TemporaryFile("w+") as log_file:
        command = [sys.executable, "-c", PROCESS_SCRIPT, root, str(n_jobs)]
        process = psutil.Popen(command, stdout=results_file, stderr=log_file, start_new_session=True)
        peak_mb = {}
        while process.poll() is None:
            finished_count = len(list(root.glob("estimations/*.jams")))
            if kill_after_count and finished_count >= kill_after_count:
                os.killpg(process.pid, signal.SIGKILL)
                return None
            with contextlib.suppress(psutil.NoSuchProcess):
                resident_bytes = sum(member.memory_info().rss for member in (process, *process.children()))
                peak_mb[finished_count] = max(peak_mb.get(finished_count, 0), resident_bytes / 2**20)
            time.sleep(0.1)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        results_file.seek(0)
        log_file.seek(0)
        return json.load(results_file), log_file.read(), peak_mb


def main():
    with tempfile.TemporaryDirectory() as directory:
        serial_root = Path(directory, "serial")
        killed_root = Path(directory, "killed")
        write_dataset(serial_root)
        shutil.copytree(serial_root, killed_root)
        expected_results, _, _ = process_dataset(serial_root, 1)
        process_dataset(killed_root, 2, kill_after_count=TRACK_COUNT // 4)
        modification_times = {path: path.stat().st_mtime_ns for path in killed_root.glob("features/*.json")}
        actual_results, log, peak_mb = process_dataset(killed_root, 2)
        reused_count = sum(path.stat().st_mtime_ns == mtime for path, mtime in modification_times.items())
    pairs = zip(actual_results, expected_results, strict=True)
    matches = [actual == expected for actual, expected in pairs if expected != [[], []]]
    peaks = [max(mb for count, mb in peak_mb.items() if start <= count < start + 40) for start in (70, 110, 150)]
    print(f"{sum(matches)} of {len(matches)} valid tracks equal the serial run's")
    print(f"{log.count('.flac: ')} of {TRACK_COUNT - len(matches)} corrupt tracks are named")
    print(f"{reused_count} of the {len(modification_times)} cache files written before the kill are reused")
    print("Peak MB of all processes over tracks 70-109, 110-149 and 150-189:", *(f"{peak:.0f}" for peak in peaks))
    sys.exit(0 if all(matches) else 1)


if __name__ == "__main__":
    main()
