"""A comparison's timed run. Such a recording is never kept."""

from dataclasses import dataclass, field

from pitfalls.store.records import Record

WORK_COLUMNS = ("samples", "tokens", "input_values", "calls_per_backward")
LAG = "lag_s"
"""By how much an accelerator was behind the host at a step's end, up to a constant."""


@dataclass(frozen=True)
class Start(Record, tag="Start", keeps="latest"):
    import_s: float
    """Of torch and of the watch."""
    idle_resident_bytes: int


@dataclass(frozen=True)
class Loaded(Record, tag="Loaded", keeps="series"):
    """A recent file that the set-up has read."""

    name: str
    modified_ns: int
    by_torch: bool


@dataclass(frozen=True)
class TimedStep(Record, tag="Lap", keeps="series"):
    loop: int
    number: int
    clock_s: float
    """Since torch was imported, without the time of our own readings."""
    at_s: float
    """On the system's monotonic clock, which never stands still."""
    memory: dict[str, int | None] = field(default_factory=dict)
    """By the columns of a run. Empty where it was not read."""
    values: dict[str, float] = field(default_factory=dict)
    """The loss and the work, but for what was left on an accelerator."""
    yardstick_s: float | None = None


@dataclass(frozen=True)
class Finish(Record, tag="Finish", keeps="latest"):
    at_s: float
    memory: dict[str, int | None]
    threads: int
    gpu: str | None
    device_values: dict[str, dict[int, float]]
    """By name, and by the place of their `TimedStep` among all."""
    has_idle_optimizer: bool
    """One was built, and no weight was ever updated."""
    seed: int
    device: str = "cpu"
    """The type of the accelerator."""
