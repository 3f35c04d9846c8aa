"""The steps that were logged or traced, and what can be guessed of an operator from its shapes.

The log has no identities, so tensors with the same number of elements count as one. The profilers
that have them write to the script's stderr.
"""

from collections import Counter
from collections.abc import Mapping
from itertools import zip_longest
from math import prod
from types import MappingProxyType

from pitfalls.diagnose.profile.timeline import Timeline
from pitfalls.store.diagnosis_folder import Recording
from pitfalls.store.records.location import Location
from pitfalls.store.records.operators import (
    Calls,
    LineValues,
    LineWork,
    Sample,
    StepValues,
    StepWork,
)

ELEMENTWISE = ("add", "sub", "mul", "div", "maximum", "minimum", "eq", "ne", "lt", "le", "gt", "ge")
PRODUCTS = ("matmul", "mm", "bmm")


def elements(calls: Calls) -> int:
    """Of its largest operand."""
    return max(map(prod, calls.shapes), default=1)


def result_elements(calls: Calls) -> int:
    """Of a broadcast or a product. 0 for any other operator."""
    if len(calls.shapes) < 2 or not all(calls.shapes[:2]):
        return 0
    first, second = calls.shapes[:2]
    if calls.name in ELEMENTWISE:
        return prod(map(max, zip_longest(first[::-1], second[::-1], fillvalue=1)))
    if calls.name == "linear":
        return prod(first[:-1]) * second[0]
    if calls.name in (*PRODUCTS, "cdist") and min(len(first), len(second)) >= 2:
        columns = second[-2 if calls.name == "cdist" else -1]
        return max(prod(first[:-2]), prod(second[:-2])) * first[-2] * columns
    return 0


def calls_in(work: StepWork) -> list[Calls]:
    return [x for line in work.lines for x in line.operators]


def calls_after(work: StepWork, calls: Calls) -> list[Calls]:
    every = calls_in(work)
    return every[next(n for n, x in enumerate(every) if x is calls) + 1 :]


def readers_of(work: StepWork, count: int) -> list[tuple[LineWork, Calls]]:
    """Of the tensor with that many elements."""
    return [
        (line, x) for line in work.lines for x in line.operators if count in map(prod, x.shapes)
    ]


def share_of_line(calls: Calls, line: LineWork) -> float:
    return calls.time_s / max(1e-9, sum(x.time_s for x in line.operators))


class Operators:
    def __init__(self, recording: Recording, timeline: Timeline) -> None:
        firsts = {x.loop: x for x in reversed(recording.of(StepWork)) if x.loop in timeline.loops}
        self.logged_steps = tuple(firsts.values())
        """The first of each loop."""
        self.logged_lines = tuple((work, x) for work in self.logged_steps for x in work.lines)
        self.lines_with_operators = frozenset(x.place for _, x in self.logged_lines if x.operators)
        self.traced_steps = tuple(x for x in recording.of(StepValues) if x.loop in timeline.loops)
        self.samples = tuple(x for x in recording.of(Sample) if x.loop in timeline.loops)
        lines: list[LineWork | LineValues] = [x for _, x in self.logged_lines]
        lines += [x for one in self.traced_steps for x in one.lines]
        runs = Counter[Location | None](
            {x.place: round(x.runs) for x in sorted(lines, key=lambda x: x.runs)}
        )
        self.runs: Mapping[Location | None, int] = MappingProxyType(runs)
        """How often each line ran in a step that was looked at. 0 for any other."""
