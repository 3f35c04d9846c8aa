"""What filled the peak, and the levels of live memory around it."""

from dataclasses import dataclass, field
from typing import Literal

from pitfalls.store.records import Record
from pitfalls.store.records.location import Location
from pitfalls.store.records.time import Activity, Part, Phase

HOST = "cpu"
"""The name of the host's memory. A device's is as in `cuda:0`."""
MemoryKind = Literal["parameters", "gradients", "optimizer_state", "activations", "inputs", "other"]


@dataclass(frozen=True)
class MainMemory(Record, tag="MainMemory", keeps="latest"):
    """Where the steps' tensors are, if that is not the host."""

    device: str


@dataclass(frozen=True)
class Peak(Record, tag="Peak", keeps="latest", by=("device",)):
    """The highest live memory so far, without what imports took."""

    size_bytes: int
    stack: list[Location]
    by_kind: dict[MemoryKind, int]
    by_line: list[tuple[Location, int]]
    part: Part = "steps"
    phase: Phase = "other"
    activity: Activity | None = None
    device: str = HOST
    is_rising: bool = False
    """Written in the middle of a climb, in case the process is killed."""
    gpu: str | None = None
    reserved_bytes: int | None = None
    """The most that a device's allocator has held, in use or not."""
    by_call: list[tuple[Location, list[str], int]] = field(default_factory=list)
    """The lines' bytes again, by the library functions and modules under each."""
    kept_bytes: int = 0
    """What piled up over the host's steps. Samples cannot tell its lines, so it is in none."""
    calls: list[str] = field(default_factory=list)
    """Under the innermost line of its stack."""


@dataclass(frozen=True)
class PeakArray:
    name: str
    shape: list[int]
    size_bytes: int
    place: Location | None
    """Of its last assignment."""
    is_read: bool
    """By the line that was running."""
    redundancy: tuple[Literal["data", "zeros", "windows"], float] | None


@dataclass(frozen=True)
class PeakArrays(Record, tag="PeakArrays", keeps="latest"):
    """The large variables of the innermost function, just after the host's memory was so high."""

    size_bytes: int
    place: Location
    arrays: list[PeakArray]


@dataclass(frozen=True)
class Levels(Record, tag="Levels", keeps="latest", by=("loop", "device")):
    """The highest live memory before a loop, and in one of its ordinary steps."""

    loop: int
    before_bytes: int
    step_bytes: int
    before_place: Location | None = None
    device: str = HOST


@dataclass(frozen=True)
class Allocated(Record, tag="Allocated", keeps="latest", by=("loop",)):
    """What lines allocated on the host in a few steps, and was still alive some steps later."""

    loop: int
    bytes_per_step: list[tuple[Location, int]]


@dataclass(frozen=True)
class Comprehension(Record, tag="Comprehension", keeps="latest", by=("loop",)):
    """An evaluation's loop is one, so no variable has its results before it ends."""

    loop: int


@dataclass(frozen=True)
class OutOfMemory(Record, tag="OutOfMemory", keeps="series"):
    requested_bytes: int | None
    peak: Peak
    """At the moment of the failure."""
    unused_bytes: int | None = None
    """What the allocator held just then, in pieces that no tensor used."""


@dataclass(frozen=True)
class PassMemory(Record, tag="PassMemory", keeps="series"):
    """Live memory over one step's forward and backward."""

    place: Location | None
    """Of its first module call."""
    activation_bytes: int
    dropped_gradient_bytes: int
    """Alive throughout the forward, and cleared before the backward."""
    gradient_bytes: int
    retained_at: Location | None = None
    """The backward's line, if it left the graph as it was."""


@dataclass(frozen=True)
class PinnedBlocks(Record, tag="PinnedBlocks", keeps="latest", by=("holder",)):
    """Pinned tensors, and the blocks that torch has rounded them up to."""

    place: Location | None
    holder: str
    size_bytes: int
    block_bytes: int
