"""One system's estimate for one track, and its file format."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..annotations.references import load, read_levels, read_reference, select_hierarchy
from ..export.documents import to_json
from ..structure import Segment, Structure, build_segments, get_boundaries
from .scores import SegmentLevel

_TIME_TOLERANCE_SECONDS = 1e-6


@dataclass(frozen=True)
class Estimate:
    """A structure to be scored.

    Attributes:
        structure: The source of the flat, function and beat scores.
        hierarchy: The levels for the L-measure, which needs two or more. Built-in algorithms find them in a second
            run, so the sections need not be among them.
        seconds: The system's run time, or NaN if it is unknown.
    """

    structure: Structure
    hierarchy: tuple[SegmentLevel, ...] = ()
    seconds: float = np.nan


def read_estimate(path: Path, duration: float) -> Estimate:
    """Read another system's label file. It is not padded to the audio's `duration`, which would add boundaries."""
    structure = read_reference(path, duration=duration)
    if not structure.phrases:
        return Estimate(structure)
    return Estimate(structure, tuple(select_hierarchy(read_levels(path, duration=duration))))


def remove_beat_lag(level: SegmentLevel, frame_times: np.ndarray) -> tuple[Segment, ...]:
    """Move each boundary of MSAF 0.1.80 to the start of its beat, and drop the very short segments at both ends.

    Args:
        level: The segments of a built-in algorithm.
        frame_times: MSAF's time of each beat-synchronous frame in seconds, which is the frame's end.
    """
    times = get_boundaries(level)
    starts = times[:-1]
    end = times[-1]
    frame_indices = np.searchsorted(frame_times, starts - _TIME_TOLERANCE_SECONDS).clip(max=len(frame_times) - 1)
    frame_starts = np.append(0, frame_times[:-1])
    is_after_last_frame = starts >= frame_times[-1] - _TIME_TOLERANCE_SECONDS
    corrected_starts = np.where(is_after_last_frame, end, frame_starts[frame_indices])
    corrected_times = np.concatenate([[0], corrected_starts[1:], [end]])
    labels = np.array([segment.label for segment in level])
    return build_segments(np.unique(corrected_times), labels[np.diff(corrected_times) > 0])


def serialize_estimate(estimate: Estimate) -> str:
    """Return the JSON export of the structure, with the additional keys "hierarchy" and "seconds"."""
    levels = [[(segment.start, segment.end, segment.label) for segment in level] for level in estimate.hierarchy]
    document = json.loads(to_json(estimate.structure, None))
    return json.dumps(document | {"hierarchy": levels, "seconds": estimate.seconds}) + "\n"


def read_saved_estimate(path: Path) -> Estimate:
    """Read a file that holds the result of `serialize_estimate`."""
    document = json.loads(path.read_bytes())
    levels = tuple(tuple(Segment(*values) for values in level) for level in document["hierarchy"])
    return Estimate(load(path), levels, document["seconds"])
