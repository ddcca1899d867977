"""The command group. Only the command that runs is imported, so that none loads another's libraries."""

import atexit
import gc
import importlib
import io
import os
import sys

import click

from ..errors import InputError
from .garbage_collection import freeze_new_objects
from .messages import log_error

# The module of each command.
_COMMAND_MODULES = {
    "analyze": "analyze",
    "convert": "convert",
    "demo": "demo",
    "compare": "research",
    "train": "train",
    "tune": "train",
    "train-functions": "train",
    "train-key": "train_key",
    "export-graph": "train",
    "fit-ivectors": "ivectors",
    "render": "render",
    "paper": "research",
    "sweep": "research",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMAND_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMAND_MODULES:
            return None
        # Modules are never garbage, and scanning them takes a fifth of the time to start and to exit.
        with freeze_new_objects():
            module = importlib.import_module(f"{__package__}.{_COMMAND_MODULES[cmd_name]}")
        return getattr(module, cmd_name.replace("-", "_"))


@click.group(cls=_LazyGroup, context_settings={"max_content_width": 120, "show_default": True})
@click.version_option(package_name="msaf-camhsa", message="%(package)s %(version)s")
def _command_group() -> None:
    """Find a recording's sections, name them and say which repeat."""


def _skip_final_collection() -> None:
    if "triton" not in sys.modules:  # Triton, which training loads, reports uncollected objects as leaks
        gc.freeze()


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # redirected on Windows, it is cp1252, which lacks most scripts
        sys.stdout.reconfigure(errors="backslashreplace")
    # OpenBLAS's idle threads spin for 2 ** this many cycles. Its default wastes about 80 ms per core at start-up.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    atexit.register(_skip_final_collection)
    try:
        _command_group()  # on Windows, Click expands *.mp3 only if it reads sys.argv itself
    except (InputError, OSError) as error:
        log_error(str(error))
        sys.exit(1)
