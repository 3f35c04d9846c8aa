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
# These read tensors that stay on the host in any run, such as Adam's step.
_OUTERMOST = ("aten::", "c10d::", OPTIMIZER_PREFIX, "autograd::")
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


def _elements(event: Any) -> int:
    shapes = event.shapes()  # none at all if every input is a scalar
    return int(prod(shapes[0])) if shapes else 1


def _was_held_up(start: Stamp | None, end: Stamp | None) -> bool:
    """The device was well behind as it began, and had caught up as it ended."""
    return bool(start and end and start.lag_s > 2 * _CAUGHT_UP_S > 2 * end.lag_s)


def _time(operator: Operator, start: Stamp | None, end: Stamp | None) -> None:
    operator.time_s = operator.host_s
    if start and end:
        operator.time_s = max(0.0, end.device_s - start.device_s)
        if start.device_s > end.host_s + _CAUGHT_UP_S:  # so its tensor was the host's
            operator.wait = None


def operators_in(events: Iterable[Any], stamps: dict[int, Stamp]) -> list[Operator]:
    """Of one thread. `stamps` are empty unless a device was timed."""
    found: list[Operator] = []
    mark, expanded = -1, 0
    start: Any = None
    operator: Operator | None = None
    handle = loader_handle = None
    inner: dict[int, tuple[Wait, Stamp | None]] = {}
    """The copies and reads under way, which wait or not by where their tensors are."""
    for event in events:
        name = event.name()  # empty at an operator's end
        if not name:
            if operator is not None:
                wait, begun = inner.pop(event.handle(), (None, None)) if inner else (None, None)
                if _was_held_up(begun, stamps.get(id(event))):
                    operator.wait = operator.wait or wait
                if event.handle() == handle:
                    operator.host_s = start.cpu_elapsed_us(event) / 1e6
                    _time(operator, stamps.get(id(start)), stamps.get(id(event)))
                    found.append(operator)
                    operator = None
            elif loader_handle is not None and event.handle() == loader_handle:
                loader_handle = None
            continue
        if name.startswith(MARK):
            mark = int(name.removeprefix(MARK))
        elif operator is None:
            if name.startswith(_OUTERMOST):
                start, handle, expanded = event, event.handle(), 0
                shapes = event.shapes() or [[]]
                while len(shapes) > 1 and not shapes[-1]:
                    shapes.pop()
                operator = Operator(mark, name, shapes, loader_handle is not None)
                operator.wait = "read" if name in _READS else None
                operator.wait = "masked" if name in _SHAPE_FROM_DATA else operator.wait
            elif name.startswith(_LOADER):
                loader_handle = event.handle()
            elif name.startswith(LABEL) and found:
                label = name.removeprefix(LABEL)
                found[-1].wait = None if label == "none" else cast(Wait, label)
        elif operator.name.startswith("aten::"):
            if name in _SHAPE_FROM_DATA:
                operator.wait = "masked"
            elif name == "aten::expand":
                expanded = _elements(event)
            elif expanded and name in _COPYING:
                copied = _elements(event)
                if copied > expanded and copied > (operator.copy or (0, 0))[1]:
                    operator.copy = expanded, copied
        elif operator.node is None and operator.name.startswith(NODE_PREFIX):
            operator.node = event.sequence_nr()
        is_inside = stamps and operator is not None and operator.name.startswith("aten::")
        if is_inside and name in ("aten::copy_", "aten::item"):
            inner[event.handle()] = "copy" if name in _COPYING else "read", stamps.get(id(event))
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
        elif not operator.name.startswith((OPTIMIZER_PREFIX, "autograd::")):
            forward[step.lines[operator.mark]].append(operator)
    lines = [
        LineWork(locate(line), runs, _added_up(forward[line]), _added_up(backward[line]))
        for line, runs in Counter(step.lines).items()
        if line
    ]
    return StepWork(step.loop, lines, step.is_whole)
