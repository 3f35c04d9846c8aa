"""Reads of a tensor's value in every step, each of which waits for an accelerator."""

import sys
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.locations import Location, is_user_file, user_location
from pitfalls.diagnose.steps import Loop
from pitfalls.probes.host_reads import HOST_READS
from pitfalls.units import format_quantity

WATCHED_STEPS = 8
_COSTLY_SHARE = 0.05
_SHAPE_FROM_DATA = ("__getitem__", "masked_select", "nonzero")
_Key = tuple[Loop, Location, bool, bool]


def _has_mask(index: Any) -> bool:
    parts = index if type(index) is tuple else (index,)
    return any(isinstance(part, torch.Tensor) and part.dtype == torch.bool for part in parts)


class HostSync:
    """Wraps the reading methods of Tensor, but only for the first steps of each loop."""

    def __init__(self) -> None:
        self._originals: dict[str, Any] = {}
        self._loop: Loop | None = None
        self._reads_now: Counter[_Key] = Counter()
        self._watched: Counter[Loop] = Counter()
        self._steps_with: Counter[_Key] = Counter()
        self._reads: Counter[_Key] = Counter()
        self._waited_s: dict[_Key, float] = {}

    def on_step(self, loop: Loop, *, may_watch: bool) -> None:
        if self._loop is loop:
            self._watched[loop] += 1
            self._steps_with.update(self._reads_now.keys())
            self._reads.update(self._reads_now)
        self._reads_now.clear()
        if may_watch and self._watched[loop] < WATCHED_STEPS:
            self._loop = loop
            for name in () if self._originals else (*HOST_READS, *_SHAPE_FROM_DATA):
                self._originals[name] = vars(torch.Tensor).get(name)
                setattr(torch.Tensor, name, self._counting(name, getattr(torch.Tensor, name)))
        else:
            self.stop()

    def stop(self) -> None:
        self._loop = None
        while self._originals:
            name, original = self._originals.popitem()
            if original is None:
                delattr(torch.Tensor, name)
            else:
                setattr(torch.Tensor, name, original)

    def _counting(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def counted(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            if name == "__getitem__" and not _has_mask(args[0]):
                return method(tensor, *args)
            started_s = time.perf_counter()
            result = method(tensor, *args, **kwargs)
            caller = sys._getframe(1)
            # Libraries read tensors that stay on the host in any run, such as Adam's step.
            if self._loop and (not tensor.is_cpu or is_user_file(caller.f_code.co_filename)):
                location = user_location(caller)
                if location:
                    key = (self._loop, location, name in _SHAPE_FROM_DATA, tensor.is_cpu)
                    self._reads_now[key] += 1
                    self._waited_s[key] = (
                        self._waited_s.get(key, 0) + time.perf_counter() - started_s
                    )
            return result

        counted.__name__ = name
        return counted

    def findings(self) -> list[Finding]:
        found: dict[Location, Finding] = {}
        for key, steps_with in self._steps_with.items():
            loop, location, is_hidden, on_cpu = key
            steps = self._watched[loop]
            if steps < 2 or steps_with < 0.75 * steps or not loop.times_s:
                continue
            reads, waited_s = self._reads[key] / steps, self._waited_s[key] / steps
            step_s = sorted(loop.times_s)[len(loop.times_s) // 2]
            cost = (
                "on a CPU nothing waits"
                if on_cpu
                else f"{format_quantity(waited_s, 's')} of waiting"
            )
            finding = Finding(
                "host_sync",
                "mask_sync" if is_hidden else "item_sync",
                "The result's shape depends on the data, so the host waits for an accelerator."
                if is_hidden
                else "Every step reads a tensor's value, which waits for an accelerator.",
                f"{reads:,.6g} per step; {cost}",
                "Keep the shape fixed, with torch.where."
                if is_hidden
                else "Accumulate on the device, and read the total now and then.",
                location,
                time_per_step_s=None if on_cpu else waited_s,
                count=reads,
                is_note=on_cpu or waited_s < _COSTLY_SHARE * step_s,
            )
            if location not in found or not finding.is_note:
                found[location] = finding
        return list(found.values())
