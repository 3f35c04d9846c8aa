"""Decides when a process has taken its --steps or --seconds, and ends it."""

import gc
import io
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any, NoReturn

from pitfalls.capture.compat.tensors import version_of
from pitfalls.capture.errors import StepLimitReached, tolerating
from pitfalls.capture.steps.finder import Loop, StepFinder
from pitfalls.store.records.writer import PROCESSES_FOLDER

# So many backward passes with no update are no accumulation: that optimizer will never step.
_MOST_IDLE_PASSES = 4096


class StepLimit:
    """Counts updates of the weights. Only a script that shows no sign of training counts calls."""

    def __init__(
        self,
        steps: int,
        stops_at_s: float,
        grace_s: float,
        folder: str,
        finder: StepFinder,
        optimized: Callable[[], dict[int, Any]],
    ) -> None:
        self._steps, self._stops_at_s, self._grace_s = steps, stops_at_s, grace_s
        self._finder, self._optimized = finder, optimized
        self._sign_path = os.path.join(folder, PROCESSES_FOLDER, "trains")
        self._script_trains = False
        self._first_call_s: float | None = None
        self._calls_in_grace = 0
        self._weights_version: int | None = None

    def note_training(self) -> None:
        """Tells the script's other processes too, such as one that only evaluates."""
        if self._steps and not self._script_trains:
            self._script_trains = True
            with tolerating(OSError):
                os.close(os.open(self._sign_path, os.O_WRONLY | os.O_CREAT, 0o666))

    def note_lone_backward(self, loop: Loop) -> None:
        """A compiled optimizer, or an update by hand, shows only in the weights."""
        if loop.updates and not self._steps:  # without a limit, only the first one matters
            return
        version = sum(version_of(x) or 0 for x in self._optimized().values())
        has_moved = self._weights_version not in (None, version)
        self._weights_version = version
        loop.updates += has_moved or not self._finder.has_optimizer

    @property
    def updates(self) -> int:
        loops = self._finder.loops.values()
        return sum(x.steps if x.has_optimizer else x.updates for x in loops)

    @property
    def steps_left(self) -> int:
        return self._steps - self.updates if self._steps else sys.maxsize

    @property
    def left_s(self) -> float:
        return self._stops_at_s - monotonic()

    def is_reached_in(self, loop: Loop) -> bool:
        if loop.kind == "fetch":
            return False
        is_late = self.left_s <= 0
        if is_late or not self._steps:
            return is_late
        if loop.kind == "forward":
            return self._has_made_its_calls()
        self.note_training()
        return self.steps_left <= 0 or (not self.updates and loop.steps > _MOST_IDLE_PASSES)

    def _has_made_its_calls(self) -> bool:
        if self._script_trains:
            return False
        calls = sum(loop.steps for loop in self._finder.loops.values())
        self._first_call_s = self._first_call_s or monotonic()
        if monotonic() - self._first_call_s < self._grace_s:
            self._calls_in_grace = calls
        # The call that is about to begin would be one too many.
        if calls - self._calls_in_grace > self._steps:
            self._script_trains = os.path.exists(self._sign_path)
            return not self._script_trains
        return False


def stop_script(*, was_told: bool) -> NoReturn:
    """By an exception, so that it cleans up. If it has swallowed that and gone on, by force."""
    error = sys.exception()
    while error is not None and not isinstance(error, StepLimitReached):
        error = error.__context__
    if error is not None or not was_told:
        raise StepLimitReached
    for file in (x for x in gc.get_objects() if issubclass(type(x), io.IOBase)):
        with suppress(Exception):
            if file.writable():
                file.flush()
    os._exit(0)
