"""The first stage of training: rendering the collections and caching their features as examples."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..annotations.corpus import CorpusTrack
from ..audio.source import Audio
from ..features.extraction import FEATURE_SETS, FRAME_SECONDS, InputFeatures, build_chroma_features
from ..features.spectra import interpolate_frames
from ..utils.hashing import build_cache_key
from .cache_keys import SourceHasher, find_recorded_track
from .examples import add_vocal_activity, build_example_path, save_example
from .presets import SamplingConfig
from .synthesis.collections import RenderSource, list_sources
from .synthesis.sounds import Sounds

_MAX_SAMPLE_RATE = 22050  # soundfonts have little energy above its Nyquist frequency


@dataclass(frozen=True)
class RenderJob:
    """One example to render. `take` seeds the random arrangement and performance of `source`."""

    source: RenderSource
    take: int
    feature_set: str
    path: Path


def plan_render_jobs(
    corpus: Path, sounds: Sounds, sampling: dict[str, SamplingConfig], split: str, *, feature_set: str, directory: Path
) -> list[RenderJob]:
    """List the jobs of one split, ordered by take, with paths in `directory`. Only "train" has several takes."""
    hasher = SourceHasher(corpus, sounds, split)
    jobs = []
    for collection, config in sampling.items():
        for source in list_sources(corpus, sounds, collection, split)[: config.limit]:
            source_hash = hasher.hash_source(source)
            for take in range(config.takes if split == "train" else 1):
                cache_key = build_cache_key(source_hash, feature_set, take)
                path = build_example_path(directory / split, collection, f"{source.name}__take{take}", cache_key)
                jobs.append(RenderJob(source, take, feature_set, path))
    return sorted(jobs, key=lambda job: job.take)


def _replace_chroma(features: InputFeatures, chroma: np.ndarray) -> InputFeatures:
    """Replace the chroma in `features` with a whole track's, resampled to their frame times."""
    chroma = np.pad(chroma, ((0, features.n_frames), (0, 0)))
    chroma = interpolate_frames(chroma, features.origin / features.frame_seconds, features.n_frames)
    return replace(features, arrays=features.arrays | {"chroma": chroma.astype(np.float16)})


def render_example(job: RenderJob) -> None:
    """Render the job's audio, extract its features, and save the example."""
    track = job.source.origin
    if (
        isinstance(track, CorpusTrack) and not track.midi_path.exists()
    ):  # a real recording, of which there is only chroma
        save_example(job.path, build_chroma_features(track.load_chroma(), track.duration), track.read_reference())
        return
    feature_set = FEATURE_SETS[job.feature_set]
    sample_rate = min(feature_set.sample_rate, _MAX_SAMPLE_RATE)
    samples, reference, vocal_intervals = job.source.render(job.take, sample_rate)
    features = feature_set.extract(Audio(samples, sample_rate))
    # A lead sheet pairs synthetic timbre with its recording's real chroma, which exists only as NNLS chroma.
    recorded_track = find_recorded_track(job.source)
    if recorded_track and features.frame_seconds == FRAME_SECONDS:
        features = _replace_chroma(features, recorded_track.load_chroma())
    if vocal_intervals is not None:
        features = add_vocal_activity(features, vocal_intervals)
    save_example(job.path, features, reference)
