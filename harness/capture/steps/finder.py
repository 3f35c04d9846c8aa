"""Finds a script's steps from what it calls, and from where.

A call site is the whole stack. A step ends when a site comes round again: that of an optimizer
step, else of a backward, else of a top-level module call with no backward since.
"""

from collections import Counter, deque
from collections.abc import Callable, Container, Hashable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from pitfalls.capture.steps.call_sites import CallSite, site_of
from pitfalls.capture.user_code import Line, user_frames
from pitfalls.store.records.process import LoopKind

# If an optimizer follows them, this many backward passes are at once taken for one step.
_MOST_ACCUMULATED = 64
_MOST_MISSES = 2
_MOST_WAITING_CALLS = 1024
_Caller = tuple[int, int]


@dataclass(eq=False)
class Loop:
    """The steps that end at one call site."""

    number: int
    kind: LoopKind
    line: Line | None
    steps: int = 0
    may_be_inner: bool = False
    """Runs with gradients on: either evaluation, or an unrolling that awaits a backward."""
    nodes: deque[range] = field(default_factory=lambda: deque(maxlen=8))
    """The autograd nodes that its latest calls made."""
    misses: int = 0
    has_optimizer: bool = False
    updates: int = 0
    """Of the backward passes that no optimizer was seen to follow, those that trained."""
    caller: _Caller | None = None
    passes: int = 0
    """How often it has begun after some training."""
    training_steps_before: int = 0

    def __contains__(self, node_number: object) -> bool:
        return any(node_number in numbers for numbers in self.nodes)


class StepFinder:
    def __init__(
        self,
        reaches: Callable[[list[Any], Container[int], int], bool],
        mark_frame: Callable[[FrameType], bool],
        on_drop: Callable[[int], None],
    ) -> None:
        """`reaches` searches a graph, and `mark_frame` says whether a frame is new."""
        self.steps = 0
        """Of all loops together, those that were later dropped included."""
        self.loop: Loop | None = None
        """That of the last step."""
        self.has_retained_graph = False
        """A backward has left its graph for another."""
        self.loops: dict[Hashable, Loop] = {}
        self.has_optimizer = False
        self.calls_elsewhere: deque[Hashable] = deque(maxlen=_MOST_WAITING_CALLS)
        """The sites of the module calls in other threads."""
        self._uncounted: Counter[Hashable] = Counter()
        self._reaches, self._mark_frame, self._on_drop = reaches, mark_frame, on_drop
        self._loops_found = self._training_steps = 0
        self._last_loop: Loop | None = None
        self._lone_backwards: set[Hashable] = set()
        """The sites that no optimizer has followed so far. A compiled optimizer is never seen."""
        self._optimized_backwards: set[Hashable] = set()
        self._leading_site: Hashable = None
        self._training_sites: set[Hashable] = set()
        self._forward_sites: set[Hashable] = set()
        self._inner_sites: set[Hashable] = set()
        self._recursive: set[int] = set()
        self._inner_callers: set[_Caller] = set()
        self._inner_calls = self._usual_inner_calls = 0

    def is_inner_call(self, frame: FrameType) -> bool:
        """A cheap test for the thousands of calls in an unrolling, which spares reading the stack.

        Far more of them than a backward usually follows may be evaluation by the same code.
        """
        if (id(frame.f_code), frame.f_lasti) not in self._inner_callers:
            return False
        self._inner_calls += 1
        return self._inner_calls <= 2 * self._usual_inner_calls

    def count_calls_elsewhere(self) -> None:
        """Those of a loop that the watched thread has too are its steps."""
        while self.calls_elsewhere:
            site = self.calls_elsewhere.popleft()
            if site in self._uncounted or len(self._uncounted) < _MOST_WAITING_CALLS:
                self._uncounted[site] += 1
        for site in self._uncounted.keys() & self.loops.keys():
            self.steps += self._uncounted[site]
            self.loops[site].steps += self._uncounted.pop(site)

    def state(self) -> Callable[[], None]:
        """What brings back the calls that it has seen in this step so far."""
        sites = set(self._forward_sites)
        return lambda: self._forward_sites.update(sites)

    def after_optimizer(
        self, call: CallSite, optimizer: object, in_backward: bool = False
    ) -> Loop | None:
        for site in self._lone_backwards:
            self._training_sites.discard(site)
            # More than that may be the steps of an earlier loop, which had no optimizer.
            if site in self.loops and self.loops[site].steps <= _MOST_ACCUMULATED:
                self._on_drop(self.loops.pop(site).number)
        self._optimized_backwards |= self._lone_backwards
        self._lone_backwards.clear()
        loop = self._training_event((id(optimizer), call.key), call, in_backward)
        if loop is not None:
            loop.has_optimizer = True
        return loop

    def after_backward(self, call: CallSite, roots: Callable[[], list[Any]]) -> Loop | None:
        """`roots` gives the nodes that the backward started from."""
        self._forward_sites.clear()
        if self._inner_calls:
            # The smaller of the two, so that one evaluation does not pass for usual.
            usual = self._usual_inner_calls
            self._usual_inner_calls = min(self._inner_calls, 2 * usual or self._inner_calls)
            self._inner_calls = 0
        for site, loop in list(self.loops.items()):
            if loop.nodes and self._reaches(roots(), loop, loop.nodes[0].start):
                self._inner_sites.add(site)
                self._inner_callers.update([loop.caller] if loop.caller else [])
                self._on_drop(self.loops.pop(site).number)
            elif loop.nodes:
                loop.may_be_inner = False
                loop.misses += 1
        site = call.key
        if site in self._optimized_backwards:
            if site in self.loops:  # it comes round again, so those passes were accumulated
                self._on_drop(self.loops.pop(site).number)
            return None
        self._lone_backwards.add(site)
        return self._training_event(site, call)

    def before_forward(self, frame: FrameType, call: CallSite, module: object) -> Loop | None:
        caller = (id(frame.f_code), frame.f_lasti)
        self._recursive |= call.recursive_code_ids
        outermost = None
        if not self._recursive.isdisjoint(call.user_code_ids):
            outermost = [x for x in user_frames(frame) if id(x.f_code) in self._recursive][-1]
        if outermost is not None and not self._mark_frame(outermost):
            self._inner_callers.add(caller)
            return None  # another node of the same tree
        outside = site_of(outermost.f_back) if outermost else call
        # One line can call several modules. In a tree, any of them may be the first.
        site = (outside.key, None if outermost else id(module))
        if site in self._inner_sites:
            return None
        if site not in self._forward_sites:
            self._forward_sites.add(site)
            return None
        self._forward_sites = {site}
        # A pass is only known for one at its second call.
        is_under_way = site in self.loops and self.loops[site] is self._last_loop
        loop = self._step(site, outside.line, "forward", 1 if is_under_way else 2)
        self.count_calls_elsewhere()
        loop.passes += self._training_steps > loop.training_steps_before
        loop.caller, loop.training_steps_before = caller, self._training_steps
        return loop

    def after_forward(self, loop: Loop, nodes: range, is_training: bool) -> None:
        """If a backward passes through these nodes, the loop was only a part of a step."""
        if nodes and loop.misses < _MOST_MISSES:
            loop.nodes.append(nodes)
            loop.may_be_inner = is_training

    def after_fetch(self) -> Loop:
        return self._step("fetch", None, "fetch", 1)

    def _training_event(
        self, site: Hashable, call: CallSite, in_backward: bool = False
    ) -> Loop | None:
        self._forward_sites.clear()
        if self._training_sites and site not in self._training_sites:
            self._training_sites.add(site)  # a second optimizer in the same step, say
            return None
        was_passed_over = site in self._training_sites and site != self._leading_site
        self._training_sites, self._leading_site = {site}, site
        # A backward whose hook steps an optimizer has yet to show which calls it went through.
        for loop in () if in_backward else self.loops.values():
            loop.nodes.clear()
        self._training_steps += 1
        return self._step(site, call.line, "training", 1 + was_passed_over)

    def _step(self, site: Hashable, line: Line | None, kind: LoopKind, steps: int) -> Loop:
        if site not in self.loops:
            self.loops[site] = Loop(self._loops_found, kind, line)
            self._loops_found += 1
        self._last_loop = self.loops[site]
        self._last_loop.steps += steps
        return self._last_loop
