"""Options that several commands share."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from ..errors import InputError

# Existence and permissions are checked where a path is used, so that one bad track does not stop a batch.
PATH_TYPE = click.Path(readable=False, path_type=Path)
POSITIVE_INTEGER = click.IntRange(min=1)
# Each setting that is a model file's path, and the pretrained model that is its default.
PATH_SETTINGS = {"checkpoint": "camhsa", "detector": "detector", "ivector_model": "ivector"}

jobs_option = click.option("--jobs", "-j", default=-1, help="The number of processes; -1 is one per core.")
device_option = click.option(
    "--device",
    help="A torch device, such as cpu or cuda:1. By default training uses CUDA if present, and analysis the CPU.",
)
cache_option = click.option(
    "--cache", type=PATH_TYPE, help="Where intermediate results are cached. By default the user's cache directory."
)
overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Also replace files that were edited, or that this command did not write."
)
assignments_option = click.option(
    "--set", "assignments", multiple=True, metavar="NAME=VALUE", help="Any other setting; repeatable."
)
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, whose workers must see the same files."
)


def get_cache_directory(cache_path: Path | None) -> Path:
    """Return the absolute path that `--cache` gives, or its default."""
    import platformdirs

    return (cache_path or platformdirs.user_cache_path("msaf-camhsa") / "examples").absolute()


def resolve_setting_path(path: str | Path) -> str:
    """Return an absolute path, since the workers of a cluster have other working and home directories."""
    return str(Path(os.path.expanduser(path)).absolute())


def parse_assignments(assignments: Sequence[str] | None) -> dict[str, Any]:
    """Parse `NAME=VALUE` strings. A value is JSON if it is valid as such, and otherwise text. Paths become absolute."""
    settings: dict[str, Any] = {}
    for assignment in assignments or []:
        name, separator, value = assignment.partition("=")
        if not separator:
            raise InputError(f"--set takes NAME=VALUE, not {assignment!r}")
        try:
            settings[name] = json.loads(value)
        except ValueError:
            settings[name] = value
        if name.removeprefix("camhsa_") in PATH_SETTINGS and settings[name] not in (None, ""):
            settings[name] = resolve_setting_path(settings[name] if isinstance(settings[name], str) else value)
    return settings
