"""Loaders, what models are given, and what ranks exchange."""

from dataclasses import dataclass

from pitfalls.store.records import Record
from pitfalls.store.records.location import Location


@dataclass(frozen=True)
class ModelInput(Record, tag="ModelInput", keeps="series"):
    """What one of the first calls from a line gave a module."""

    stack: list[Location]
    shape: list[int]
    padding_share: float | None = None
    """Of its positions, those at the end that hold one and the same value in every sample."""
    extends_last: bool = False
    """It is the input of the call before, with more added."""
    loop: int | None = None
    has_changed: bool | None = None
    """Any of the inputs, since the call before. None if they could not be compared."""
    repeats_last: bool = False
    """Both its inputs and its result are those of the call before."""
    is_next_row: bool = False
    """Its only input is one row, which already lay behind the last one when that was given."""


@dataclass(frozen=True)
class Loader(Record, tag="Loader", keeps="series", by=("place",)):
    """Totals for the DataLoaders that one line iterates over."""

    place: Location | None
    starts: int
    workers: int
    batch_size: int | None
    spare_cores: int
    made_at: Location | None = None
    on_accelerator: bool = False
    whole_data: int | None = None
    """A digest of the data set, if this is one of several ranks and its sampler gives all of it."""


@dataclass(frozen=True)
class Passes(Record, tag="Passes", keeps="latest", by=("loop",)):
    """How often a loop of module calls has run between the training's steps."""

    loop: int
    count: int
    loader: Location | None
    """The line that starts a DataLoader for each pass, if one does."""


@dataclass(frozen=True)
class SameStructure(Record, tag="SameStructure", keeps="series"):
    """Each of the first calls from a stack got the same indices, sparse tensors and objects."""

    stack: list[Location]


@dataclass(frozen=True)
class FirstBatch(Record, tag="FirstBatch", keeps="series"):
    """A digest of what a loader's worker made first. Workers of one loader share `seed`."""

    seed: int
    digest: int
    worker: int


@dataclass(frozen=True)
class CopiedPages(Record, tag="CopiedPages", keeps="latest"):
    """How far a forked worker's private memory has grown beyond what it allocated."""

    size_bytes: int
    place: Location | None
    holder: str
    items: int


@dataclass(frozen=True)
class Replicated(Record, tag="Replicated", keeps="latest"):
    """What DistributedDataParallel sent in one step."""

    place: Location | None
    reducing_passes: int
    backward_place: Location | None
    constant_buffer_bytes: int
