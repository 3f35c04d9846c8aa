"""The child process of `pitfalls diagnose`: runs the script as `python script.py` would.

It imports no torch of its own, because a script may set thread counts or devices before its import.
"""

import builtins
import ctypes
import gc
import importlib.util
import os
import runpy
import signal
import sys
import types
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from typing import TYPE_CHECKING, Any

from pitfalls.diagnose import locations
from pitfalls.diagnose.findings import StepLimitReached, write_snapshot

if TYPE_CHECKING:
    from pitfalls.diagnose.watcher import Watcher

_PR_SET_PDEATHSIG = 1


class _AfterTorchImport:
    """An import hook that calls back once torch has loaded."""

    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback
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
            execute = loader.exec_module

            def execute_then_call(module: types.ModuleType) -> None:
                del loader.exec_module
                execute(module)
                sys.meta_path.remove(self)
                self._callback()

            loader.exec_module = execute_then_call
        return spec


class _Host:
    def __init__(self, snapshot_path: str, step_limit: int) -> None:
        self.snapshot_path = snapshot_path
        self.step_limit = step_limit
        self.watcher: Watcher | None = None

    def watch(self) -> None:
        # The script's own folder must not shadow what the probes import.
        script_folder = sys.path.pop(0)
        try:
            from pitfalls.diagnose.watcher import Watcher
        finally:
            sys.path.insert(0, script_folder)
        self.watcher = Watcher(self.snapshot_path, self.step_limit)

    def time_collections(self) -> None:
        """Patched this early, so that `from gc import collect` is seen too."""
        collect = gc.collect

        def timed_collect(generation: int = 2) -> int:
            if self.watcher is None:
                return collect(generation)
            with self.watcher.collections.timing():
                return collect(generation)

        gc.collect = timed_collect


def _run_script(path: str) -> None:
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    loader = SourceFileLoader("__main__", path)
    vars(module).update(__file__=path, __builtins__=builtins, __loader__=loader, __cached__=None)
    exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(module))


def _locate_module(name: str) -> str | None:
    """The top package's place. Only the top is looked up, since a lookup below imports it."""
    try:
        spec = importlib.util.find_spec(name.partition(".")[0])
    except (ImportError, ValueError):
        return None
    return next(iter(spec.submodule_search_locations or []), spec.origin) if spec else None


def _print_traceback(error: BaseException) -> None:
    """Through the script's own excepthook, without the frames that we added."""
    kept, entry = [], error.__traceback__
    while entry is not None:
        file = entry.tb_frame.f_code.co_filename
        if not file.startswith((locations.HARNESS_FOLDER, "<frozen runpy")):
            kept.append(entry)
        entry = entry.tb_next
    trimmed = None
    for entry in reversed(kept):
        trimmed = types.TracebackType(trimmed, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    sys.excepthook(type(error), error.with_traceback(trimmed), trimmed)


def main(arguments: list[str]) -> int:
    snapshot_path, step_limit, mode, *argv = arguments
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    sys.argv = argv
    is_module, own_pid = mode == "module", os.getpid()
    sys.path.insert(0, os.getcwd() if is_module else os.path.dirname(os.path.realpath(argv[0])))
    target = _locate_module(argv[0]) if is_module else os.path.abspath(argv[0])
    if target is None:
        write_snapshot(snapshot_path, {"usage_error": f"cannot find the module {argv[0]}"})
        return 2
    locations.count_as_users(target)
    host = _Host(snapshot_path, int(step_limit))
    host.time_collections()
    if "torch" in sys.modules:  # as when sitecustomize imports it
        host.watch()
    else:
        sys.meta_path.insert(0, _AfterTorchImport(host.watch))

    ending, exit_code = "finished", 0
    try:
        if is_module:
            runpy.run_module(argv[0], run_name="__main__", alter_sys=True)
        else:
            _run_script(target)
    except StepLimitReached:
        pass
    except SystemExit as request:
        exit_code = request.code if isinstance(request.code, int) else int(request.code is not None)
        if not isinstance(request.code, int | None):
            print(request.code, file=sys.stderr)
        ending = "failed" if exit_code else ending
    except BaseException as error:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        sys.settrace(None)
        _print_traceback(error)
        ending, exit_code = (
            ("interrupted", 130) if isinstance(error, KeyboardInterrupt) else ("failed", 1)
        )
    if os.getpid() == own_pid:  # a process that the script forked can end here too
        if host.watcher is None:
            write_snapshot(snapshot_path, {"script": ending})
        else:
            host.watcher.finish(ending)
    return exit_code


if __name__ == "__main__":
    _keep_alive = sys.modules["__main__"]  # the script is about to take this name
    raise SystemExit(main(sys.argv[1:]))
