"""What the script's variables hold, and the lines that add to it."""

from dataclasses import dataclass, field
from typing import Literal

from pitfalls.store.records import Record
from pitfalls.store.records.location import Location
from pitfalls.store.records.memory import HOST

HOOK = "<hook>"
"""In a variable's place, for what only autograd's hooks hold."""
Bound = Literal["capped", "replayed", "dataset"]


@dataclass(frozen=True)
class Holding:
    """All that one path from a variable holds. Counts are estimates where items were sampled."""

    scope: str
    path: str
    item: str
    count: float
    size_bytes: float
    visible_bytes: float = 0
    graphs: float = 0
    descriptors: float = 0
    kept: bool = False
    """Some item of the snapshot before is still there."""
    container: str | None = None
    """The outermost container on the path that has grown since the snapshot before."""
    entries: float = 0
    bound: Bound | None = None
    extends_graph: bool = False
    """Its graph contains the graph that it had in the snapshot before."""
    graph_bytes_per_step: float | None = None
    device_bytes: dict[str, int] = field(default_factory=dict)
    """The part of its size that is on each device."""
    graph_device_bytes_per_step: dict[str, float] = field(default_factory=dict)
    name: str | None = None
    """What the user would call it, if that is not its path."""
    library: str | None = None
    """Of the innermost object on the path, if its class is a library's."""

    @property
    def holder(self) -> str:
        return self.name or self.path


@dataclass(frozen=True)
class HeapSnapshot(Record, tag="Census", keeps="series"):
    """Taken at the end of the step recorded last. It lists only what changed."""

    steps_by_loop: dict[int, int]
    resident_bytes: int | None = None
    changed: list[Holding] = field(default_factory=list)
    gone: list[tuple[str, str]] = field(default_factory=list)
    nodes: int | None = None
    """Autograd nodes made so far."""
    heap_bytes: int | None = None
    """Read only while something grows, and the steps have only the resident size."""


@dataclass(frozen=True)
class Stored(Record, tag="Stored", keeps="latest", by=("scope", "path")):
    """The line that adds to a holding, and the one that made what it adds."""

    scope: str
    path: str
    place: Location
    made_at: Location | None = None
    in_module: bool = False
    is_only_reduced: bool = False
    """By the source, all that reads the items ends in a sum, an argmax or the like."""


@dataclass(frozen=True)
class Use(Record, tag="Use", keeps="latest", by=("scope", "path")):
    scope: str
    path: str
    when: Literal["in_loop", "afterwards", "ahead", "never"]
    """`ahead`: a line further down in a running function reads it, and was not waited for."""


@dataclass(frozen=True)
class Cycle(Record, tag="Cycle", keeps="series"):
    """Objects of one type that came to refer to themselves at one line."""

    place: Location
    item: str
    variable: str
    count: int
    bytes_per_step: int


@dataclass(frozen=True)
class Hooks(Record, tag="Hooks", keeps="latest", by=("place",)):
    """The hooks by now in the tables that one line keeps adding to."""

    place: Location | None
    count: int
    rising_steps: int
    holder: str | None = None


@dataclass(frozen=True)
class WideData(Record, tag="WideData", keeps="latest", by=("what", "holder")):
    """Values that take more bytes than they need: by their type, or as zeros or overlaps."""

    what: Literal["weights", "data", "zeros", "windows"]
    place: Location | None
    holder: str | None
    size_bytes: int
    needed_bytes: int
    device: str = HOST


@dataclass(frozen=True)
class DeadVariable(Record, tag="DeadVariable", keeps="latest", by=("place",)):
    """It alone holds that much, and no code that can still run reads it."""

    loop: int
    place: Location | None
    name: str
    size_bytes: int
    device: str = HOST


@dataclass(frozen=True)
class OpenFigures(Record, tag="OpenFigures", keeps="series"):
    count: int
