"""An import hook that installs the plugin when MSAF is imported.

This module is loaded at every interpreter start, so it imports only modules that are loaded already.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType


def _is_disabled() -> bool:
    return os.environ.get("MSAF_CAMHSA_DISABLE", "0") not in ("", "0")


def _install_plugin(msaf: ModuleType) -> None:
    """Install the plugin into `msaf` once. A failure is logged, so that it never breaks `import msaf`."""
    if vars(msaf).get("_has_camhsa_plugin"):
        return
    vars(msaf)["_has_camhsa_plugin"] = True
    try:
        from .plugin.install import install_plugin

        install_plugin()
    except Exception as error:
        import logging

        logging.getLogger("msaf_camhsa").warning("msaf-camhsa could not be installed into MSAF: %r", error)


def _is_version_0_1_80(spec: ModuleSpec) -> bool:
    """Return whether `spec` locates MSAF 0.1.80, without importing it."""
    try:
        with open(os.path.join(os.path.dirname(spec.origin or ""), "version.py"), "rb") as file:
            return b"0.1.80" in file.read()
    except OSError:
        return False


def _execute_with_scipy_inf(execute: Callable[[ModuleType], None], msaf: ModuleType) -> None:
    """Define `scipy.inf` while MSAF 0.1.80 loads. It imports that name, which SciPy has removed."""
    import scipy

    if "inf" in vars(scipy):
        return execute(msaf)
    vars(scipy)["inf"] = float("inf")
    try:
        execute(msaf)
    finally:
        del vars(scipy)["inf"]


def _remove_orphaned_modules() -> None:
    """Remove the modules that refer to an earlier `msaf` module object, such as one whose import failed."""
    for name in list(sys.modules):
        if name.startswith(("msaf.", "msaf_camhsa.plugin.")):
            del sys.modules[name]


def _is_hook(finder: object) -> bool:
    """Compare by module name, since `importlib.reload` creates a second `_MsafFinder` class."""
    return type(finder).__module__ == __name__


class _MsafFinder:
    """A meta path finder that lets the other finders locate MSAF, and installs the plugin after it has loaded."""

    def find_spec(self, name: str, path: object = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "msaf" or _is_disabled():
            return None
        finders = (finder for finder in sys.meta_path if not _is_hook(finder) and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, None) for finder in finders)), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module
        is_reload = target is not None

        def execute_and_install(msaf: ModuleType) -> None:
            if not is_reload:
                _remove_orphaned_modules()
            if _is_version_0_1_80(spec):
                _execute_with_scipy_inf(execute, msaf)
            else:
                execute(msaf)
            _install_plugin(msaf)

        spec.loader.exec_module = execute_and_install  # type: ignore[method-assign,assignment]
        return spec


def install_hook() -> None:
    """Add the finder, and install the plugin at once if MSAF is already imported. Further calls have no effect."""
    if not any(map(_is_hook, sys.meta_path)):
        sys.meta_path.insert(0, _MsafFinder())
    if sys.modules.get("msaf") and not _is_disabled():
        _install_plugin(sys.modules["msaf"])
