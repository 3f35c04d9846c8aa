"""Finds a script's steps from what it calls, and from where.

A call site is the whole stack. A step ends when a site comes round again: that of an optimizer
step, else of a backward, else of a top-level module call with no backward since.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

import torch

from pitfalls.diagnose.locations import Location, is_user_file, stack, user_location
from pitfalls.diagnose.tracer import mark_frame

# A recurrence that long with no backward is taken for evaluation when counting towards --steps.
_LONGEST_UNROLL = 2000


@dataclass(eq=False)
class Loop:
    """The steps that end at one call site."""

    location: Location | None
    is_training: bool
    steps: int = 0
    may_be_inner: bool = False
    """Runs with gradients on: either evaluation, or an unrolling that awaits a backward."""
    is_inner: bool = False
    times_s: list[float] = field(default_factory=list)
    live_bytes: list[int] = field(default_factory=list)


class StepFinder:
    def __init__(self) -> None:
        self.loops: dict[Hashable, Loop] = {}
        self.has_optimizer = False
        self.needs_reset = False
        self._optimizer_stepped = False
        self._training_sites: set[Hashable] = set()
        self._forward_sites: set[Hashable] = set()
        self._inner_sites: set[Hashable] = set()
        self._recursive: set[CodeType] = set()
        self._undecided: list[Loop] = []

    @property
    def steps(self) -> int:
        return sum(loop.steps for loop in self.loops.values())

    @property
    def certain_steps(self) -> int:
        """Without the calls that a backward to come may yet show to be parts of one step."""
        expects_backward = self.has_optimizer or bool(self._training_sites)
        return sum(
            loop.steps
            for loop in self.loops.values()
            if not (expects_backward and loop.may_be_inner and loop.steps < _LONGEST_UNROLL)
        )

    def after_optimizer(self, frame: FrameType, optimizer: object) -> Loop | None:
        if not self._optimizer_stepped:
            self._optimizer_stepped = True
            self._training_sites.clear()
            self._forget([site for site, loop in self.loops.items() if loop.is_training])
        return self._training_event((id(optimizer), _site(frame)), frame)

    def after_backward(self, frame: FrameType) -> Loop | None:
        self._forward_sites.clear()
        self._forget([site for site, loop in self.loops.items() if loop.is_inner])
        for loop in self._undecided:
            loop.may_be_inner = False
        self._undecided.clear()
        return None if self._optimizer_stepped else self._training_event(_site(frame), frame)

    def before_forward(self, frame: FrameType) -> Loop | None:
        outermost = self._outermost_recursion(frame)
        if outermost is not None and not mark_frame(outermost):
            return None  # another node of the same tree
        site = _site(outermost.f_back if outermost else frame)
        if site in self._inner_sites:
            return None
        if site not in self._forward_sites:
            self._forward_sites.add(site)
            return None
        self._forward_sites = {site}
        return self._step(site, outermost.f_back if outermost else frame, is_training=False)

    def watch_output(self, loop: Loop, module: torch.nn.Module, output: Any) -> None:
        """If a backward passes through this output, the loop was only a part of a step."""
        tensor = _first_with_graph(output)
        if tensor is None or tensor.grad_fn is None:
            return
        if loop not in self._undecided:
            self._undecided.append(loop)
        loop.may_be_inner = module.training
        tensor.grad_fn.register_prehook(lambda _: setattr(loop, "is_inner", True))

    def _training_event(self, site: Hashable, frame: FrameType) -> Loop | None:
        self._forward_sites.clear()
        if self._training_sites and site not in self._training_sites:
            self._training_sites.add(site)  # a second optimizer in the same step, say
            return None
        self._training_sites = {site}
        return self._step(site, frame, is_training=True)

    def _step(self, site: Hashable, frame: FrameType | None, *, is_training: bool) -> Loop:
        if site not in self.loops:
            # A forward site is only known for a loop at its second call.
            self.loops[site] = Loop(user_location(frame), is_training, steps=int(not is_training))
        self.loops[site].steps += 1
        return self.loops[site]

    def _forget(self, sites: list[Hashable]) -> None:
        for site in sites:
            if self.loops.pop(site).is_inner:
                self._inner_sites.add(site)
            self.needs_reset = True

    def _outermost_recursion(self, frame: FrameType) -> FrameType | None:
        frames = [outer for outer in stack(frame) if is_user_file(outer.f_code.co_filename)]
        seen: set[CodeType] = set()
        for outer in frames:
            (self._recursive if outer.f_code in seen else seen).add(outer.f_code)
        return next((outer for outer in reversed(frames) if outer.f_code in self._recursive), None)


def _site(frame: FrameType | None) -> tuple[int, ...]:
    # Lines, not offsets: Python compiles a `while` condition twice, and specialises calls in place.
    return tuple(part for outer in stack(frame) for part in (id(outer.f_code), outer.f_lineno))


def _first_with_graph(output: Any) -> torch.Tensor | None:
    if isinstance(output, torch.Tensor):
        return output if output.requires_grad else None
    if isinstance(output, torch.distributions.Distribution):
        output = vars(output)
    parts = (
        output.values()
        if isinstance(output, dict)
        else output
        if isinstance(output, tuple | list)
        else ()
    )
    return next((found for found in map(_first_with_graph, parts) if found is not None), None)
