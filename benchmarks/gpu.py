"""Time the command on MP3s of about four minutes, on the CPU's cores and on a GPU, and compare their sections.

python benchmarks/gpu.py [--count 1000] [--device cuda] [--tracks SONG.mp3...]
"""

import argparse
import functools
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from inputs import copy_mp3, generate_medley, write_audio

import msaf_camhsa
from msaf_camhsa.evaluation.tables import format_markdown_table
from msaf_camhsa.inference.gpu_batch import configure_gpu_server
from msaf_camhsa.utils.device_server import ServerConfig, call_server, get_stage_seconds, run_with_server, start_server

MAX_LENGTH_COUNT = 40
PROFILED_TRACK_COUNT = 12
TOLERANCE_SECONDS = 0.05


def write_library(directory, source_paths, track_count, seconds):
    """Write tracks of different lengths, since a GPU library may cache a plan for each input shape."""
    paths = [directory / f"{index:05}.mp3" for index in range(track_count)]
    rng = np.random.default_rng(0)
    for index, path in enumerate(paths):
        if index < MAX_LENGTH_COUNT:
            copy_mp3(source_paths[index % len(source_paths)], path, seconds * rng.uniform(0.85, 1.15))
        else:
            shutil.copy(paths[index % MAX_LENGTH_COUNT], path)
    return paths


def time_command(audio_directory, output_directory, device):
    """Return the command's seconds, and its tracks per second over the second half, which excludes start-up."""
    options = ["--device", device, "-f", "json", "-o", output_directory]
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "msaf_camhsa", "analyze", audio_directory, *options], check=True)
    seconds = time.perf_counter() - start
    write_times = sorted(path.stat().st_mtime for path in output_directory.glob("[0-9]*.json"))
    late_times = write_times[(len(write_times) - 1) // 2 :]
    return seconds, (len(late_times) - 1) / (late_times[-1] - late_times[0])


def has_same_sections(actual_path, expected_path):
    actual = msaf_camhsa.load(actual_path).sections
    expected = msaf_camhsa.load(expected_path).sections
    return len(actual) == len(expected) and all(
        first.label == second.label and abs(first.end - second.end) <= TOLERANCE_SECONDS
        for first, second in zip(actual, expected, strict=True)
    )


def profile_server(paths, device):
    """Return a table of the server's time per track in each stage, with one track at a time."""
    config = ServerConfig(configure_gpu_server(device).warm_up, declines_during_warm_up=False)
    with start_server(config) as directory:
        for path in paths:
            run_with_server(directory, functools.partial(msaf_camhsa.analyze, path, device=device))
        stage_seconds = run_with_server(directory, lambda: call_server("profile", get_stage_seconds))
    (warm_up_seconds,) = stage_seconds.pop("warm-up")
    rows = [
        [
            stage,
            f"{len(seconds) / len(paths):.1f}",
            f"{1000 * statistics.median(seconds):.1f}",
            f"{1000 * max(seconds):.1f}",
        ]
        for stage, seconds in stage_seconds.items()
    ]
    table = format_markdown_table(["Stage", "Calls per track", "Median ms per call", "Maximum ms"], rows)
    return f"{table}\n\nThe server's warm-up took {warm_up_seconds:.1f} s.\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="the number of tracks, at least 2")
    parser.add_argument("--seconds", type=float, default=240, help="their mean duration")
    parser.add_argument("--device", default="cuda", help="cpu:0 runs the GPU's code on the CPU")
    parser.add_argument("--tracks", nargs="+", type=Path, help="MP3s to cut or loop; by default a synthesised song")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        source_paths = arguments.tracks or [write_audio(directory / "source.mp3", generate_medley(arguments.seconds))]
        paths = write_library(directory / "audio", source_paths, arguments.count, arguments.seconds)
        print(profile_server(paths[:PROFILED_TRACK_COUNT], arguments.device), flush=True)
        rows = []
        for name, device in (("expected", "cpu"), ("actual", arguments.device)):
            seconds, late_rate = time_command(directory / "audio", directory / name, device)
            rows.append([device, f"{seconds:.1f}", f"{len(paths) / seconds:.2f}", f"{late_rate:.2f}"])
        print(format_markdown_table(["Device", "Seconds", "Tracks per second", "In the second half"], rows))
        names = [f"{path.stem}.json" for path in paths]
        match_count = sum(
            has_same_sections(directory / "actual" / name, directory / "expected" / name) for name in names
        )
    print(f"\n{match_count} of {len(paths)} tracks have the CPU's sections, within {TOLERANCE_SECONDS} s.")
    sys.exit(0 if match_count == len(paths) else 1)


if __name__ == "__main__":
    main()
