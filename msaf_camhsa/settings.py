"""The settings of an analysis. Each algorithm reads those that its registry entry lists."""

import numbers
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, get_args

from .errors import InputError
from .utils.files import PathLike

Decoder = Literal["joint", "peaks", "viterbi"]

_MAX_STEPS = 4  # of `detail` and `letters`, in either direction
_TEMPO_RANGE = (20, 400)  # BPM
_METER_RANGE = (2, 16)  # beats per bar


class NetworkSettings(TypedDict, total=False):
    """The keywords that choose the networks and their device."""

    checkpoint: PathLike | None
    detector: PathLike | None
    device: Any


class AnalysisSettings(NetworkSettings, total=False):
    """The keywords of `analyze`, for type checkers. They are the fields of `Settings`."""

    decoder: Decoder | None
    detail: float
    n_sections: int | None
    letters: float
    snap: bool
    tempo: float | None
    beats_per_bar: int | None
    classes: int | Sequence[int] | None
    types: int
    feature: str | None
    cqt_norm: bool
    gcca_views: Sequence[str]
    gcca_dimensions: int | None
    ivector_model: PathLike | None
    ivector_window: int | None


def _is_count(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= 1


def _check_range(name: str, value: object, low: float, high: float) -> None:
    if not isinstance(value, numbers.Real) or not low <= float(value) <= high:
        raise InputError(f"{name} must lie between {low} and {high}, not {value!r}")


@dataclass(frozen=True)
class Settings:
    """Validated settings. None selects the algorithm's or the model file's default."""

    checkpoint: PathLike | None = None
    detector: PathLike | None = None
    device: str | None = None
    decoder: Decoder | None = None
    detail: float = 0.0
    n_sections: int | None = None
    letters: float = 0
    snap: bool = True
    tempo: float | None = None
    beats_per_bar: int | None = None
    classes: int | Sequence[int] | None = None
    types: int = 5
    feature: str | None = None
    cqt_norm: bool = False
    gcca_views: Sequence[str] = ("qm_mfcc", "qm_cqt")
    gcca_dimensions: int | None = None
    ivector_model: PathLike | None = None
    ivector_window: int | None = None

    def __post_init__(self) -> None:
        self._check_numbers()
        for name in ("checkpoint", "detector", "ivector_model"):
            path = getattr(self, name)
            if path is not None and not isinstance(path, str | os.PathLike):
                raise InputError(f"{name} must be a path, not {path!r}")
        for name in ("snap", "cqt_norm"):
            value = getattr(self, name)
            if value not in (True, False):
                raise InputError(f"{name} must be true or false, not {value!r}")
        if self.device is not None:
            object.__setattr__(self, "device", str(self.device))  # it may be a torch.device
        if self.decoder not in (None, *get_args(Decoder)):
            raise InputError(f"decoder must be joint, peaks or viterbi, not {self.decoder!r}")
        is_list = isinstance(self.gcca_views, Collection) and not isinstance(self.gcca_views, str)
        if not is_list or len(self.gcca_views) < 2 or "gcca" in self.gcca_views:
            raise InputError(f"gcca_views must list two or more other features, not {self.gcca_views!r}")

    def _check_numbers(self) -> None:
        for name in ("n_sections", "beats_per_bar", "types", "gcca_dimensions", "ivector_window"):
            value = getattr(self, name)
            is_unset = value is None and name != "types"
            if not is_unset and not _is_count(value):
                raise InputError(f"{name} must be a whole number from 1, not {value!r}")
        classes = self.classes_per_level
        if self.classes is not None and not (len(classes) == 2 and all(map(_is_count, classes))):
            raise InputError(f"classes must be a whole number from 1, or one per level, not {self.classes!r}")
        _check_range("detail", self.detail, -_MAX_STEPS, _MAX_STEPS)
        _check_range("letters", self.letters, -_MAX_STEPS, _MAX_STEPS)
        if self.tempo is not None:
            _check_range("tempo", self.tempo, *_TEMPO_RANGE)
        if self.beats_per_bar is not None:
            _check_range("beats_per_bar", self.beats_per_bar, *_METER_RANGE)

    @property
    def classes_per_level(self) -> Sequence[int | None]:
        """`classes` for sections and for phrases."""
        return self.classes if isinstance(self.classes, Sequence) else (self.classes, self.classes)
