"""Scores of the pretrained weights on real recordings and on the corpus's test splits.

python benchmarks/accuracy.py CORPUS --sounds SOUNDS [--only PART...]
"""

import argparse
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import mir_eval
import numpy as np
import soxr

import msaf_camhsa
from msaf_camhsa.annotations.corpus import read_audio_references, read_tracks
from msaf_camhsa.annotations.labels import strip_reference_variations
from msaf_camhsa.annotations.references import read_reference
from msaf_camhsa.audio.source import Audio
from msaf_camhsa.evaluation.scores import (
    BEAT_SCORES,
    HEADLINE_SCORES,
    compute_function_accuracy,
    compute_l_measure,
    sample_functions,
    score_beats,
    score_level,
)
from msaf_camhsa.evaluation.tables import format_markdown_table, format_score, format_score_table
from msaf_camhsa.inference.algorithms import ALGORITHMS
from msaf_camhsa.structure import NON_MUSIC_FUNCTIONS, Structure
from msaf_camhsa.training.synthesis.collections import list_sources
from msaf_camhsa.training.synthesis.loops import extract_recording_loops
from msaf_camhsa.training.synthesis.producer import get_form, produce_song
from msaf_camhsa.training.synthesis.rendering import render_track
from msaf_camhsa.training.synthesis.sounds import Sounds
from msaf_camhsa.training.validation import PARTIAL_SCORES, compute_whole_bar_ratio

SAMPLE_RATE = 22050
FRAME_SECONDS = 0.1
PAUSE_SECONDS = 5
MSAF_COLUMNS = dict(
    zip(HEADLINE_SCORES, ("HitRate_0.5F", "HitRate_t0.5F", "HitRate_3F", "HitRate_t3F", "PWF"), strict=True)
)


def print_table(results, columns, title):
    print(format_score_table(results, columns, title=title), end="\n\n", flush=True)


def score_estimate(reference, estimate):
    scores = score_level(strip_reference_variations(reference).sections, estimate.sections)
    return (
        scores
        | {"function accuracy": compute_function_accuracy(reference, estimate)}
        | score_beats(reference, estimate)
    )


def sample_seven_functions(sections, times):
    """Sample the literature's seven classes, in which a pre-chorus is a verse and non-music is silence."""
    merged_functions = {"pre-chorus": "verse", "non-music": "silence"}
    return np.array([merged_functions.get(function, function) for function in sample_functions(sections, times)])


def report_bands(corpus, sounds):
    """Score the band recordings with their labels as written, and pool the non-music frames of all tracks."""
    rows = {}
    reference_functions = []
    is_flagged = []
    for path, reference in read_audio_references(corpus / "bands").items():
        estimate = msaf_camhsa.analyze(path)
        times = np.arange(0, reference.duration, FRAME_SECONDS)
        expected = sample_seven_functions(reference.sections, times)
        actual = sample_seven_functions(estimate.sections, times)
        accuracy = np.mean((expected == actual)[expected != ""])
        rows[path.stem] = score_level(reference.sections, estimate.sections) | {"function accuracy": accuracy}
        reference_functions += list(sample_functions(reference.sections, times))
        is_flagged += list(actual == "silence")
    live_rows = {name: scores for name, scores in rows.items() if name.startswith("salami")}
    print_table({"all": rows, "live": live_rows}, [*HEADLINE_SCORES, "function accuracy"], "Bands")
    is_flagged = np.array(is_flagged)
    recall = is_flagged[np.equal(reference_functions, "non-music")].mean()
    false_alarm_rate = is_flagged[~np.isin(reference_functions, ("", *NON_MUSIC_FUNCTIONS))].mean()
    print(f"Non-music found {format_score(recall)}, music kept {format_score(1 - false_alarm_rate)}\n")


def report_songs(corpus, sounds):
    for collection, score in PARTIAL_SCORES.items():
        rows = {}
        for path, reference in read_audio_references(corpus / collection).items():
            estimate = msaf_camhsa.analyze(path)
            rows[path.stem] = score(reference.sections, estimate.sections)
            rows[path.stem] |= {"whole bars": compute_whole_bar_ratio(estimate)} | score_beats(reference, estimate)
        columns = dict.fromkeys(name for scores in rows.values() for name in scores)
        print_table({collection: rows}, list(columns), "Real tracks")


def report_stability(corpus, sounds):
    """Report the ratio of the frames whose function survives a change to the file, on every third song."""
    paths = list(read_audio_references(corpus / "songs"))[::3]
    songs = {path.stem: Audio(path).read_samples(SAMPLE_RATE) for path in paths}
    rows = {}
    for (name, samples), other_name in zip(songs.items(), np.roll(list(songs), 5), strict=True):
        sections = msaf_camhsa.analyze(samples, SAMPLE_RATE).sections
        times = np.arange(0, len(samples) / SAMPLE_RATE, FRAME_SECONDS)
        middle = sections[len(sections) // 2].start
        prefix = np.append(songs[other_name], np.zeros(2 * SAMPLE_RATE, np.float32))
        variants = {
            "0.2 s later": (np.pad(samples, (SAMPLE_RATE // 5, 0)), times + 0.2),
            "3% faster": (soxr.resample(samples, 1.03 * SAMPLE_RATE, SAMPLE_RATE), times / 1.03),
            "after another song": (np.append(prefix, samples), times + len(prefix) / SAMPLE_RATE),
            f"{PAUSE_SECONDS} s pause": (
                np.insert(samples, round(middle * SAMPLE_RATE), np.zeros(PAUSE_SECONDS * SAMPLE_RATE)),
                np.where(times < middle, times, times + PAUSE_SECONDS),
            ),
        }
        expected = sample_functions(sections, times)
        rows[name] = {}
        for variant, (variant_samples, variant_times) in variants.items():
            variant_sections = msaf_camhsa.analyze(variant_samples, SAMPLE_RATE).sections
            rows[name][variant] = np.mean(sample_functions(variant_sections, variant_times) == expected)
    print_table({f"{len(rows)} songs": rows}, list(variants), "Functions unchanged")


def report_loops(corpus, sounds):
    """Score songs that are made of one loop of a real recording, whose sections differ only in filters and layers."""
    form_tracks = read_tracks(corpus, "billboard", "test")
    rows = {}
    for index, path in enumerate(sounds.list_recordings("test")):
        rng = np.random.default_rng(index)
        loops = extract_recording_loops(
            Audio(path).read_samples(SAMPLE_RATE), Structure(0, (), ()), 1, SAMPLE_RATE, rng
        )
        samples, reference, _ = produce_song(
            get_form(form_tracks[index].read_reference()), loops, None, SAMPLE_RATE, rng
        )
        rows[path.stem] = score_estimate(reference, msaf_camhsa.analyze(samples, SAMPLE_RATE))
    print_table({f"{len(rows)} songs": rows}, HEADLINE_SCORES, "One real loop")


def format_calibration(pairs):
    """Tabulate how often a section's function is correct for most of its duration, by its confidence."""
    results = []
    for reference, estimate in pairs:
        for section in estimate.sections:
            functions = sample_functions(reference.sections, np.linspace(section.start, section.end, 22)[1:-1])
            if section.is_music and (functions != "").all():
                results.append((section.confidence, np.mean(functions == section.function) > 0.5))
    results = np.array(results)
    bins = np.digitize(results[:, 0], [0.5, 0.7, 0.85])
    rows = (
        [str(sum(bins == index)), *(format_score(mean, 2) for mean in results[bins == index].mean(axis=0))]
        for index in np.unique(bins)
    )
    return format_markdown_table(["Sections", "Mean confidence", "Correct"], rows)


def score_key(track, key):
    """Score a track's key against the one that lasts longest. Where the mode is unlabelled, only the tonic counts."""
    seconds_by_key = Counter()
    for start, end, tonic, mode in track.read_table("keys"):
        seconds_by_key[tonic, mode] += float(end) - float(start)
    tonic, mode = max(seconds_by_key, key=seconds_by_key.get)
    score = mir_eval.key.weighted_score(f"{tonic} {mode or key.split()[1]}", key) if key else 0.0
    return {"key": float(score == 1), "weighted key": score}


def report_billboard(corpus, sounds):
    pairs = []
    rows = {}
    for track in read_tracks(corpus, "billboard", "test"):
        estimate = msaf_camhsa.analyze_features(nnls_chroma=track.load_chroma(), duration=track.duration)
        pairs.append((track.read_reference(), estimate))
        rows[track.id] = score_estimate(*pairs[-1]) | score_key(track, estimate.key)
    print_table({"Billboard": rows}, [*HEADLINE_SCORES, "function accuracy", "key", "weighted key"], "Test split")
    print(format_calibration(pairs), end="\n\n", flush=True)


def report_rendered(corpus, sounds):
    results = {}
    for title, collections in {"Band MIDI": ("beatles_midi", "billboard_midi"), "POP909": ("pop909",)}.items():
        results[title] = {}
        for track in (track for collection in collections for track in read_tracks(corpus, collection, "test")):
            samples, reference, _ = render_track(track, 0, sounds, SAMPLE_RATE)
            results[title][track.id] = score_estimate(reference, msaf_camhsa.analyze(samples, SAMPLE_RATE))
    results["Band MIDI without a singer"] = {}
    for source in list_sources(corpus, sounds, "instrumental_bands", "test"):
        if source.name in results["Band MIDI"]:
            samples, reference, _ = source.render(0, SAMPLE_RATE)
            estimate = msaf_camhsa.analyze(samples, SAMPLE_RATE)
            results["Band MIDI without a singer"][source.name] = score_estimate(reference, estimate)
    print_table(results, [*HEADLINE_SCORES, "function accuracy"], "Test split")
    print_table({"Band MIDI": results["Band MIDI"]}, BEAT_SCORES, "Beats")


def report_recordings(corpus, sounds):
    """Score every algorithm through MSAF on a copy of the classical and jazz recordings, and our phrases."""
    import msaf

    with tempfile.TemporaryDirectory() as directory:
        dataset = Path(directory)
        for name in ("audio", "references"):
            (dataset / name).mkdir()
            for path in (corpus / "recordings" / name).iterdir():
                shutil.copyfile(path, dataset / name / path.name)
        results = {}
        for algorithm in ALGORITHMS:
            msaf.process(dataset, boundaries_id=algorithm)
            rows = msaf.eval.process(dataset, algorithm).to_dict("records")
            results[algorithm] = {
                row["track_id"]: {name: row[column] for name, column in MSAF_COLUMNS.items()} for row in rows
            }
    print_table(results, HEADLINE_SCORES, "Recordings, upper level")
    rows = {}
    for path in sorted(corpus.glob("recordings/audio/*")):
        reference = read_reference(corpus / "recordings" / "references" / f"{path.stem}.jams")
        if reference.phrases:
            estimate = msaf_camhsa.analyze(path)
            l_measure = compute_l_measure(list(reference.levels.values()), list(estimate.levels.values()))[2]
            rows[path.stem] = score_level(reference.phrases, estimate.phrases) | {"L": l_measure}
    print_table({"camhsa": rows}, [*HEADLINE_SCORES, "L"], "Recordings, lower level")


REPORTS = {
    "bands": report_bands,
    "songs": report_songs,
    "stability": report_stability,
    "billboard": report_billboard,
    "rendered": report_rendered,
    "loops": report_loops,
    "recordings": report_recordings,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--sounds", type=Path, help="the unpacked Debian packages, for the rendered parts")
    parser.add_argument("--only", nargs="+", choices=REPORTS, default=list(REPORTS))
    arguments = parser.parse_args()
    for part in arguments.only:
        REPORTS[part](arguments.corpus, Sounds(packages=arguments.sounds))
