"""The networks' outputs for a track, as arrays that can be cached and post-processed without torch."""

from dataclasses import dataclass

import numpy as np

from ..features.frames import Frames


def find_index_ranges(times: np.ndarray, intervals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the start and the exclusive end indices of the sorted `times` in n × 2 intervals. No range is empty."""
    starts = np.minimum(np.searchsorted(times, intervals[:, 0]), len(times) - 1)
    return starts, np.maximum(np.searchsorted(times, intervals[:, 1]), starts + 1)


@dataclass(frozen=True)
class BeatLogits:
    """The detector's beat and downbeat logits, one per spectrogram frame from `origin` seconds."""

    origin: float
    beat: np.ndarray
    downbeat: np.ndarray
    band_levels: np.ndarray  # spectrogram frames × a few wide bands, in bels


@dataclass(frozen=True)
class SongPredictions:
    """The outputs for one song. Its frames skip the pauses and the non-music between its `music_intervals`.

    A frame has `subframes` subframes. Levels are ordered coarse first. What a network does not output, or cannot for
    lack of an input, is None.
    """

    music_intervals: np.ndarray  # intervals × 2: start and end in seconds
    times: np.ndarray  # of each subframe, in seconds
    frame_seconds: float
    embeddings: np.ndarray  # levels × frames × dimensions
    initial_means: np.ndarray  # components × dimensions, for a mixture with a random initialisation
    boundary_activations: np.ndarray | None = None  # levels × subframes
    function_probabilities: np.ndarray | None = None  # frames × `FUNCTION_CLASSES`
    vocal_probability: np.ndarray | None = None  # per subframe
    beat_logits: BeatLogits | None = None
    # Pooled inputs that post-processing reads.
    mel_levels: np.ndarray | None = None  # per frame, in bels
    chroma: np.ndarray | None = None  # frames × bins
    is_steady: bool = False  # a drone, for which the network's output depends on position alone

    @property
    def n_frames(self) -> int:
        return self.embeddings.shape[1]

    @property
    def subframes(self) -> int:
        return len(self.times) // self.n_frames

    @property
    def subframe_seconds(self) -> float:
        return self.frame_seconds / self.subframes

    @property
    def frame_times(self) -> np.ndarray:
        """The centre of each frame in seconds."""
        return self.times[self.subframes // 2 :: self.subframes]

    def average_over(self, values: np.ndarray, intervals: np.ndarray) -> np.ndarray:
        """Average per-frame or per-subframe `values` within each of n × 2 intervals, over at least one value."""
        times = self.frame_times if len(values) == self.n_frames else self.times
        starts, ends = find_index_ranges(times, intervals)
        totals = np.concatenate([np.zeros((1, *values.shape[1:])), values.cumsum(axis=0, dtype=float)])
        return ((totals[ends] - totals[starts]).T / (ends - starts)).T


@dataclass(frozen=True)
class Predictions:
    """A track's songs, in order. A track without music has one song with no music intervals."""

    songs: tuple[SongPredictions, ...]
    duration: float
    non_music_intervals: tuple[tuple[float, float], ...] = ()
    # Harmony and timbre, which link the labels of several songs, since their embeddings are not comparable.
    content: Frames | None = None
    mean_squares: np.ndarray | None = None  # of the audio, as `audio.loudness` reads them

    def get_embeddings(self, levels: slice = slice(None)) -> Frames:
        """Return the embeddings of all songs, with the levels concatenated."""
        values = np.vstack([np.hstack(list(song.embeddings[levels])) for song in self.songs]).astype(np.float32)
        return Frames(values, np.concatenate([song.frame_times for song in self.songs]), self.duration)
