"""Imports a folder's modules from a copy of it, however they were found.

An editable install, an absolute PYTHONPATH or a link would lead an old revision to today's code.
"""

import os
import sys
from collections.abc import Sequence
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from typing import Any

_real_folder = cache(os.path.realpath)


def _real(path: str) -> str:
    """Quick, since only the old side pays for it, with each of thousands of imports."""
    folder, name = os.path.split(os.path.abspath(path))
    return (
        os.path.realpath(path) if os.path.islink(path) else os.path.join(_real_folder(folder), name)
    )


class MovedModules:
    def __init__(self, folder: str, copy: str) -> None:
        self._folder, self._copy = os.path.join(folder, ""), copy

    def _moved(self, path: str) -> str | None:
        """None outside the folder, and for what the copy only links to, such as a `.venv`."""
        real = _real(path)
        if not os.path.join(real, "").startswith(self._folder):
            return None
        moved = os.path.join(self._copy, real[len(self._folder) :])
        return None if _real(moved) == real else moved

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: Any = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] == "pitfalls":
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (x.find_spec(name, path, target) for x in later if hasattr(x, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or spec.origin is None:  # deleted since, perhaps but for its __pycache__
            folders = filter(None, map(self._moved, sys.path if path is None else path))
            old = PathFinder.find_spec(name, list(folders))
            return old if old and (old.origin or not spec) else spec
        if not spec.has_location or (moved := self._moved(spec.origin)) is None:
            return spec
        if os.path.isfile(moved):
            return spec_from_file_location(name, moved)
        parent = os.path.dirname(moved)
        is_package = spec.submodule_search_locations is not None
        if old := PathFinder.find_spec(name, [os.path.dirname(parent) if is_package else parent]):
            return old
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
