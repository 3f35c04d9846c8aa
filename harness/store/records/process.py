"""A process, its loops and its steps."""

from dataclasses import dataclass, field
from typing import Literal

from pitfalls.store.records import Record
from pitfalls.store.records.location import Location

PYTHON_BLOCK_BYTES = 32
"""What a small Python object is counted as. They lie outside the heap that can be measured."""
EVALUATION_GRACE_S = 5
"""For this long, a module's calls are taken for an evaluation that a training follows."""
LoopKind = Literal["training", "forward", "fetch"]


@dataclass(frozen=True)
class Header(Record, tag="Header", keeps="latest"):
    format_version: int
    pid: int


@dataclass(frozen=True)
class Identity(Record, tag="Identity", keeps="latest"):
    """Written at the first step, by when a rank or a worker knows what it is, and on a change."""

    parent_pid: int
    name: str | None = None
    rank: int | None = None
    worker: int | None = None
    live_source: str = "mallinfo2"


@dataclass(frozen=True)
class LoopFound(Record, tag="LoopFound", keeps="latest", by=("loop",)):
    loop: int
    kind: LoopKind
    place: Location | None = None


@dataclass(frozen=True)
class LoopDropped(Record, tag="LoopDropped", keeps="latest", by=("loop",)):
    """What looked like steps were parts of one."""

    loop: int


@dataclass(frozen=True)
class Step(Record, tag="Step", keeps="series", by=("loop",)):
    """Very quick steps, and those of a very long run, are not all recorded."""

    loop: int
    number: int
    """Within its loop."""
    time_s: float | None = None
    live_bytes: int | None = None
    """The host's."""
    python_blocks: int | None = None
    descriptors: int | None = None
    """This and `python_blocks` are slow to read, and can be up to three records old."""
    collected: int | None = None
    """Objects that the cycle collector has freed so far."""
    input_shapes: int = 0
    """How many different ones the models have had so far."""
    device_bytes: dict[str, tuple[int, int]] = field(default_factory=dict)
    """Allocated and reserved, on each device."""

    @property
    def all_live_bytes(self) -> int:
        """With Python's small objects, which the heap's count leaves out."""
        return (self.live_bytes or 0) + PYTHON_BLOCK_BYTES * (self.python_blocks or 0)

    @property
    def on_devices_bytes(self) -> int:
        return sum(allocated_bytes for allocated_bytes, _ in self.device_bytes.values())


@dataclass(frozen=True)
class Unseen(Record, tag="Unseen", keeps="latest", by=("what",)):
    """A part of this process that the probes could not look into."""

    what: Literal["thread", "compiled", "lines"]


@dataclass(frozen=True)
class Stopped(Record, tag="Stopped", keeps="latest"):
    """By --steps or --seconds."""


@dataclass(frozen=True)
class Fault(Record, tag="Fault", keeps="series"):
    """An error in the probes, which ended the watch."""

    message: str
