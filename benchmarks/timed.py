"""Time calls in a warm process, for speed.py. Prints each call's median CPU seconds and the peak memory as JSON.

python timed.py REPEAT_COUNT WARM_UP_FILE CALLS

CALLS is a JSON list of [interface, algorithm, file]. The calls alternate, so that all meet the same load.
"""

import contextlib
import json
import resource
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import av

import msaf_camhsa


def run_call(interface, algorithm, path):
    if interface == "decode":
        with av.open(path) as container:
            for _ in container.decode(audio=0):
                pass
    elif interface == "analyze":
        msaf_camhsa.analyze(path, algorithm=algorithm)
    else:
        import msaf

        msaf.process(path, boundaries_id=algorithm)


def time_call(interface, algorithm, source_path):
    """Return the CPU seconds of one call on a copy of the file, for which nothing is cached."""
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        audio_directory = Path(directory, "audio")
        audio_directory.mkdir()
        path = str(shutil.copy(source_path, audio_directory))
        start = time.process_time()
        run_call(interface, algorithm, path)
        return time.process_time() - start


def main(repeat_count, warm_up_path, calls):
    for interface, algorithm in {(interface, algorithm) for interface, algorithm, _ in calls}:
        time_call(interface, algorithm, warm_up_path)
    repeats = [[time_call(*call) for call in calls] for _ in range(repeat_count)]
    seconds = [statistics.median(column) for column in zip(*repeats, strict=True)]
    print(json.dumps({"seconds": seconds, "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3]))
