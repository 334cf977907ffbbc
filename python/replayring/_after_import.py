"""Runs code once a framework has been imported, without importing it."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def after_import(name: str, function: Callable[[], None]) -> None:
    """Calls `function` now if the module is loaded, and otherwise as soon as it is. It may be called again later."""
    if sys.modules.get(name) is not None:
        function()
    else:
        sys.meta_path.insert(0, _Watcher(name, function))


class _Watcher:
    """Leaves finding the module to the other finders, and adds the call to the end of loading it."""

    def __init__(self, name: str, function: Callable[[], None]) -> None:
        self._name = name
        self._function = function

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self._name:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and spec.loader is not None:
            loader: Any = spec.loader
            load = loader.exec_module

            def load_and_call(module: ModuleType) -> None:
                load(module)
                if module.__name__ == name:  # One loader may serve many modules.
                    self._function()

            loader.exec_module = load_and_call
        return spec
