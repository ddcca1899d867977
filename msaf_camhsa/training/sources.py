"""Training and validation examples from the corpus directory or from a user's MSAF dataset."""

import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..annotations.corpus import read_audio_references
from ..annotations.datasets import find_labelled_tracks, get_track_name
from ..annotations.labels import fit_to_duration
from ..annotations.references import read_reference
from ..audio.source import Audio
from ..errors import InputError
from ..evaluation.tables import get_song_name
from ..features.extraction import FEATURE_SETS
from ..inference.pipeline import add_vocal_probability
from ..model.checkpoint import load_detector_config, read_model
from ..model.forward import run_detector
from ..model.runtime import load_runner
from ..structure import Structure
from ..utils.batch import collect_results, run_batch
from ..utils.hashing import build_cache_key, hash_input_file
from .cache_keys import CACHE_VERSION
from .examples import Example, build_example_path, load_example, save_example
from .preparation import plan_render_jobs, render_example
from .presets import SamplingConfig
from .synthesis.sounds import Sounds
from .validation import REAL_COLLECTIONS

_HELD_OUT_RATIO = 0.15


def is_corpus(directory: Path) -> bool:
    return any(directory.glob("*/index.csv"))


@dataclass(frozen=True)
class ExampleLoader:
    """Loads examples of one feature set, and computes those that `cache_directory` lacks in `n_jobs` processes.

    The arrays in `excluded_features` are cached but not loaded. Only the detector needs the large "spectrogram".
    """

    cache_directory: Path
    feature_set: str
    n_jobs: int = 1
    excluded_features: Collection[str] = ("spectrogram",)

    def load_corpus(
        self, corpus: Path, sampling: dict[str, SamplingConfig], split: str, sounds: Sounds
    ) -> list[Example]:
        """Load one split of those collections in `sampling` that `corpus` and `sounds` provide."""
        directory = self.cache_directory / self.feature_set
        jobs = plan_render_jobs(corpus, sounds, sampling, split, feature_set=self.feature_set, directory=directory)
        if not jobs:
            raise InputError(f"{corpus}: has no {split} tracks in any of {', '.join(sampling)}")
        pending_jobs = [job for job in jobs if not job.path.exists()]
        title = f"Rendering {split}"
        collect_results(
            run_batch(
                render_example, pending_jobs, title=title, n_jobs=self.n_jobs, get_name=lambda job: job.source.name
            )
        )
        return [load_example(job.path, self.excluded_features) for job in jobs]

    def _load_recording(self, audio_path: Path) -> Example:
        """Load a recording without a reference. For a structure network, the pretrained detector adds "voice"."""
        feature_set = FEATURE_SETS[self.feature_set]
        cache_key = build_cache_key(CACHE_VERSION, self.feature_set, hash_input_file(audio_path))
        path = build_example_path(self.cache_directory / self.feature_set, "recordings", "features", cache_key)
        if not path.exists():
            save_example(path, feature_set.extract(Audio(audio_path)), Structure(0, (), ()))
        example = load_example(path)
        features = example.features
        if "voice" in feature_set.bins and "spectrogram" in self.excluded_features:
            detector = read_model("detector", "detector")
            detection = run_detector(load_runner(detector, None), load_detector_config(detector), features)
            features = add_vocal_probability(features, detection)
            cache_key = build_cache_key(cache_key, detector.digest)
        arrays = {name: array for name, array in features.arrays.items() if name not in self.excluded_features}
        return replace(example, features=replace(features, arrays=arrays), cache_key=cache_key)

    def _load_labelled_track(self, paths: tuple[Path, Path]) -> Example:
        audio_path, reference_path = paths
        example = self._load_recording(audio_path)
        duration = example.features.duration
        levels = read_reference(reference_path, duration=duration).levels
        sections, phrases = (fit_to_duration(level, duration) for level in levels.values())
        reference = Structure(duration, sections, phrases)
        return replace(example, name=get_track_name(audio_path), collection="dataset", reference=reference)

    def load_dataset(self, dataset: Path) -> list[Example]:
        """Load every track of an MSAF dataset that has a reference. References are never cached."""
        tracks = list(find_labelled_tracks(dataset).items())
        title = "Extracting features"
        return collect_results(
            run_batch(self._load_labelled_track, tracks, title=title, n_jobs=self.n_jobs, get_name=lambda pair: pair[0])
        )

    def load_real_songs(self, corpus: Path) -> list[Example]:
        """Load the corpus's collections "bands", "songs" and "dance", which are for validation only."""
        references: dict[Path, Structure] = {}
        for collection in REAL_COLLECTIONS:
            references |= read_audio_references(corpus / collection)
        examples = collect_results(
            run_batch(self._load_recording, list(references), title="Extracting features", n_jobs=self.n_jobs)
        )
        return [
            replace(example, name=audio_path.stem, collection=audio_path.parents[1].name, reference=reference)
            for (audio_path, reference), example in zip(references.items(), examples, strict=True)
        ]


def split_held_out(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """Split `examples` by song into training and validation sets. Of two or more songs, at least one is held out."""
    songs = sorted(
        {get_song_name(example.name) for example in examples},
        key=lambda song: zlib.crc32(song.encode(errors="replace")),
    )
    n_held_out = max(round(_HELD_OUT_RATIO * len(songs)), 1) if len(songs) > 1 else 0
    held_out_songs = set(songs[:n_held_out])
    training = [example for example in examples if get_song_name(example.name) not in held_out_songs]
    held_out = [example for example in examples if get_song_name(example.name) in held_out_songs]
    return training, held_out
