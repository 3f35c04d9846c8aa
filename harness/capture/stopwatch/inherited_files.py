"""The files that a set-up reads and an earlier run may have written, as a checkpoint is."""

import builtins
import io
import os
import sys
from collections.abc import Callable
from typing import Any

from pitfalls.capture.errors import hide_own_frame, tolerating
from pitfalls.capture.events import Collector
from pitfalls.capture.patches import patch
from pitfalls.capture.recorder import Recorder
from pitfalls.capture.user_code import is_torch_file
from pitfalls.store.records.timed import Loaded


class InheritedFiles(Collector):
    def __init__(self, recorder: Recorder, since_ns: int) -> None:
        self._recorder, self._since_ns = recorder, since_ns
        self._undos = [patch(x, "open", self._noting) for x in (builtins, io)] if since_ns else []

    def _noting(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def noting_open(*args: Any, **kwargs: Any) -> Any:
            try:
                file = original(*args, **kwargs)
            except BaseException as error:
                hide_own_frame(error)
                raise
            with tolerating(OSError):
                if self._undos and file.readable() and not isinstance(file.name, int):
                    self._note(file, sys._getframe(1).f_code.co_filename)
            return file

        return noting_open

    def _note(self, file: Any, caller: str) -> None:
        status = os.fstat(file.fileno())
        if status.st_size and status.st_mtime_ns > self._since_ns:  # those in /proc have no size
            by_torch = is_torch_file(caller) and caller.endswith("serialization.py")
            self._recorder.add(Loaded(os.fsdecode(file.name), status.st_mtime_ns, by_torch))

    def close(self) -> None:
        while self._undos:
            self._undos.pop()()
