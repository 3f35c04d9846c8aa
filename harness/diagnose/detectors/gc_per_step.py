"""Calls of `gc.collect()` in the loop."""

import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.locations import Location, user_location
from pitfalls.diagnose.steps import Loop
from pitfalls.units import format_quantity

_LEAST_CALLS = 3
_COSTLY_S = 1e-3


class GcPerStep:
    def __init__(self) -> None:
        self.loop: Loop | None = None
        self._calls: Counter[tuple[Loop, Location | None]] = Counter()
        self._spent_s: dict[tuple[Loop, Location | None], float] = {}

    @contextmanager
    def timing(self) -> Iterator[None]:
        started_s = time.perf_counter()
        yield
        if self.loop is not None:
            key = (self.loop, user_location(sys._getframe()))
            self._calls[key] += 1
            self._spent_s[key] = self._spent_s.get(key, 0.0) + time.perf_counter() - started_s

    def findings(self) -> list[Finding]:
        found: dict[Location | None, Finding] = {}
        for (loop, location), calls in self._calls.most_common():
            spent_s = self._spent_s[loop, location] / loop.steps
            if calls >= _LEAST_CALLS and location not in found:
                found[location] = Finding(
                    "gc_per_step",
                    "gc_every_step",
                    "gc.collect() runs in the loop, and visits every Python object each time.",
                    f"{format_quantity(spent_s, 's')} per step, "
                    f"from {calls} calls in {loop.steps} steps",
                    "Remove it. Reference counting frees tensors, unless they are in a cycle.",
                    location,
                    time_per_step_s=spent_s,
                    count=calls / loop.steps,
                    is_note=calls < 0.45 * loop.steps or spent_s < _COSTLY_S,
                )
        return list(found.values())
