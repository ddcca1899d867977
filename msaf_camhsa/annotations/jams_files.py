"""Reads JAMS documents: our own export, and the annotations of data sets."""

from collections import Counter, defaultdict

from .beats import add_beats
from .json_rows import (
    JsonObject,
    get_optional_number,
    mark_silences,
    parse_beats_per_bar,
    parse_number,
    parse_positive_number,
    parse_rows,
)
from .keys import parse_key
from .rows import FLAT_LEVEL, FUNCTION_LEVEL, ContentError, Contents, ReadRequest, Row

_COARSE_FIRST = (
    "segment_salami_upper", "multi_segment", FLAT_LEVEL, "segment_tut", FUNCTION_LEVEL, "segment_salami_lower",
)  # fmt: skip
# Our export stores a list per segment field in each level's sandbox.
_SANDBOX_FIELDS = {"functions": "function", "vocals": "vocals", "keys": "key", "loudness": "loudness"}


def _get_observations(annotation: JsonObject) -> list[JsonObject]:
    """Return the observations as a list of objects. A file may also store them as an object of lists."""
    data = annotation["data"]
    if isinstance(data, dict):
        return [dict(zip(data, values, strict=True)) for values in zip(*data.values(), strict=True)]
    return data


def _find_annotation(annotations: list[JsonObject], *namespaces: str) -> JsonObject:
    """Return the first annotation in one of `namespaces`, or one without observations."""
    return next((annotation for annotation in annotations if annotation["namespace"] in namespaces), {"data": []})


def _group_by_annotator(annotations: list[JsonObject]) -> list[dict[str, JsonObject]]:
    """Group the segment annotations by annotator and namespace. A repeated namespace starts another annotator."""
    groups: list[tuple[object, dict[str, JsonObject]]] = []
    for annotation in annotations:
        namespace = annotation["namespace"]
        if not namespace.startswith("segment_") and namespace != "multi_segment":
            continue
        name = ((annotation.get("annotation_metadata") or {}).get("annotator") or {}).get("name")
        for group_name, group in groups:
            if group_name == name and namespace not in group:
                group[namespace] = annotation
                break
        else:
            groups.append((name, {namespace: annotation}))
    return [group for _, group in groups]


def _read_hierarchy(annotation: JsonObject) -> dict[str, list[Row]]:
    levels = defaultdict(list)
    for observation in _get_observations(annotation):
        value = observation["value"]
        levels[f"multi_segment/{value['level']}"].append(observation | {"value": value["label"]})
    coarse_first = sorted(levels, key=lambda name: (len(levels[name]), name))
    return {name: parse_rows(name, levels[name]) for name in coarse_first}


def _read_annotator_levels(annotations: list[JsonObject], annotator: int) -> dict[str, list[Row]]:
    groups = _group_by_annotator(annotations)
    if not 0 <= annotator < len(groups):
        raise ContentError(f"has segments by {len(groups)} annotator(s), so none with the id {annotator}")
    group = groups[annotator]
    levels = {}
    for namespace in sorted(group, key=lambda name: _COARSE_FIRST.index(name if name in _COARSE_FIRST else FLAT_LEVEL)):
        if namespace == "multi_segment":
            return _read_hierarchy(group[namespace])
        observations = _get_observations(group[namespace])
        if namespace.startswith("segment_salami"):  # SALAMI calls the silence after the music End
            observations = mark_silences(observations, "value", ("end",))
        levels[namespace] = parse_rows(namespace, observations)
    return levels


def _read_exported_levels(annotations: list[JsonObject]) -> dict[str, list[Row]] | None:
    """Read our own export, which names each level in its sandbox. Return None for any other file."""
    views = {
        (annotation.get("sandbox") or {}).get("level"): annotation
        for annotation in annotations
        if annotation["namespace"] == FLAT_LEVEL
    }
    if "sections" not in views:
        return None
    levels = {}
    for name in filter(views.__contains__, ("sections", "phrases")):
        observations = [dict(observation) for observation in _get_observations(views[name])]
        for list_name, field in _SANDBOX_FIELDS.items():
            values = views[name]["sandbox"].get(list_name) or []
            if len(values) == len(observations):  # another program may have added or removed segments
                for observation, value in zip(observations, values, strict=True):
                    observation[field] = value
        levels[name] = parse_rows(name, observations)
    if "functions" in views and "functions" not in views["sections"]["sandbox"]:
        levels[FUNCTION_LEVEL] = parse_rows("functions", _get_observations(views["functions"]))
    return levels


def _read_main_key(annotations: list[JsonObject]) -> str | None:
    """Return the key that lasts longest in the first `key_mode` annotation, unless that is our export's sections'."""
    annotation = _find_annotation(annotations, "key_mode")
    if (annotation.get("sandbox") or {}).get("level") == "sections":
        return None
    key_seconds: Counter[str] = Counter()
    for observation in _get_observations(annotation):
        if key := parse_key(str(observation["value"])):
            key_seconds[key] += observation.get("duration") or 0
    return max(key_seconds, key=key_seconds.__getitem__, default=None)


def read_jams(document: JsonObject, request: ReadRequest) -> Contents:
    """Read the requested annotator's segments, and the beats, tempo and key."""
    annotations = document["annotations"]
    exported_levels = None if request.annotator else _read_exported_levels(annotations)
    beat_annotation = _find_annotation(annotations, "beat", "beat_position")
    tempos = _get_observations(_find_annotation(annotations, "tempo"))
    contents = Contents(
        exported_levels or _read_annotator_levels(annotations, request.annotator),
        parse_positive_number((document.get("file_metadata") or {}).get("duration"), "the duration"),
        tempo=parse_positive_number(tempos[0]["value"], "the tempo") if tempos else None,
        beats_per_bar=parse_beats_per_bar(beat_annotation.get("sandbox") or {}),
        key=_read_main_key(annotations),
        loudness=get_optional_number((document.get("sandbox") or {}).get("loudness")),
    )
    beats, downbeats = [], []
    for observation in _get_observations(beat_annotation):
        beats.append(parse_number(observation["time"], "a beat"))
        value = observation.get("value")
        if (value["position"] if isinstance(value, dict) else value) == 1:
            downbeats.append(beats[-1])
    return add_beats(contents, beats, downbeats, request.report)
