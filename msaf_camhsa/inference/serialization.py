"""Encodes a track's cached results as JSON. Caches are shared with data sets, so pickle would be unsafe."""

import base64
import dataclasses
import io
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np


def encode_result(value: Any) -> Any:
    """Convert nested dataclasses, tuples, lists and arrays to JSON values. Base64 is faster than lists of numbers."""
    if dataclasses.is_dataclass(value):
        fields = {field.name: encode_result(getattr(value, field.name)) for field in dataclasses.fields(value)}
        return {type(value).__name__: fields}
    if isinstance(value, list | tuple):
        return {"list" if isinstance(value, list) else "tuple": [encode_result(item) for item in value]}
    if isinstance(value, np.ndarray | np.generic) and not isinstance(value, float):
        buffer = io.BytesIO()
        np.save(buffer, value)
        return {"array": base64.b64encode(zlib.compress(buffer.getvalue(), 0)).decode()}  # zlib adds a checksum
    return value


def decode_result(document: Any, classes: Mapping[str, Any]) -> Any:
    """Invert `encode_result`, given the dataclasses by name. A damaged document raises ValueError."""
    if not isinstance(document, dict):
        return document
    try:
        ((type_name, value),) = document.items()
        if type_name == "array":
            return np.load(io.BytesIO(zlib.decompress(base64.b64decode(value))))[()]
        if type_name in ("list", "tuple"):
            items = [decode_result(item, classes) for item in value]
            return items if type_name == "list" else tuple(items)
        fields = dataclasses.fields(classes[type_name])
        return classes[type_name](**{field.name: decode_result(value[field.name], classes) for field in fields})
    except (KeyError, TypeError, zlib.error) as error:
        raise ValueError(f"damaged result: {error}") from error
