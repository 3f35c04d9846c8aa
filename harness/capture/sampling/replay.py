"""Finds the highest moment in an allocator's history, and the stacks behind its blocks."""

from collections import Counter
from collections.abc import Container
from typing import Any, NamedTuple, cast

from pitfalls.capture.compat.device.history import Snapshot
from pitfalls.capture.compat.stacks import CopiedFrame
from pitfalls.capture.sampling.stack_samples import StackSample, stack_sample_of
from pitfalls.capture.user_code import Line, is_user_file

_SIGNS = {"alloc": 1, "free_requested": -1}


class _Code(NamedTuple):
    """As much of a code object as the history has."""

    co_filename: str
    co_name: str
    co_qualname: str = ""
    co_firstlineno: int = -1
    co_flags: int = 0


class Moment(NamedTuple):
    above_now_bytes: int
    sample: StackSample | None
    """None if the history has no allocation."""
    by_line: dict[Line | None, int]


def live_blocks(snapshot: Snapshot, index: int) -> dict[int, tuple[int, list[Any]]]:
    """The size and the stack, by address."""
    return {
        block["address"]: (block["requested_size"], block.get("frames", []))
        for segment in snapshot["segments"]
        if segment["device"] == index
        for block in segment["blocks"]
        if block["state"] == "active_allocated"
    }


def _highest(trace: list[Any]) -> tuple[int, int]:
    """The first entry after which the most was allocated, and by how much that is above the end."""
    level_bytes, best = 0, (len(trace), 0)
    for place in reversed(range(len(trace))):
        sign = _SIGNS[trace[place]["action"]]
        if sign > 0 and level_bytes >= best[1]:
            best = place, level_bytes
        level_bytes -= sign * trace[place]["size"]
    return best


def _sample_of(frames: list[Any], backward: tuple[Line, ...]) -> StackSample | None:
    if not frames:  # autograd's own threads have no Python stack
        return StackSample(backward, "backward", None)
    stack = [(_Code(x["filename"], x["name"]), x["line"], 0) for x in frames]
    return stack_sample_of(cast(list[CopiedFrame], stack), ())


def replayed(
    snapshot: Snapshot,
    index: int,
    backward: tuple[Line, ...],
    older: Container[int],
    *,
    at_failure: bool = False,
) -> Moment:
    """`older` are the addresses of the blocks that were there when the history began."""
    every = snapshot["device_traces"][index] if index < len(snapshot["device_traces"]) else []
    failure = max((n for n, x in enumerate(every) if x["action"] == "oom"), default=len(every))
    trace = [x for x in every if x["action"] in _SIGNS]
    if at_failure:
        place = sum(x["action"] in _SIGNS for x in every[:failure]) - 1
        above_bytes = -sum(_SIGNS[x["action"]] * x["size"] for x in trace[place + 1 :])
    else:
        place, above_bytes = _highest(trace)
    blocks = live_blocks(snapshot, index)
    for entry in reversed(trace[place + 1 :]):
        if entry["action"] == "alloc":
            blocks.pop(entry["addr"], None)
        else:  # it has the stack of the allocation
            blocks[entry["addr"]] = entry["size"], entry.get("frames", [])
    renewed = {x["addr"] for x in trace[: place + 1] if x["action"] == "alloc"}
    by_line: Counter[Line | None] = Counter()
    for address, (size_bytes, frames) in blocks.items():
        if address in renewed or address not in older:
            lines = ((x["filename"], x["line"]) for x in frames if is_user_file(x["filename"]))
            by_line[next(lines if frames else iter(backward), None)] += size_bytes
    is_entry = 0 <= place < len(trace)
    sample = _sample_of(trace[place].get("frames", []), backward) if is_entry else None
    return Moment(above_bytes, sample, by_line)
