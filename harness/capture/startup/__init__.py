"""Waits for the script to import torch, and then starts the watch.

The script runs under plain `python`, and `sitecustomize` leads here. So its stack, its `__main__`
and its exit status are Python's own, and one mechanism reaches every child, however it started.
This imports no torch of its own, because a script may set thread counts or devices first.
"""

import atexit
import importlib.util
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from pitfalls.capture import gc_hook
from pitfalls.capture.errors import describe, raise_if_scripts, tolerating

SETTINGS_VARIABLE = "PITFALLS_WATCH"
_MOVED_VARIABLES = ("PITFALLS_WORKING_TREE", "PITFALLS_REVISION")
_STARTUP_FOLDER = os.path.dirname(__file__)


def variables_for_children(
    settings: dict[str, object], inherited: Mapping[str, str], moved: tuple[str, str] | None = None
) -> dict[str, str]:
    """Every Python process that inherits them is watched, however it was started."""
    import json

    paths = filter(None, (_STARTUP_FOLDER, inherited.get("PYTHONPATH")))
    variables = {"PYTHONPATH": os.pathsep.join(paths), SETTINGS_VARIABLE: json.dumps(settings)}
    return variables | dict(zip(_MOVED_VARIABLES, moved or (), strict=False))


class _AroundTorchImport:
    """An import hook that hands the execution of torch's module to a function."""

    def __init__(self, around: Callable[[Callable[[], None]], None]) -> None:
        self._around = around
        self._finding = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: Any = None
    ) -> ModuleSpec | None:
        if name != "torch" or self._finding:
            return None
        self._finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding = False
        if spec is not None and spec.loader is not None:
            loader: Any = spec.loader

            def execute(module: ModuleType) -> None:
                del loader.exec_module
                self._around(lambda: loader.exec_module(module))
                if self in sys.meta_path:
                    sys.meta_path.remove(self)

            loader.exec_module = execute
        return spec


def watch_once_torch_loads() -> None:
    settings_json = os.environ.get(SETTINGS_VARIABLE)
    if not settings_json:
        return
    if all(name in os.environ for name in _MOVED_VARIABLES):
        from pitfalls.capture.startup.moved_modules import MovedModules

        sys.meta_path.insert(0, MovedModules(*(os.environ[name] for name in _MOVED_VARIABLES)))
    # This early, so that `from gc import collect` is seen too.
    atexit.register(gc_hook.attach())

    def watch(import_torch: Callable[[], None]) -> None:
        import json

        from pitfalls.store.records.process import Fault
        from pitfalls.store.records.writer import RecordingWriter

        settings = json.loads(settings_json)
        writer = RecordingWriter(settings["folder"])
        with tolerating(OSError):
            writer.flush()  # so that a process that ends during the import counts as watched
        import_torch()
        try:
            from pitfalls.capture.session import Session, Settings

            atexit.register(Session(Settings(**settings), writer).close)
        except Exception as error:
            raise_if_scripts(error)
            writer.add(Fault(describe(error)))
            with tolerating(OSError):
                writer.flush()

    if "torch" in sys.modules:  # as when a .pth file imports it
        watch(lambda: None)
    else:
        sys.meta_path.insert(0, _AroundTorchImport(watch))
