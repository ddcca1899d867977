"""The installed version of MSAF, and one interface to what differs between versions."""

import re
from typing import Any

import msaf
from msaf.algorithms import interface

V0_1, V0_3, V1_0 = "0.1.80", "0.3", "1.0"
SUPPORTED_VERSIONS = (V0_1, V0_3, V1_0)

# From 1.0, an algorithm is a class with mixins. Before, it is a module in `msaf.algorithms`.
HAS_ALGORITHM_CLASSES = hasattr(interface, "BoundaryMixin")
# Before 0.2.0, a beat-synchronous frame has the time of its end, so boundaries are one beat late.
HAS_BEAT_LAG = msaf.__version__.startswith("0.1.")
HAS_BARWISE_FEATURES = hasattr(msaf.base.FeatureTypes, "est_barwise")


def match_supported_version(version: str) -> str | None:
    """Return the entry of `SUPPORTED_VERSIONS` that `version` belongs to, such as "1.0" for "1.0.0rc1", or None."""
    return next((name for name in SUPPORTED_VERSIONS if re.match(rf"{re.escape(name)}(?!\d)", version)), None)


VERSION = match_supported_version(msaf.__version__)


def get_boundary_segmenter(boundaries_id: str) -> Any:
    """Return the `Segmenter` class, or None for "gt". MSAF raises `RuntimeError` if there is no such algorithm."""
    if HAS_ALGORITHM_CLASSES:
        return msaf.run.get_boundaries_algorithm(boundaries_id)
    return getattr(msaf.run.get_boundaries_module(boundaries_id), "Segmenter", None)


def get_label_segmenter(labels_id: str | None) -> Any:
    """Return the `Segmenter` class, or None for None. MSAF raises `RuntimeError` if there is no such algorithm."""
    if HAS_ALGORITHM_CLASSES:
        return msaf.run.get_labels_algorithm(labels_id)
    return getattr(msaf.run.get_labels_module(labels_id), "Segmenter", None)


def get_default_config(algorithm_id: str) -> dict[str, Any]:
    """Return the default parameters of a registered algorithm."""
    if HAS_ALGORITHM_CLASSES:
        return interface.get_algorithm(algorithm_id).default_config
    return getattr(msaf.algorithms, algorithm_id).config
