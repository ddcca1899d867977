"""Measures retargeting, loops and previews on the corpus's real songs and dance tracks.

usage: python benchmarks/editing.py CORPUS [--other-loops FILE] [--minutes 60]

`--other-loops` compares the seams with another program's. FILE has a row per track: its stem, and the loop's start
and end in seconds, separated by tabs. The times must be sample-exact for our decoder: subtract the encoder delay of an
MP3 with an iTunes tag, which libsndfile keeps. `--minutes` instead times each feature on a medley of that length.
"""

import argparse
import itertools
import resource
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import scipy.linalg
import scipy.signal
import soundfile
from inputs import generate_medley, write_audio

import msaf_camhsa
from msaf_camhsa import InputError, Structure
from msaf_camhsa.audio.source import Audio
from msaf_camhsa.editing.vocals import measure_overlap

Scores = dict[str, list[float]]

MIN_CHORUS_SECONDS = 8
MAX_LEAD_SECONDS = 3
REGULAR_BEATS = 8
PREDICTOR_ORDER = 32
PREDICTOR_SECONDS = 0.1
SEAM_SECONDS = 0.001


def read_table(path: Path, role: str | None = None) -> np.ndarray:
    """Return the first two columns of a TSV file, optionally only of the rows whose third column is `role`."""
    rows = [line.split("\t") for line in path.read_text().splitlines()]
    return np.array([row[:2] for row in rows if role is None or row[2] == role], float).reshape(-1, 2)


def is_inside(intervals: np.ndarray, time: float) -> bool:
    return bool(((intervals[:, 0] < time) & (time < intervals[:, 1])).any())


def have_same_position(beats: np.ndarray, times: tuple[float, float]) -> bool:
    """Return whether the reference beats nearest to two times have the same position in the bar."""
    first, second = (beats[np.abs(beats[:, 0] - time).argmin(), 1] for time in times)
    return bool(first == second)


def has_regular_bars(beats: np.ndarray, time: float) -> bool:
    """Return whether the reference counts its most frequent meter for `REGULAR_BEATS` on each side of `time`."""
    beats_per_bar = np.bincount(np.diff(np.flatnonzero(beats[:, 1] == 1))).argmax()
    index = np.abs(beats[:, 0] - time).argmin()
    positions = beats[max(index - REGULAR_BEATS, 0) : index + REGULAR_BEATS + 1, 1]
    return bool((positions[1:] == positions[:-1] % beats_per_bar + 1).all())


def read_reference(track: Path, directory_name: str, role: str | None = None) -> np.ndarray:
    """Read one of a track's reference tables. It is empty if the track's collection has none."""
    path = track.parents[1] / directory_name / f"{track.stem}.tsv"
    return read_table(path, role) if path.exists() else np.zeros((0, 2))


def read_beats(track: Path) -> np.ndarray:
    return np.vstack([read_reference(track, "beat-this-beats"), read_reference(track, "beats")])


def score_retargeting(track: Path, structure: Structure, output_path: Path, scores: Scores) -> None:
    beats = read_beats(track)
    lines = read_reference(track, "lines")
    choruses = np.vstack([read_reference(track, "roles", "chorus"), read_reference(track, "highlights")])
    for name, seconds in {"60 s": 60, "1.5 times": 1.5 * structure.duration}.items():
        try:
            intervals = msaf_camhsa.write_retargeted(structure, track, output_path, seconds=seconds)
        except InputError as error:
            print(error)
            scores[f"{name}: length within 0.05 s"].append(False)
            continue
        scores[f"{name}: length within 0.05 s"].append(abs(soundfile.info(output_path).duration - seconds) <= 0.05)
        scores[f"{name}: splices per edit"].append(len(intervals) - 1)
        if len(choruses):
            chorus_seconds = measure_overlap(choruses, *np.transpose(intervals)).sum()
            scores[f"{name}: keeps {MIN_CHORUS_SECONDS} s of chorus"].append(chorus_seconds >= MIN_CHORUS_SECONDS)
        for (_, exit_time), (entry_time, _) in itertools.pairwise(intervals):
            splice = exit_time, entry_time
            scores[f"{name}: same bar position"].append(have_same_position(beats, splice))
            if all(has_regular_bars(beats, time) for time in splice):
                scores[f"{name}: same bar position, in regular bars"].append(have_same_position(beats, splice))
            if len(lines):
                is_clear = not any(is_inside(lines, time) for time in splice)
                is_between_choruses = all(is_inside(choruses, time) for time in splice)
                scores[f"{name}: clear of lines or between choruses"].append(is_clear or is_between_choruses)


def score_preview(track: Path, structure: Structure, scores: Scores) -> None:
    start, end = structure.preview()
    if len(lines := read_reference(track, "lines")):
        scores["preview: starts outside a line"].append(not is_inside(lines, start))
    if len(choruses := read_reference(track, "roles", "chorus")):
        leads = choruses[:, 0] - start
        is_before_chorus = ((leads >= 0) & (leads <= MAX_LEAD_SECONDS)).any()
        scores[f"preview: starts at most {MAX_LEAD_SECONDS} s before a chorus"].append(is_before_chorus)
    if len(highlights := read_reference(track, "highlights")):
        scores["preview: starts within 1 s of a drop"].append(np.abs(highlights[:, 0] - start).min() <= 1)
        overlap = measure_overlap(highlights, np.array(start), np.array(end))
        scores["preview: fraction within a drop"].append(float(overlap) / (end - start))


def measure_seam(samples: np.ndarray, sample_rate: float, start: float, end: float) -> float:
    """Return the click of a loop that is cut without a crossfade, in dB.

    It is the error of a linear predictor just after the seam, relative to its error on the track's own continuation.
    """
    start_sample = round(start * sample_rate)
    end_sample = round(end * sample_rate)
    seam_length = round(SEAM_SECONDS * sample_rate)
    history = samples[end_sample - round(PREDICTOR_SECONDS * sample_rate) : end_sample].astype(float)
    windowed = history * np.hanning(len(history))
    autocorrelation = scipy.signal.correlate(windowed, windowed)[len(history) - 1 :][: PREDICTOR_ORDER + 1]
    autocorrelation[0] *= 1 + 1e-6
    error_filter = np.append(1, -scipy.linalg.solve_toeplitz(autocorrelation[:-1], autocorrelation[1:]))

    def measure_error(first_sample: int) -> float:
        joined = np.append(history, samples[first_sample : first_sample + seam_length])
        return float(np.square(np.convolve(joined, error_filter, "valid")[-seam_length:]).sum())

    return float(10 * np.log10(measure_error(start_sample) / measure_error(end_sample)))


def score_loops(track: Path, loops: dict[str, tuple[float, float]], scores: Scores) -> None:
    """Score each program's loop of one track."""
    blocks, sample_rates = zip(*Audio(track).iterate_native_blocks(), strict=True)
    for program, loop in loops.items():
        scores[f"loop, {program}: click in dB"].append(measure_seam(np.concatenate(blocks), sample_rates[0], *loop))
        scores[f"loop, {program}: same bar position"].append(have_same_position(read_beats(track), loop))
        scores[f"loop, {program}: seconds"].append(loop[1] - loop[0])


def score_corpus(corpus: Path, other_loops: dict[str, tuple[float, float]], directory: Path) -> None:
    loop_scores: Scores = defaultdict(list)
    for collection in ("songs", "dance"):
        scores: Scores = defaultdict(list)
        for track in sorted((corpus / collection / "audio").iterdir()):
            structure = msaf_camhsa.analyze(track)
            score_retargeting(track, structure, directory / "edit.wav", scores)
            score_preview(track, structure, scores)
            if track.stem in other_loops:
                start, end, _ = msaf_camhsa.find_loops(structure, track)[0]
                score_loops(track, {"msaf-camhsa": (start, end), "other": other_loops[track.stem]}, loop_scores)
        print_scores(collection, scores)
    print_scores("loops", loop_scores)


def print_scores(title: str, scores: Scores) -> None:
    print(title)
    for name, values in sorted(scores.items()):
        print(f"  {name:48} mean {np.mean(values):6.2f}  median {np.median(values):6.2f}  n {len(values)}", flush=True)


def time_long_track(minutes: float, directory: Path) -> None:
    """Print each call's CPU time, and the process's peak memory after it."""
    track = write_audio(directory / "medley.wav", generate_medley(60 * minutes))
    output_path = directory / "edit.wav"
    start_time = time.process_time()

    def print_usage(name: str) -> None:
        nonlocal start_time
        peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{name:24} {time.process_time() - start_time:6.1f} s {peak_megabytes:6.0f} MB", flush=True)
        start_time = time.process_time()

    structure = msaf_camhsa.analyze(track)
    print_usage("analyze")
    for seconds in (60, 30 * minutes, 90 * minutes):
        try:
            msaf_camhsa.write_retargeted(structure, track, output_path, seconds=seconds)
        except InputError as error:
            print(error)
        print_usage(f"retarget to {seconds:g} s")
    msaf_camhsa.write_loop(structure, track, output_path)
    print_usage("write_loop")
    msaf_camhsa.write_preview(structure, track, output_path)
    print_usage("write_preview")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--other-loops", type=Path)
    parser.add_argument("--minutes", type=float)
    arguments = parser.parse_args()
    rows = (
        [line.split("\t") for line in arguments.other_loops.read_text().splitlines()] if arguments.other_loops else []
    )
    other_loops = {stem: (float(start), float(end)) for stem, start, end in rows}
    with tempfile.TemporaryDirectory() as directory:
        if arguments.minutes:
            time_long_track(arguments.minutes, Path(directory))
        else:
            score_corpus(arguments.corpus, other_loops, Path(directory))


if __name__ == "__main__":
    main()
