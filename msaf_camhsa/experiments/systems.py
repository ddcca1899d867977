"""The systems of a comparison: algorithms that MSAF runs, and directories of another program's estimates."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..annotations.datasets import find_reference
from ..errors import InputError, MissingFileError

if TYPE_CHECKING:
    from ..plugin.trials import Trial


@dataclass(frozen=True)
class EstimatesDirectory:
    """A directory with one label file per track, named after the track."""

    name: str
    path: Path

    def find_estimate(self, track: Path) -> Path | None:
        """Return the track's file. JSON is preferred, since it may hold phrases and beats that a label file lacks."""
        path = find_reference(track, self.path)
        if path and path.with_suffix(".json").is_file():
            return path.with_suffix(".json")
        return path


def parse_estimates_directory(argument: str, tracks: Sequence[Path]) -> EstimatesDirectory:
    """Parse `NAME=DIR`. The directory must hold a file for at least one of the tracks."""
    name, _, path = argument.partition("=")
    if not (name and path):
        raise InputError(f"--estimates takes NAME=DIR, not {argument!r}")
    directory = EstimatesDirectory(name, Path(os.path.abspath(os.path.expanduser(path))))
    if not directory.path.is_dir():
        raise MissingFileError(f"{path}: no such directory")
    if not any(map(directory.find_estimate, tracks)):
        raise InputError(f"{path}: has no label file named after a track, such as {tracks[0].stem}.lab or .json")
    return directory


def build_trials(algorithms: Mapping[str, Mapping[str, Any]], shared_settings: Mapping[str, Any]) -> list[Trial]:
    """Validate the algorithms and their settings before any track is read.

    Args:
        algorithms: The settings of each algorithm by its argument, such as `{"camhsa:detail=1": {"detail": 1}}`.
        shared_settings: Settings for every algorithm that has them. Those in `algorithms` take precedence.

    Raises:
        InputError: For an unknown algorithm, an invalid value, or a setting that would have no effect.
    """
    trials = []
    unused_names = set(shared_settings)
    for argument, algorithm_settings in algorithms.items():
        if os.path.isdir(argument) and not argument.isidentifier():
            raise InputError(f"{argument} is a directory, not an algorithm; score its files with --estimates NAME=DIR")
        from ..plugin.trials import Trial, map_config_keys, parse_algorithm_ids  # MSAF takes seconds to import

        algorithm, colon, assignments = argument.partition(":")
        algorithm_ids = parse_algorithm_ids(algorithm)
        config_keys = map_config_keys(*algorithm_ids, {**shared_settings, **algorithm_settings})
        if unknown_names := sorted(algorithm_settings.keys() - config_keys.keys()):
            raise InputError(f"{algorithm} has no setting {unknown_names[0]!r}; it has {', '.join(config_keys)}")
        unused_names -= config_keys.keys()
        settings = (*shared_settings.items(), *algorithm_settings.items())
        config = {key: value for name, value in settings for key in config_keys.get(name, ())}
        system_name = "+".join(dict.fromkeys(algorithm_ids)) + colon + assignments
        trials.append(Trial.from_settings(system_name, *algorithm_ids, config))
    if unused_names:
        raise InputError(f"none of the algorithms that are compared has the setting {min(unused_names)!r}")
    return trials
