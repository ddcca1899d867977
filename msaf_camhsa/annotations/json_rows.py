"""Converts JSON values to numbers and rows."""

import math
from collections.abc import Iterable
from typing import Any

from .headings import TIME_FIELDS, UNIT_SECONDS, parse_heading
from .keys import parse_key
from .labels import SILENCE, normalize_function, normalize_label, parse_function
from .rows import ContentError, Row
from .times import parse_time

type JsonObject = dict[str, Any]


def parse_number(value: object, location: str) -> float:
    """Convert a finite number, or a time in a string, to a float. `location` names the value in the error."""
    number = parse_time(value) if isinstance(value, str) else value
    if isinstance(number, bool) or not isinstance(number, int | float) or not math.isfinite(number):
        raise ContentError(f"{location} has {value!r:.40} where a number belongs")
    return float(number)


def parse_positive_number(value: object, location: str) -> float | None:
    """Convert as `parse_number` does, but return None for null and for a number that is not positive."""
    number = 0 if value is None else parse_number(value, location)
    return number if number > 0 else None


def parse_beats_per_bar(fields: JsonObject) -> int | None:
    """Return the field `beats_per_bar` as a positive integer, or None."""
    return int(parse_positive_number(fields.get("beats_per_bar"), "beats_per_bar") or 0) or None


def get_optional_number(value: object, minimum: float = -1e3, maximum: float = 1e3) -> float | None:
    """Return `value` if it is a number from `minimum` to `maximum`, or else None."""
    return float(value) if isinstance(value, int | float) and minimum <= value <= maximum else None


def _parse_row(location: str, entry: JsonObject) -> Row:
    if not isinstance(entry, dict):
        raise ContentError(f"{location} is not an object with start, end and label")
    headings = {name: heading for name in entry if (heading := parse_heading(name)).field}
    values: JsonObject = {}
    for name, (field, _, unit) in sorted(headings.items(), key=lambda item: item[1].priority):
        value = entry[name]
        if value is None or field in values:
            continue
        if unit in UNIT_SECONDS:
            values[field] = parse_number(value, location) * UNIT_SECONDS[unit] if field in TIME_FIELDS else value
        elif field == "start":
            raise ContentError(f"{location} has the unit {unit!r} in {name}; write the start in seconds")
    if "start" not in values:
        raise ContentError(f"{location} has no start in seconds")
    end = values.get("end", values["start"] + values.get("duration", 0))
    if "name" in values:
        values.setdefault("label", values["name"])

    has_function = any(heading.field == "function" for heading in headings.values())
    function = normalize_function(normalize_label(str(values.get("function") or "")))
    if "label" in values:
        label = normalize_label(str(values["label"]))
    else:
        text_names = [
            name
            for name, value in entry.items()
            if value and isinstance(value, str | list | dict) and name not in headings
        ]
        is_single_string = len(text_names) == 1 and isinstance(entry[text_names[0]], str)
        if text_names and not is_single_string and not function:
            raise ContentError(
                f"{location} could have its label in {' or '.join(text_names)}; put it in a string field named label"
            )
        label = normalize_label(str(values.get("function") or (entry[text_names[0]] if text_names else "")))
        has_function = False
    return Row(
        values["start"],
        end,
        label,
        function if has_function else parse_function(label),
        confidence=get_optional_number(values.get("confidence"), 0, 1),
        vocals=get_optional_number(values.get("vocals"), 0, 1),
        key=parse_key(str(values.get("key"))),
        loudness=get_optional_number(values.get("loudness")),
        location=location,
    )


def parse_rows(level_name: str, entries: Iterable[JsonObject]) -> list[Row]:
    """Convert JSON objects, whose keys may be any known headings, to rows."""
    return [_parse_row(f"entry {number} of {level_name}", entry) for number, entry in enumerate(entries, 1)]


def mark_silences(entries: Iterable[JsonObject], field: str, labels: tuple[str, ...]) -> list[JsonObject]:
    """Set the function of the entries whose `field` is one of `labels`, in any letter case, to silence."""
    return [entry | {"function": SILENCE} if str(entry.get(field)).lower() in labels else entry for entry in entries]
