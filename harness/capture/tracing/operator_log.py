"""Turns the profiler's events of one step into its outermost operators, by the user's line."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from math import prod
from typing import Any, cast

from pitfalls.capture.compat.operator_profiler import LABEL, MARK, NODE_PREFIX, OPTIMIZER_PREFIX
from pitfalls.capture.tracing.device_timeline import Stamp
from pitfalls.capture.tracing.node_lines import NodeLines
from pitfalls.capture.user_code import Line
from pitfalls.store.records.location import Location
from pitfalls.store.records.operators import Calls, LineWork, StepWork, Wait

_READS = frozenset({"aten::item", "aten::is_nonzero", "aten::equal", "aten::allclose"})
_SHAPE_FROM_DATA = frozenset(
    {"aten::nonzero", "aten::masked_select", "aten::bincount"}
    | {"aten::_unique", "aten::_unique2", "aten::unique_dim", "aten::unique_consecutive"}
)
_MAY_WAIT: dict[str, Wait] = {"aten::copy_": "copy", "aten::item": "read"}
_OUTERMOST = ("aten::", "c10d::", "autograd::")
_LOADER = "enumerate(DataLoader)"
_MOST_SHAPES_PER_LINE = 64
_NODE_S = 10e-6
_WRITTEN_BYTES_PER_S = 4e9
_COPYING = frozenset({"aten::clone", "aten::copy_"})
_CAUGHT_UP_S = 50e-6
"""An idle device takes less than this to reach an event."""


@dataclass(slots=True)
class Operator:
    mark: int
    name: str
    shapes: list[list[int]]
    is_in_loader: bool
    time_s: float = 0.0
    host_s: float = 0.0
    wait: Wait | None = None
    """How it waits for an accelerator, or would."""
    node: int | None = None
    copy: tuple[int, int] | None = None
    has_copied: bool = False


def _elements(event: Any) -> int:
    shapes = event.shapes()  # none at all if every input is a scalar
    return int(prod(shapes[0])) if shapes else 1


def _was_held_up(start: Stamp | None, end: Stamp | None) -> bool:
    """The device was well behind as it began, and had caught up as it ended."""
    return bool(start and end and start.lag_s > 2 * _CAUGHT_UP_S > 2 * end.lag_s)


class _Open:
    """An outermost operator that has yet to end."""

    def __init__(self, start: Any, operator: Operator, stamps: dict[int, Stamp]) -> None:
        self.operator, self.handle = operator, start.handle()
        self._start, self._stamps, self._expanded = start, stamps, 0
        self._inner: dict[int, tuple[Wait, Stamp | None]] = {}
        """The copies and reads under way, which wait or not by where their tensors are."""
        self.on_start(start, operator.name)

    def on_start(self, event: Any, name: str) -> None:
        operator, is_own = self.operator, event is self._start
        if not operator.name.startswith("aten::"):
            if operator.node is None and operator.name.startswith(NODE_PREFIX) and not is_own:
                operator.node = event.sequence_nr()
            return
        operator.has_copied |= name in _COPYING
        if name in _SHAPE_FROM_DATA:
            operator.wait = "masked"
        elif name in _READS and is_own:
            operator.wait = "read"
        elif name == "aten::expand":
            self._expanded = _elements(event)
        elif self._expanded and name in _COPYING:
            copied = _elements(event)
            if copied > self._expanded and copied > (operator.copy or (0, 0))[1]:
                operator.copy = self._expanded, copied
        if self._stamps and name in _MAY_WAIT:
            self._inner[event.handle()] = _MAY_WAIT[name], self._stamps.get(id(event))

    def on_end(self, event: Any) -> bool:
        """True if it is its own."""
        operator, handle, end = self.operator, event.handle(), self._stamps.get(id(event))
        if handle in self._inner and _was_held_up(self._inner[handle][1], end):
            operator.wait = operator.wait or self._inner[handle][0]
        if handle != self.handle:
            return False
        operator.time_s = operator.host_s = self._start.cpu_elapsed_us(event) / 1e6
        if (start := self._stamps.get(id(self._start))) and end:
            operator.time_s = max(0.0, end.device_s - start.device_s)
            if start.device_s > end.host_s + _CAUGHT_UP_S:  # so its tensor was the host's
                operator.wait = None
        return True


def _shapes(event: Any) -> list[list[int]]:
    shapes: list[list[int]] = event.shapes() or [[]]
    while len(shapes) > 1 and not shapes[-1]:
        shapes.pop()
    return shapes


def operators_in(
    events: Iterable[Any], lines: list[Line | None], stamps: dict[int, Stamp]
) -> list[Operator]:
    """Of one thread. `stamps` are empty unless a device was timed.

    An optimizer's own are left out, since it reads tensors that stay on the host in any run, such
    as Adam's step. Those of a closure that it calls are not.
    """
    found: list[Operator] = []
    mark, running, is_optimizers = -1, None, False
    loaders: set[int] = set()
    optimizers: dict[int, Line | None] = {}
    for event in events:
        name = event.name()  # empty at an operator's end
        if name.startswith(MARK):
            mark = int(name.removeprefix(MARK))
            is_optimizers = lines[mark] in optimizers.values()
        elif running is not None:
            if name:
                running.on_start(event, name)
            elif running.on_end(event):
                found.append(running.operator)
                running = None
        elif not name:
            loaders.discard(event.handle())
            if optimizers.pop(event.handle(), False) is not False:
                is_optimizers = lines[mark] in optimizers.values()
        elif name.startswith(OPTIMIZER_PREFIX):
            optimizers[event.handle()], is_optimizers = lines[mark], True
        elif name.startswith(_LOADER):
            loaders.add(event.handle())
        elif name.startswith(NODE_PREFIX) or (name.startswith(_OUTERMOST) and not is_optimizers):
            running = _Open(event, Operator(mark, name, _shapes(event), bool(loaders)), stamps)
        elif name.startswith(LABEL) and found and not is_optimizers:
            label = name.removeprefix(LABEL)
            is_void = label == "none" or (label == "copy" and not found[-1].has_copied)
            found[-1].wait = None if is_void else cast(Wait, label)
    return found


def host_times_by_mark_s(events: list[Any]) -> dict[int, float]:
    marks = [x for x in events if x.name().startswith(MARK)]
    return {
        int(mark.name().removeprefix(MARK)): mark.cpu_elapsed_us(end) / 1e6
        for mark, end in zip(marks, [*marks[1:], *events[-1:]], strict=False)
    }


def estimated_nodes(names: dict[int, str], sizes_bytes: dict[int, int]) -> Iterator[Operator]:
    """For a backward that runs with no log, timed by the gradients that each node writes."""
    for number, size_bytes in sizes_bytes.items():
        time_s = _NODE_S + size_bytes / _WRITTEN_BYTES_PER_S
        yield Operator(0, NODE_PREFIX + names[number], [[]], False, time_s, node=number)


@dataclass
class LoggedStep:
    """Which line ran when, for the collectors that look at the same step."""

    loop: int
    nodes: NodeLines
    lines: list[Line | None] = field(default_factory=list)
    node_times_s: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    """Filled in when the log ends."""
    is_whole: bool = False
    usual_item_bytes: int = 4
    item_bytes: dict[int, int] = field(default_factory=dict)


def _added_up(operators: list[Operator]) -> list[Calls]:
    groups: dict[tuple[str, str], list[Operator]] = {}
    for operator in operators:
        key = operator.name, str(operator.shapes)
        if key not in groups and len(groups) >= _MOST_SHAPES_PER_LINE:
            key = next((known for known in groups if known[0] == operator.name), key)
        groups.setdefault(key, []).append(operator)
    return [
        Calls(
            name.removeprefix(NODE_PREFIX).removeprefix("aten::"),
            group[0].shapes,
            len(group),
            round(sum(x.time_s for x in group), 6),
            group[0].copy,
        )
        for (name, _), group in groups.items()
    ]


def work_by_line(
    step: LoggedStep, operators: list[Operator], locate: Callable[[Line], Location]
) -> StepWork:
    forward: defaultdict[Line | None, list[Operator]] = defaultdict(list)
    backward: defaultdict[Line | None, list[Operator]] = defaultdict(list)
    for operator in operators:
        if operator.node is not None:
            step.node_times_s[operator.node] += operator.time_s
            backward[step.nodes.line_of(operator.node)].append(operator)
        elif not operator.name.startswith("autograd::"):
            forward[step.lines[operator.mark]].append(operator)
    lines = [
        LineWork(locate(line), runs, _added_up(forward[line]), _added_up(backward[line]))
        for line, runs in Counter(step.lines).items()
        if line
    ]
    others = {count: x for count, x in step.item_bytes.items() if x != step.usual_item_bytes}
    return StepWork(step.loop, lines, step.is_whole, step.usual_item_bytes, others)
