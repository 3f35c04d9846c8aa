"""`quadratic_copy` where the result is not kept: a whole history joined anew at each step."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from pitfalls.diagnose.detectors.kept_tensors import COSTLY_BYTES_PER_STEP, JOIN_ONCE
from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.locations import Location, is_user_file
from pitfalls.diagnose.steps import Loop
from pitfalls.units import format_quantity

_JOINS = ("cat", "concat", "stack", "vstack")
_LEAST_LOOKS = 6


class RepeatedJoin:
    """Wraps torch's joining functions for single steps, further and further apart."""

    def __init__(self) -> None:
        self._originals: dict[str, Any] = {}
        self._now_bytes: dict[Location, int] = {}
        self._climbs: dict[Location, list[int]] = {}
        self._longest: dict[Location, list[int]] = {}

    def on_step(self, loop: Loop, *, may_watch: bool) -> None:
        self.stop()
        while self._now_bytes:
            location, size_bytes = self._now_bytes.popitem()
            climb = self._climbs.get(location, [])
            climb = [*climb, size_bytes] if climb and size_bytes > climb[-1] else [size_bytes]
            self._climbs[location] = climb
            self._longest[location] = max(self._longest.get(location, []), climb, key=len)
        is_due = loop.steps.bit_count() == 1 or (loop.steps / 3 in (2**n for n in range(24)))
        if may_watch and is_due:  # at steps 1, 2, 3, 4, 6, 8, 12, 16 and so on
            for name in _JOINS:
                self._originals[name] = getattr(torch, name)
                setattr(torch, name, self._measuring(self._originals[name]))

    def stop(self) -> None:
        while self._originals:
            setattr(torch, *self._originals.popitem())

    def _measuring(self, join: Callable[..., Any]) -> Callable[..., Any]:
        def measured(*args: Any, **kwargs: Any) -> Any:
            result, caller = join(*args, **kwargs), sys._getframe(1)
            is_dense = type(result) is torch.Tensor and result.layout == torch.strided
            if is_dense and is_user_file(caller.f_code.co_filename):
                location = Location(caller.f_code.co_filename, caller.f_lineno)
                self._now_bytes[location] = max(result.nbytes, self._now_bytes.get(location, 0))
            return result

        return measured

    def findings(self, others: list[Finding]) -> list[Finding]:
        known = {other.location for other in others if other.kind == "quadratic_copy"}
        return [
            Finding(
                "quadratic_copy",
                "cat_in_loop",
                "Everything collected so far is joined again at each step.",
                f"{format_quantity(climb[-1], 'bytes')} copied per step at the last look",
                JOIN_ONCE,
                location,
                bytes_per_step=climb[-1],
                is_note=climb[-1] < COSTLY_BYTES_PER_STEP,
                slows_over_time=True,
            )
            for location, climb in self._longest.items()
            if len(climb) >= _LEAST_LOOKS and climb[-1] >= 3 * climb[0] and location not in known
        ]
