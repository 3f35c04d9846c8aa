"""Splits a moment's memory by kind, going by what was counted."""

from pitfalls.capture.sampling.ledger import CountedBytes, MemoryState
from pitfalls.store.records.memory import MemoryKind


def by_kind(moment: MemoryState, most: CountedBytes, ends_higher: bool) -> dict[MemoryKind, int]:
    """What was not counted, and came during a forward or backward, is activations.

    `ends_higher`: a backward leaves more in use than it found, so its peak is near its end.
    """
    known, (sample, part, is_in_pass) = moment.known, moment.when
    phase = sample.phase
    is_late = phase == "optimizer" or (phase == "backward" and ends_higher)
    is_after = phase == "other" and not is_in_pass and part == "steps"
    wanted: dict[MemoryKind, int] = {
        "parameters": known.parameter_bytes,
        "gradients": most.gradient_bytes if is_late or is_after else known.gradient_bytes,
        "optimizer_state": most.state_bytes if phase == "optimizer" else known.state_bytes,
        "inputs": known.input_bytes,
        "other": known.other_bytes,
        "activations": 0,
    }
    left_bytes = moment.size_bytes
    for kind, size_bytes in wanted.items():
        wanted[kind] = min(size_bytes, left_bytes)
        left_bytes -= wanted[kind]
    in_pass = phase in ("forward", "backward") or (phase == "other" and is_in_pass)
    rest: MemoryKind = "activations" if in_pass else "inputs" if phase == "loading" else "other"
    wanted["other" if part == "set_up" else rest] += left_bytes
    return wanted
