"""The `patch` decorator, and the list of all declared patches."""

import builtins
import functools
import importlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


class _ModuleOverlay:
    """A module as one of MSAF's modules sees it, with some attributes replaced. Other code keeps the real module.

    `path` leads from `module` to a submodule. It is followed only on use, since librosa's submodules load slowly.
    """

    def __init__(self, module: object, *path: str) -> None:
        self._module = module
        self._path = path

    def get_original(self, name: str) -> Any:
        return functools.reduce(getattr, (*self._path, name), self._module)

    def __getattr__(self, name: str) -> Any:
        return self.get_original(name)


def _get_patchable_attribute(owner: Any, name: str) -> Any:
    """Return a class as it is. Replace a module with an overlay first, so that only `owner` sees the patch."""
    if isinstance(owner, _ModuleOverlay):
        return vars(owner).setdefault(name, _ModuleOverlay(owner._module, *owner._path, name))
    attribute = getattr(owner, name)
    if not isinstance(attribute, type | _ModuleOverlay):
        attribute = _ModuleOverlay(attribute)
        setattr(owner, name, attribute)
    return attribute


@dataclass
class Patch:
    """A wrapper around one function that MSAF calls. See `patch` for the attributes."""

    module_name: str
    attribute_path: str
    versions: tuple[str, ...]
    wrapper: Callable

    def apply(self) -> None:
        """Replace the function. Raise `AttributeError` or `ImportError` if MSAF does not have it."""
        module = importlib.import_module(f"msaf.{self.module_name}")
        *parent_names, name = self.attribute_path.split(".")
        owner = functools.reduce(_get_patchable_attribute, parent_names, module)
        if isinstance(owner, _ModuleOverlay):
            setattr(owner, name, self._wrap_lazily(owner, name))
            return
        original = vars(builtins)[name] if name in vars(builtins) else getattr(owner, name)

        @functools.wraps(original)
        def call_wrapper(*arguments: Any, **options: Any) -> Any:
            return self.wrapper(original, *arguments, **options)

        is_class_method = inspect.ismethod(original)
        setattr(owner, name, staticmethod(call_wrapper) if is_class_method else call_wrapper)
        if vars(package := importlib.import_module("msaf")).get(name) is original:  # as `msaf.process` is
            setattr(package, name, call_wrapper)

    def _wrap_lazily(self, overlay: _ModuleOverlay, name: str) -> Callable:
        def call_original(*arguments: Any, **options: Any) -> Any:
            return overlay.get_original(name)(*arguments, **options)

        def call_wrapper(*arguments: Any, **options: Any) -> Any:
            return self.wrapper(call_original, *arguments, **options)

        return call_wrapper


PATCHES: list[Patch] = []


def patch[Wrapper: Callable](module_name: str, attribute_path: str, *versions: str) -> Callable[[Wrapper], Wrapper]:
    """Declare the decorated function as a wrapper. It is called with the original function and then its arguments.

    Args:
        module_name: A module of MSAF, such as "run".
        attribute_path: The function as that module's source names it: "process", "Features.read_features" or
            "librosa.load". A function of another module is wrapped for this caller only.
        *versions: The entries of `host.SUPPORTED_VERSIONS` that need the patch.
    """

    def declare(wrapper: Wrapper) -> Wrapper:
        PATCHES.append(Patch(module_name, attribute_path, versions, wrapper))
        return wrapper

    return declare
