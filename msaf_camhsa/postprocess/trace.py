"""The embeddings and the boundary activation of a track on one even grid, for figures."""

from collections.abc import Sequence

import numpy as np

from ..model.predictions import SongPredictions
from ..structure import Trace


def build_trace(songs: Sequence[SongPredictions]) -> Trace:
    """Arrange the songs' section-level outputs by time, with zeros in the gaps between their music."""
    first = songs[0]
    origin = float(first.times[0])
    n_frames = round((songs[-1].times[-1] - origin) / first.subframe_seconds) // first.subframes + 1
    embeddings = np.zeros((n_frames, first.embeddings.shape[2]), np.float16)
    activation = np.zeros(n_frames * first.subframes, np.float16)
    for song in songs:
        subframes = ((song.times - origin) / song.subframe_seconds).round().astype(int).clip(0, len(activation) - 1)
        embeddings[subframes // song.subframes] = song.embeddings[0].repeat(song.subframes, axis=0)
        if song.boundary_activations is not None:
            activation[subframes] = song.boundary_activations[0]
    span = origin, origin + n_frames * first.frame_seconds
    return Trace(span, embeddings, None if first.boundary_activations is None else activation)
