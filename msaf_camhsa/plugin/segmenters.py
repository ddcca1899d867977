"""The plugin's algorithms as MSAF's `Segmenter` classes, which return boundaries as indices of feature frames."""

import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import msaf
import numpy as np
from msaf.algorithms import interface

from ..inference.algorithms import ALGORITHMS
from ..structure import Segment, get_boundaries, index_labels
from . import host
from .cache import get_track_cache
from .configuration import build_default_config, get_algorithm_settings, parse_settings
from .features import find_nearest_frames


class PluginSegmenter(interface.SegmenterInterface):
    """Runs the algorithm `algo_id` on the track cache of `features`, and moves each boundary to the nearest frame."""

    algo_id: str

    def __init__(self, *arguments: Any, **config: Any) -> None:
        super().__init__(*arguments, **config)
        self.track_cache = get_track_cache(self.features, self.file_struct)
        config = self.config | {"feature": self.feature_str}
        self.settings = parse_settings(config, get_algorithm_settings(self.algo_id))

    def label_levels(self, boundary_times: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return n labels for each level's n + 1 boundaries in seconds. The coarsest level comes first."""
        return ALGORITHMS[self.algo_id].label(self.track_cache, self.settings, boundary_times)

    def _convert_to_frames(self, segments: Sequence[Segment]) -> tuple[np.ndarray, np.ndarray]:
        frame_times = self.features.frame_times[: len(self.features.features)]
        indices = find_nearest_frames(frame_times, get_boundaries(segments))
        indices[0] = 0
        indices[-1] = len(frame_times) - 1
        has_frames = np.diff(indices) > 0
        return np.unique(indices), index_labels(segment.label for segment in segments)[has_frames]

    def processFlat(self) -> tuple[np.ndarray, np.ndarray]:
        if self.in_bound_idxs is None:
            return self._convert_to_frames(self.track_cache.get_structure(self.algo_id, self.settings).sections)
        (labels,) = self.label_levels([self.features.frame_times[self.in_bound_idxs]])
        return self.in_bound_idxs, labels

    def processHierarchical(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        structure = self.track_cache.get_structure(self.algo_id, self.settings)
        levels = [self._convert_to_frames(segments) for segments in structure.levels.values()]
        return [indices for indices, _ in levels], [labels for _, labels in levels]


def register_algorithms() -> None:
    """Register each entry of `ALGORITHMS` as the module `msaf.algorithms.<id>`, which has a `Segmenter` class.

    MSAF 1.0 registers the class when it is defined. Earlier versions look the module up in `msaf.algorithms`.
    """
    bases: tuple[type, ...] = (PluginSegmenter,)
    if host.HAS_ALGORITHM_CLASSES:
        bases += (interface.BoundaryMixin, interface.LabelMixin, interface.HierarchicalMixin)
    for algorithm_id in ALGORITHMS:
        module = ModuleType(f"msaf.algorithms.{algorithm_id}", f"The {algorithm_id} algorithm of msaf-camhsa.")
        config = build_default_config(get_algorithm_settings(algorithm_id))
        namespace = {"algo_id": algorithm_id, "default_config": config, "__module__": module.__name__}
        vars(module).update(
            algo_id=algorithm_id,
            is_boundary_type=True,
            is_label_type=True,
            config=config,
            Segmenter=type("Segmenter", bases, namespace),
        )
        sys.modules[module.__name__] = module
        setattr(msaf.algorithms, algorithm_id, module)
        msaf.algorithms.__all__.append(algorithm_id)
