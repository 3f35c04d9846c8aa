"""The evidence that a process could not gather."""

from dataclasses import dataclass
from typing import Literal

from pitfalls.store.records import Record

Source = Literal[
    "steps",
    "time_samples",
    "device_time",
    "device_waits",
    "operators",
    "backward_operators",
    "joins",
    "lines",
    "variables",
    "values",
    "autograd_graphs",
    "saved_tensors",
    "live_memory",
    "device_memory",
    "peak_memory",
    "pass_memory",
    "loaders",
    "copied_pages",
    "file_reads",
    "compiler",
    "figures",
]


@dataclass(frozen=True)
class Coverage(Record, tag="Coverage", keeps="latest"):
    gaps: dict[Source, str]
    """With the reason for each. Any other source was collected, or was not needed."""
