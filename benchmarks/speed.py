"""Measure speed as ratios of runs side by side. Run it on an idle Linux machine.

python benchmarks/speed.py [--track FOUR_MINUTES.mp3] [--only PART...] [--repeats COUNT]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
from inputs import copy_mp3, generate_medley, write_audio

from msaf_camhsa.evaluation.tables import format_markdown_table
from msaf_camhsa.inference.algorithms import ALGORITHMS

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")
HEADER = ["Work", "Seconds", "Baseline seconds", "Ratio"]
CONVERT_OPTIONS = ("--format=lab", "--format=html", "--format=png", "--cut-sections", "--cut-loop", "--retarget=60")
PARTS = ("headline", "algorithms", "formats", "commands", "hours", "collection")


def run_python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, check=True, stdout=subprocess.PIPE, text=True).stdout


def time_python(*arguments):
    start = time.perf_counter()
    run_python(*arguments)
    return time.perf_counter() - start


def format_ratio_row(title, seconds, baseline_seconds):
    return [title, f"{seconds:.2f}", f"{baseline_seconds:.2f}", f"{seconds / baseline_seconds:.2f}"]


class Benchmark:
    """Each `measure_` method returns rows of `HEADER`. Calls are warm, on one thread and in CPU time."""

    def __init__(self, directory, track_path, repeat_count):
        self.directory = directory
        self.track_path = track_path or write_audio(directory / "track.mp3", generate_medley(240))
        self.repeat_count = repeat_count
        self.warm_up_path = copy_mp3(self.track_path, directory / "warm_up.mp3", 40)
        with av.open(str(self.track_path)) as container:
            self.duration = container.duration / av.time_base

    def time_calls(self, calls, repeat_count=None):
        """Return the median seconds of each (interface, algorithm, path), and the process's peak memory in MB."""
        script_path = Path(__file__).with_name("timed.py")
        arguments = (repeat_count or self.repeat_count, self.warm_up_path, json.dumps(calls, default=str))
        result = json.loads(run_python(script_path, *arguments, **ONE_THREAD))
        return result["seconds"], result["peak_mb"]

    def time_commands(self, *commands):
        repeats = [[time_python(*command) for command in commands] for _ in range(self.repeat_count)]
        return [statistics.median(column) for column in zip(*repeats, strict=True)]

    def measure_headline(self):
        long_path = copy_mp3(self.track_path, self.directory / "long.mp3", 10 * self.duration)
        calls = [(interface, "camhsa", self.track_path) for interface in ("decode", "analyze", "process")]
        (decode, analyze, process, long_analyze), _ = self.time_calls([*calls, ("analyze", "camhsa", long_path)])
        command_seconds = self.time_commands(["-m", "msaf_camhsa", "analyze", self.track_path], ["-c", "import torch"])
        return [
            format_ratio_row("`analyze`, over PyAV's decoding", analyze, decode),
            format_ratio_row("the command, over `import torch`", *command_seconds),
            format_ratio_row("ten times the audio", long_analyze, analyze),
            format_ratio_row("`msaf.process`, over `analyze`", process, analyze),
        ]

    def measure_algorithms(self):
        rows = []
        for algorithm in ALGORITHMS:
            seconds, peak_mb = self.time_calls([(name, algorithm, self.track_path) for name in ("analyze", "decode")])
            rows.append(format_ratio_row(f"`{algorithm}` ({peak_mb:.0f} MB), over decoding", *seconds))
        return rows

    def measure_formats(self):
        rows = []
        for duration, suffix in ((10, ".mp3"), (240, ".wav"), (240, ".flac"), (240, ".m4a"), (240, ".opus")):
            path = write_audio(self.directory / f"format{suffix}", generate_medley(duration, seed=2))
            seconds, _ = self.time_calls([("analyze", "camhsa", path), ("decode", "camhsa", path)])
            rows.append(format_ratio_row(f"{duration} s of {suffix}, over decoding", *seconds))
        return rows

    def measure_commands(self):
        output_directory = self.directory / "outputs"
        analyze = ["-m", "msaf_camhsa", "analyze", self.track_path]
        run_python(*analyze, "-o", self.directory)
        result_path = self.directory / f"{self.track_path.stem}.json"
        convert = ["-m", "msaf_camhsa", "convert", result_path, "--audio", self.track_path, "-o", output_directory]
        commands = {"analyze --algorithm=qm": [*analyze, "--algorithm=qm"]}
        commands |= {f"convert {option}": [*convert, option] for option in CONVERT_OPTIONS}
        analyze_seconds, *seconds = self.time_commands(analyze, *commands.values())
        return [
            format_ratio_row(f"`{title}`, over `analyze`", command_seconds, analyze_seconds)
            for title, command_seconds in zip(commands, seconds, strict=True)
        ]

    def measure_hours(self):
        path = copy_mp3(self.track_path, self.directory / "hours.mp3", 3 * 3600)
        seconds, peak_mb = self.time_calls([("analyze", "camhsa", path), ("decode", "camhsa", path)], repeat_count=1)
        return [format_ratio_row(f"three hours ({peak_mb:.0f} MB), over decoding", *seconds)]

    def measure_collection(self):
        audio_directory = self.directory / "collection"
        for index in range(24):
            copy_mp3(self.track_path, audio_directory / f"{index}.mp3", self.duration)
        seconds = self.time_commands(*(["-m", "msaf_camhsa", "analyze", audio_directory, "-j", n] for n in (2, 1)))
        return [format_ratio_row("the command on 24 tracks, two jobs over one", *seconds)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--track", type=lambda text: Path(text).absolute(), help="by default a synthesised song")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--repeats", type=int, default=3, help="the number of runs whose median is printed")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        benchmark = Benchmark(Path(directory), arguments.track, arguments.repeats)
        for part in arguments.only:
            print(format_markdown_table(HEADER, getattr(benchmark, f"measure_{part}")()), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
