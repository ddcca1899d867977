"""Registers the plugin's algorithms and features with MSAF, and applies the patches."""

import contextlib
import importlib
import logging
import os
from collections.abc import Iterator

import msaf

from . import host

_LOGGER = logging.getLogger("msaf_camhsa")
_PATCH_MODULES = (
    "v0_1",
    "v0_3_and_later",
    "all_versions.audio",
    "all_versions.files",
    "all_versions.cache",
    "all_versions.estimations",
    "all_versions.references",
    "all_versions.runs",
    "all_versions.evaluation",
    "all_versions.batches",
    "all_versions.calls",
)


@contextlib.contextmanager
def _log_failure(action: str) -> Iterator[None]:
    """Log an exception instead of raising it, so that the remaining steps and `import msaf` succeed."""
    try:
        yield
    except Exception as error:
        _LOGGER.warning("msaf-camhsa could not %s in MSAF %s: %r", action, msaf.__version__, error)


def _apply_patches() -> None:
    from .patches.registry import PATCHES

    for module_name in _PATCH_MODULES:
        with _log_failure(f"load the patches in {module_name}"):
            importlib.import_module(f".patches.{module_name}", __package__)
    for patch in PATCHES:
        if host.VERSION in patch.versions:
            with _log_failure(f"patch {patch.module_name}.{patch.attribute_path}"):
                patch.apply()


def install_plugin() -> None:
    """Register with any version of MSAF, and patch only a supported one."""
    with _log_failure("register its features"):
        from .features import register_features

        register_features()
    with _log_failure("register its algorithms"):
        from .segmenters import register_algorithms

        register_algorithms()
    if os.environ.get("MSAF_CAMHSA_REPAIRS") == "0":
        return
    if host.VERSION is None:
        _LOGGER.warning(
            "msaf-camhsa supports MSAF %s, so it does not patch MSAF %s. Its algorithms need feature='camhsa_grid'.",
            ", ".join(host.SUPPORTED_VERSIONS),
            msaf.__version__,
        )
        return
    _apply_patches()
