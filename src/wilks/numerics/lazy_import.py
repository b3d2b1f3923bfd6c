"""Deferred imports, which keep a process's first fit from loading modules that it does not use."""

from __future__ import annotations

from importlib import import_module
from typing import Any


class LazyModule:
    """A proxy that imports the module `name` on first attribute access.

    Pair it with a static import, so that mypy checks the calls and import-linter sees the dependency::

        if TYPE_CHECKING:
            from wilks.inference import bootstrap
        else:
            bootstrap = LazyModule("wilks.inference.bootstrap")

    `importlib.util.LazyLoader` is not used because it is not thread-safe before Python 3.12.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        value = self.__dict__[attribute] = getattr(import_module(self._name), attribute)
        return value
