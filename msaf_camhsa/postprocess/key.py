"""Adds the keys of a track and its segments to a structure."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..model.forward import softmax
from ..model.key_model import (
    CHROMA_BINS,
    KEYS,
    MODES,
    build_key_inputs,
    build_region_masks,
    classify_passages,
    encode_frames,
)
from ..model.predictions import SongPredictions, find_index_ranges
from ..structure import Segment, Structure, get_intervals
from .viterbi import decode_viterbi

_FULL_EVIDENCE_SECONDS = 30.0  # a shorter section's log probabilities count in proportion to its duration
_MODULATION_COST = 4.0  # in nats
_RELATED_MODULATION_COST = 10.0  # related keys share most chords, so a section in one often resembles another
_MIN_TONALITY_LOGIT = 0.0  # below which a section is drums or noise
_MIN_TONAL_SECONDS = 3.0  # of a song, below which it has no key


def _build_modulation_costs() -> np.ndarray:
    """Return the 24 × 24 costs of a change between `KEYS`.

    Two keys are related if they have the same tonic, or if their signatures differ by at most one accidental.
    """
    tonics, mode_indices = np.divmod(np.arange(len(KEYS)), len(MODES))
    relative_majors = tonics + 3 * mode_indices
    intervals = (relative_majors[:, None] - relative_majors) % 12
    is_related = np.isin(intervals, (0, 5, 7)) | (tonics[:, None] == tonics)
    costs = np.where(is_related, _RELATED_MODULATION_COST, _MODULATION_COST)
    np.fill_diagonal(costs, 0)
    return costs


def estimate_keys(
    song: SongPredictions, sections: Sequence[Segment], phrases: Sequence[Segment], weights: Mapping[str, np.ndarray]
) -> list[str | None]:
    """Return the key of each of a song's `sections`, or None for all if it has no pitched music.

    Viterbi decoding groups the sections, so that a verse that dwells on another chord is not a modulation. Each group's
    key is then estimated from all its pitched frames. An unpitched section, such as a drum break, keeps the previous
    section's key.
    """
    if song.chroma is None or song.chroma.shape[1] != CHROMA_BINS or song.is_steady or not sections:
        return [None] * len(sections)
    region_masks = build_region_masks(song.frame_times, sections, phrases)
    encodings = encode_frames(weights, build_key_inputs(song.chroma))
    intervals = get_intervals(sections)
    starts, ends = find_index_ranges(song.frame_times, intervals)
    section_frames = [np.arange(start, end) for start, end in zip(starts, ends, strict=True)]
    key_logits, tonality_logits = classify_passages(weights, encodings, region_masks, section_frames)
    tonal_indices = np.flatnonzero(tonality_logits > _MIN_TONALITY_LOGIT)
    seconds = np.diff(intervals)[tonal_indices, 0]
    if seconds.sum() < _MIN_TONAL_SECONDS:
        return [None] * len(sections)
    evidence_weights = np.minimum(seconds / _FULL_EVIDENCE_SECONDS, 1)
    log_emissions = evidence_weights[:, None] * np.log(softmax(key_logits[tonal_indices]) + 1e-9)
    states = decode_viterbi(log_emissions, -_build_modulation_costs())
    group_states, group_indices = np.unique(states, return_inverse=True)
    groups = [tonal_indices[states == state] for state in group_states]
    group_frames = [np.concatenate([section_frames[index] for index in group]) for group in groups]
    group_logits, _ = classify_passages(weights, encodings, region_masks, group_frames)
    previous_tonal = (np.searchsorted(tonal_indices, np.arange(len(sections)), "right") - 1).clip(min=0)
    return [KEYS[key_index] for key_index in group_logits.argmax(axis=1)[group_indices[previous_tonal]]]


def add_keys(structure: Structure, songs: Sequence[SongPredictions], weights: Mapping[str, np.ndarray]) -> Structure:
    """Give each section of music its key, each phrase its section's, and the structure the key that lasts longest."""
    sections = list(structure.sections)
    intervals = get_intervals(sections)
    song_indices = np.searchsorted([song.times[0] for song in songs[1:]], intervals.mean(axis=1))
    is_music = np.array([section.is_music for section in sections])
    seconds_by_key: dict[str, float] = defaultdict(float)
    for song_index, song in enumerate(songs):
        indices = np.flatnonzero(is_music & (song_indices == song_index))
        keys = estimate_keys(song, [sections[index] for index in indices], structure.phrases, weights)
        for index, key in zip(indices, keys, strict=True):
            if key:
                sections[index] = replace(sections[index], key=key)
                seconds_by_key[key] += sections[index].end - sections[index].start
    parent_indices = np.searchsorted(intervals[:, 0], get_intervals(structure.phrases).mean(axis=1)) - 1
    phrases = tuple(
        replace(phrase, key=sections[parent_index].key) if phrase.is_music else phrase
        for phrase, parent_index in zip(structure.phrases, parent_indices, strict=True)
    )
    main_key = max(seconds_by_key, key=seconds_by_key.__getitem__, default=None)
    return replace(structure, sections=tuple(sections), phrases=phrases, key=main_key)
