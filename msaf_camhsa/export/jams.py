"""Writes JAMS as plain JSON, because importing the jams package and validating takes longer than an analysis."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ..structure import Segment, Structure

type JsonObject = dict[str, Any]
_METADATA = {"data_source": "msaf-camhsa"}


class _Observation(NamedTuple):
    time: float
    duration: float
    value: object
    confidence: float | None = None


def _build_annotation(
    namespace: str, observations: Iterable[_Observation], sandbox: JsonObject, metadata: JsonObject = _METADATA
) -> JsonObject:
    return {
        "namespace": namespace,
        "annotation_metadata": metadata,
        "data": [observation._asdict() for observation in observations],
        "sandbox": sandbox,
        "time": 0,
        "duration": None,
    }


def build_jams_annotation(
    levels: Sequence[Sequence[Segment]], *, is_hierarchy: bool, metadata: JsonObject, sandbox: JsonObject
) -> JsonObject:
    """Build a `multi_segment` annotation of `levels`, coarse first, or a `segment_open` annotation of one level."""
    observations = []
    for level_index, level in enumerate(levels):
        for segment in level:
            value = {"label": segment.label, "level": level_index} if is_hierarchy else segment.label
            observations.append(_Observation(segment.start, segment.end - segment.start, value, segment.confidence))
    return _build_annotation("multi_segment" if is_hierarchy else "segment_open", observations, sandbox, metadata)


def build_jams_document(duration: float, annotations: list[JsonObject], title: str = "") -> JsonObject:
    """Build the JAMS document of a track that lasts `duration` seconds."""
    return {
        "file_metadata": {"title": title, "duration": duration, "jams_version": "0.3.5"},
        "annotations": annotations,
        "sandbox": {},
    }


def _build_segment_annotations(structure: Structure) -> list[JsonObject]:
    def build_view(name: str, *levels: Sequence[Segment], **sandbox: object) -> JsonObject:
        sandbox = {"level": name} | sandbox
        return build_jams_annotation(levels, is_hierarchy=len(levels) > 1, metadata=_METADATA, sandbox=sandbox)

    annotations = [
        build_view(
            name,
            level,
            functions=[segment.function for segment in level],
            vocals=[segment.vocals for segment in level],
            keys=[segment.key for segment in level],
            loudness=[segment.loudness for segment in level],
        )
        for name, level in structure.levels.items()
        if level
    ]
    if structure.phrases:
        annotations.append(build_view("hierarchy", structure.sections, structure.phrases))
    if all(section.function for section in structure.sections):
        functions = [replace(section, label=str(section.function)) for section in structure.sections]
        annotations.append(build_view("functions", functions))
    return annotations


def _build_beat_annotations(structure: Structure) -> list[JsonObject]:
    annotations = []
    if structure.beats:
        downbeats = set(structure.downbeats)
        observations = []
        for time, beat_position in zip(structure.beats, structure.beat_positions, strict=True):
            # Readers treat position 1 as a downbeat, so the extra beat of a long bar has no position.
            has_position = downbeats and (beat_position > 1 or time in downbeats)
            observations.append(_Observation(time, 0.0, beat_position if has_position else None))
        annotations.append(_build_annotation("beat", observations, {"beats_per_bar": structure.beats_per_bar}))
    if structure.tempo:
        tempo = _Observation(0.0, structure.duration, structure.tempo, 1.0)
        annotations.append(_build_annotation("tempo", [tempo], {}))
    return annotations


def _build_key_annotations(structure: Structure) -> list[JsonObject]:
    annotations = []
    whole_track = Segment(0.0, structure.duration, "", key=structure.key)
    for name, segments in (("track", [whole_track]), ("sections", structure.sections)):
        observations = [
            _Observation(segment.start, segment.end - segment.start, segment.key.replace(" ", ":"))
            for segment in segments
            if segment.key
        ]
        if observations:
            annotations.append(_build_annotation("key_mode", observations, {"level": name}))
    return annotations


def to_jams(structure: Structure, audio: Path | None) -> str:
    """Format the segments as `segment_open` and `multi_segment`, with `beat`, `tempo` and `key_mode` annotations."""
    annotations = [
        *_build_segment_annotations(structure),
        *_build_beat_annotations(structure),
        *_build_key_annotations(structure),
    ]
    document = build_jams_document(structure.duration, annotations, audio.stem if audio else "")
    if structure.loudness is not None:
        document["sandbox"]["loudness"] = structure.loudness
    if structure.provenance:
        document["sandbox"]["provenance"] = structure.provenance
    return json.dumps(document, indent=2) + "\n"
