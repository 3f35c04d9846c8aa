"""What the lines of the few steps that were looked at closely ran, read and made."""

from dataclasses import dataclass, field
from typing import Literal

from pitfalls.store.records import Record
from pitfalls.store.records.location import Location
from pitfalls.store.records.memory import HOST

Wait = Literal[
    "read", "masked", "copy", "pageable", "constant", "synchronize", "empty_cache", "scaler"
]
"""How the host waits for an accelerator, or would. `pageable` is a copy from such memory, and
`constant` is one inside a module."""


@dataclass(frozen=True)
class Operation:
    kind: Wait | Literal["join"]
    place: Location
    calls: int
    time_s: float
    size_bytes: int = 0
    in_module: bool = False
    swollen_bytes: int = 0
    """Of a join's latest sized result, if those only got larger within the step."""
    line_s: float | None = None
    """All of the host's time in its line."""
    device: str = HOST
    """The memory of a join's result."""


@dataclass(frozen=True)
class Sample(Record, tag="Sample", keeps="series"):
    """The waits and joins of one whole step."""

    loop: int
    number: int
    on_accelerator: bool
    operations: list[Operation]
    has_reads: bool = True
    """False if only its joins were looked for."""


@dataclass(frozen=True)
class Calls:
    """Of one outermost operator with the same shapes, or of one kind of backward node."""

    name: str
    shapes: list[list[int]]
    count: int
    time_s: float
    """On an accelerator's clock, where that could be read."""
    copy: tuple[int, int] | None = None
    """The elements before and after, if it copied a tensor that it had broadcast."""


@dataclass(frozen=True)
class LineWork:
    place: Location
    runs: int
    operators: list[Calls] = field(default_factory=list)
    backward: list[Calls] = field(default_factory=list)
    """Of the nodes that this line made."""


@dataclass(frozen=True)
class StepWork(Record, tag="StepWork", keeps="series"):
    """The operators of one step, by line, in the order in which they first ran."""

    loop: int
    lines: list[LineWork]
    is_whole: bool = True
    """If the log ended early, later operators are missing and later nodes' times are estimates."""
    usual_item_bytes: int = 4
    item_bytes: dict[int, int] = field(default_factory=dict)
    """Of the graph's tensors that have another type, by their number of elements."""

    def size_bytes(self, elements: int) -> int:
        return elements * self.item_bytes.get(elements, self.usual_item_bytes)


@dataclass(frozen=True)
class Operand:
    """A large collection that a line reads."""

    name: str
    sort: Literal["floats", "array", "table", "objects", "arrays"]
    """`array` holds no floats, and `arrays` is a list of them."""
    length: int
    is_whole: bool
    """False if the line only indexes it."""
    is_searched: bool = False
    """With `in`."""
    is_lasting: bool = False
    """The line read the same one in its next run, and in the next step."""
    is_reread: bool = False
    """The line read the same one in its next run within the step."""


@dataclass(frozen=True)
class LineValues:
    place: Location
    runs: float
    """In a step."""
    results: Literal["same", "varying", "unknown"] = "unknown"
    operands: list[Operand] = field(default_factory=list)
    time_s: float = 0.0
    """In a step, under the trace, which slows Python code down and native code not."""


@dataclass(frozen=True)
class StepValues(Record, tag="StepValues", keeps="series"):
    """What the lines of two steps in a row read and made."""

    loop: int
    lines: list[LineValues]
    read_bytes: int | None = None
    """From files, in a step."""
    batch_bytes: int = 0
