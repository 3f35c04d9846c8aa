"""The evidence that this torch, this Python and this system cannot give to any script."""

from collections.abc import Iterator

import torch.autograd.profiler_legacy  # noqa: F401

from pitfalls.capture.compat.frames import CAN_READ_VARIABLES
from pitfalls.capture.compat.operator_profiler import profiler_config
from pitfalls.capture.compat.torch_names import NEEDED_NAMES, torch_name
from pitfalls.store.records.coverage import Source

ONLY_RESIDENT = "the heap could not be read, or only slowly, and the resident size stood in"


def known_gaps(live_source: str) -> Iterator[tuple[Source, str]]:
    for source, paths in NEEDED_NAMES.items():
        for path in (x for x in paths if torch_name(x) is None):
            yield source, f"this torch has no torch.{path}"
    if profiler_config() is None:
        yield "operators", "this torch's legacy profiler takes other settings"
    if not CAN_READ_VARIABLES:
        yield "variables", "the variables of functions cannot be read in this build of Python"
    if live_source == "rss":
        yield "live_memory", ONLY_RESIDENT
        yield "pass_memory", ONLY_RESIDENT
