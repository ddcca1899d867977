"""Finds a recording's sections, names them and says which repeat.

Every Python process imports this file at startup, for the import hook, so it loads nothing until a name is used,
not even a library for lazy imports.
"""

from . import hook

__version__ = "0.2.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .annotations.references import load
    from .display.figure import plot
    from .errors import InputError
    from .export.clips import write_chorus, write_clicks, write_preview, write_sections
    from .export.edits import write_retargeted
    from .export.loops import find_loops, write_loop
    from .formats import dumps, save
    from .inference.api import analyze, analyze_features, embed
    from .structure import Segment, Structure

__all__ = [
    "InputError",
    "Segment",
    "Structure",
    "analyze",
    "analyze_features",
    "dumps",
    "embed",
    "find_loops",
    "load",
    "plot",
    "save",
    "write_chorus",
    "write_clicks",
    "write_loop",
    "write_preview",
    "write_retargeted",
    "write_sections",
]
_MODULES = {
    "inference.api": ("analyze", "analyze_features", "embed"),
    "annotations.references": ("load",),
    "errors": ("InputError",),
    "formats": ("dumps", "save"),
    "display.figure": ("plot",),
    "export.clips": ("write_chorus", "write_clicks", "write_preview", "write_sections"),
    "export.edits": ("write_retargeted",),
    "export.loops": ("find_loops", "write_loop"),
    "structure": ("Segment", "Structure"),
}


def __getattr__(name: str) -> object:
    for module_name, names in _MODULES.items():
        if name in names:
            return getattr(__import__(f"{__name__}.{module_name}", fromlist=[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


hook.install_hook()
