"""The measurements that an edit needs besides a track's sections."""

from dataclasses import dataclass, replace

from ..audio.source import Audio
from ..errors import InputError
from ..features.extraction import FEATURE_SETS, InputFeatures, RawFeatures
from ..inference.algorithms import resolve_algorithm
from ..inference.track_cache import FeatureTrackCache
from ..structure import Structure
from .vocals import lacks_vocal_intervals

_FEATURE_SET = FEATURE_SETS["chroma-mel"]  # that of the pretrained `camhsa`
_DURATION_TOLERANCE_SECONDS = 5.0  # labels made for another release of a record can overrun it


@dataclass(frozen=True)
class MeasuredTrack:
    """A track's `structure`, with beats and vocal intervals wherever it has any, and its `features`."""

    name: str
    structure: Structure
    features: InputFeatures


def _add_estimates(structure: Structure, raw_features: RawFeatures, name: str) -> Structure:
    if structure.beats and not lacks_vocal_intervals(structure):
        return structure
    algorithm, settings = resolve_algorithm("camhsa", {})
    estimate = algorithm.segment(FeatureTrackCache(name, raw_features.extract_interval), settings)
    if lacks_vocal_intervals(structure):
        structure = replace(structure, vocal_intervals=estimate.vocal_intervals)
    if structure.beats:
        return structure
    return replace(
        structure,
        beats=estimate.beats,
        downbeats=estimate.downbeats,
        tempo=estimate.tempo,
        beats_per_bar=estimate.beats_per_bar,
    )


def complete_structure(structure: Structure, audio: Audio) -> Structure:
    """Estimate the beats and vocal intervals that a loaded structure lacks, and keep everything that it has."""
    return _add_estimates(structure, _FEATURE_SET.measure_audio(audio), audio.name)


def measure_track(structure: Structure, audio: Audio) -> MeasuredTrack:
    """Decode `audio` once, for its features and for what `structure` lacks.

    Raises:
        InputError: If `audio` cannot be decoded, or ends before `structure` does.
    """
    raw_features = _FEATURE_SET.measure_audio(audio)
    if structure.duration > audio.duration + _DURATION_TOLERANCE_SECONDS:
        raise InputError(
            f"{audio.name}: lasts {audio.duration:.1f} s and the structure {structure.duration:.1f} s, "
            "so they are not of the same track"
        )
    structure = _add_estimates(structure, raw_features, audio.name)
    return MeasuredTrack(audio.name, structure, raw_features.extract_interval())
