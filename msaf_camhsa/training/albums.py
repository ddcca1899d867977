"""Test files of several songs, and of one song with a pause, joined from the features of held-out examples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..annotations.labels import strip_reference_variations
from ..evaluation.tables import get_song_name
from ..features.extraction import InputFeatures
from ..features.frames import Frames
from ..inference.song_splitting import compute_content, find_song_boundaries
from ..postprocess.config import PostprocessConfig
from ..postprocess.labels import link_classes
from ..structure import get_intervals, index_labels
from .examples import Example
from .validation import Scores, average_scores

_GAP_SECONDS = {"gap": (1.5, 8), "pause": (0.5, 1.5)}
_CLIP_SECONDS = (15, 90)
_CLIP_PROBABILITY = 0.2  # that two joined songs are cut to clips first
_SONGS_PER_ALBUM = 12
_TOLERANCE_SECONDS = 10.0


def join_songs(first: InputFeatures, second: InputFeatures, gap_seconds: float) -> InputFeatures:
    """Concatenate the chroma and mel bands of two songs, with silence between them."""
    gap_frames = round(gap_seconds / first.frame_seconds)
    arrays = {}
    for name in ("chroma", "mel"):
        before = first.arrays[name]
        arrays[name] = np.vstack([before, np.full((gap_frames, before.shape[1]), before.min()), second.arrays[name]])
    shift = first.origin + (first.n_frames + gap_frames) * first.frame_seconds - second.origin
    first_end = first.sound_interval[1]
    gaps = [(first_end, first_end + gap_seconds)] if gap_seconds else []
    pauses = (*first.pauses, *gaps, *((start + shift, end + shift) for start, end in second.pauses))
    end = second.sound_interval[1] + shift
    return replace(first, arrays=arrays, sound_interval=(first.sound_interval[0], end), duration=end, pauses=pauses)


def _get_music_sections(example: Example) -> tuple[np.ndarray, np.ndarray]:
    """Return the intervals and the classes of the reference's labelled music."""
    reference = strip_reference_variations(example.reference)
    sections = [section for section in reference.sections if section.label and section.is_music]
    return get_intervals(sections), index_labels(section.label for section in sections)


@dataclass(frozen=True)
class _LinkCase:
    """A file's content, and the reference sections of each song that it is split into."""

    collection: str
    content: Frames
    intervals: list[np.ndarray]
    classes: list[np.ndarray]

    def link_labels(self, config: PostprocessConfig) -> list[np.ndarray]:
        return link_classes(self.content, self.intervals, self.classes, config.link_threshold)


def _split_in_halves(song: Example) -> _LinkCase:
    intervals, classes = _get_music_sections(song)
    content = compute_content(song.features)
    return _LinkCase(song.collection, content, np.array_split(intervals, 2), np.array_split(classes, 2))


def _join_album(songs: Sequence[Example]) -> _LinkCase:
    features = songs[0].features
    intervals, classes = map(list, zip(*map(_get_music_sections, songs), strict=True))
    for index, song in enumerate(songs[1:], 1):
        features = join_songs(features, song.features, 0)
        intervals[index] = intervals[index] + features.sound_interval[1] - song.features.sound_interval[1]
    return _LinkCase(songs[0].collection, compute_content(features), intervals, classes)


def _score_linked_repeats(halves: _LinkCase, config: PostprocessConfig) -> float:
    first_ids, second_ids = halves.link_labels(config)
    first_classes, second_classes = halves.classes
    is_linked = (first_ids[:, None] == second_ids)[first_classes[:, None] == second_classes]
    return is_linked.mean() if len(is_linked) else np.nan


def _score_distinct_labels(album: _LinkCase, config: PostprocessConfig) -> float:
    ids = album.link_labels(config)
    is_reused = [np.isin(ids[index], np.hstack(ids[:index])) for index in range(1, len(ids))]
    return 1 - np.concatenate(is_reused).mean()


@dataclass(frozen=True)
class _SplitCase:
    """A file that is one song if `expected_boundary` is None, and otherwise two that meet at that time."""

    collection: str
    score_name: str
    content: Frames
    sound_interval: tuple[float, float]
    pauses: np.ndarray
    expected_boundary: float | None

    def is_correct(self, config: PostprocessConfig) -> bool:
        boundaries = find_song_boundaries(self.content, self.sound_interval, self.pauses, config.split_thresholds)
        if self.expected_boundary is None:
            return not boundaries
        return len(boundaries) == 1 and abs(boundaries[0] - self.expected_boundary) < _TOLERANCE_SECONDS


def _generate_split_cases(song: Example, other: Example, rng: np.random.Generator) -> Iterator[_SplitCase]:
    def build_case(score_name: str, features: InputFeatures, boundary: float | None) -> _SplitCase:
        pauses = np.reshape(features.pauses, (-1, 2))
        content = compute_content(features)
        return _SplitCase(song.collection, score_name, content, features.sound_interval, pauses, boundary)

    section_starts = _get_music_sections(song)[0][1:, 0]
    for gap_name, gap_range in _GAP_SECONDS.items():
        for time in rng.choice(section_starts, 2):
            halves = song.features.crop(0, time), song.features.crop(time, None)
            yield build_case(f"whole at a {gap_name}", join_songs(*halves, rng.uniform(*gap_range)), None)
        pair = [song.features, other.features]
        if rng.random() < _CLIP_PROBABILITY:
            pair = [features.crop(0, features.sound_interval[0] + rng.uniform(*_CLIP_SECONDS)) for features in pair]
        gap_seconds = rng.uniform(*gap_range)
        boundary = pair[0].sound_interval[1] + gap_seconds / 2
        yield build_case(f"split at a {gap_name}", join_songs(pair[0], pair[1], gap_seconds), boundary)


class Albums:
    """Each song with a gap at some of its boundaries, and before another song of its collection."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self.songs = [
            example
            for example in examples
            if "mel" in example.features.arrays and len(_get_music_sections(example)[0]) > 2
        ]
        self.halves = [_split_in_halves(song) for song in self.songs]
        self.split_cases: list[_SplitCase] = []
        self.albums: list[_LinkCase] = []
        rng = np.random.default_rng(0)
        for collection in dict.fromkeys(song.collection for song in self.songs):
            songs = [*{get_song_name(song.name): song for song in self.songs if song.collection == collection}.values()]
            if len(songs) < 2:
                continue
            for song, other in zip(songs, songs[1:] + songs[:1], strict=True):
                self.split_cases += _generate_split_cases(song, other, rng)
            for first in range(0, len(songs) - 1, _SONGS_PER_ALBUM):
                self.albums.append(_join_album(songs[first : first + _SONGS_PER_ALBUM]))

    def score_splits(self, config: PostprocessConfig) -> Scores:
        """Return the ratios of single songs that stay whole, and of pairs that are split, for each length of gap."""
        return average_scores(
            (case.collection, {case.score_name: case.is_correct(config)}) for case in self.split_cases
        )

    def score_links(self, config: PostprocessConfig) -> Scores:
        """Return the ratios of repeats linked across a song's halves, and of an album's sections with new labels."""
        rows = [(case.collection, {"repeats linked": _score_linked_repeats(case, config)}) for case in self.halves]
        rows += [(case.collection, {"labels distinct": _score_distinct_labels(case, config)}) for case in self.albums]
        return average_scores(rows)
