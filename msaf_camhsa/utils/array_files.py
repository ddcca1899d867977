"""Safetensors files with a JSON description."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from .files import PathLike, write_atomically


def write_arrays(path: PathLike, arrays: Mapping[str, np.ndarray], key: str, description: object) -> None:
    """Write a safetensors file with `description` as JSON under the metadata's `key`."""
    # safetensors ignores strides, so a column-major array would be read back in the wrong order.
    row_major = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    with write_atomically(path) as temp_path:
        temp_path.write_bytes(safetensors.numpy.save(row_major, {key: json.dumps(description)}))


def parse_arrays(data: bytes, key: str) -> tuple[dict[str, np.ndarray], Any]:
    """Return the arrays and description of a file from `write_arrays`. Raise ValueError for other bytes."""
    try:
        arrays = safetensors.numpy.load(data)
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        return arrays, json.loads(header["__metadata__"][key])
    except (safetensors.SafetensorError, KeyError) as error:
        raise ValueError(str(error)) from error
