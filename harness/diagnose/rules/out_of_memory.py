"""An allocation that failed, or a kill in the middle of a climb."""

from collections.abc import Iterator

from pitfalls.diagnose.findings import Finding, Memory
from pitfalls.diagnose.rules.evidence import Evidence, size
from pitfalls.store.cost_records import OutOfMemory
from pitfalls.store.recording import Step

_ADVICE = {
    "activations": "Use a smaller batch with gradient accumulation, checkpoint the largest blocks, "
    "or run evaluation under torch.no_grad().",
    "inputs": "Use a smaller batch.",
    "other": "Keep less in memory at once, starting with the largest lines below.",
}
_MODEL_ADVICE = (
    "Freeze what need not train, or use an optimizer that is fused or keeps less state, "
    "or a smaller type."
)
_REQUEST_ADVICE = (
    "Check the shapes in this line for a broadcast that was not meant. "
    "Otherwise compute it in chunks, or in a form that needs no such tensor."
)


def failure_in(evidence: Evidence) -> Memory | None:
    """A script may catch the error and go on, as a search for a batch size does."""
    for record in reversed(evidence.recording.records if evidence.was_cut_short else ()):
        if isinstance(record, OutOfMemory):
            return Memory(record.peak, True, record.requested_bytes)
        if isinstance(record, Step) and record.live_bytes is not None:
            break
    peak = evidence.costs.peak
    return Memory(peak, True) if evidence.was_killed and peak and peak.is_rising else None


def findings(evidence: Evidence) -> Iterator[Finding]:
    if (failure := failure_in(evidence)) is None:
        return
    peak, requested_bytes = failure.peak, failure.requested_bytes or 0
    kind = max(peak.by_kind, key=peak.by_kind.__getitem__)
    is_one_request = requested_bytes > peak.size_bytes
    in_use = f"{size(peak.size_bytes)} in use, most of it {kind.replace('_', ' ')}"
    has_leak = any(x.total_bytes > peak.size_bytes / 2 and not x.is_note for x in evidence.found)
    yield Finding(
        "out_of_memory",
        None if has_leak else "pairwise_broadcast" if is_one_request else "attention_low_ram",
        "The process was killed while its memory climbed here, as when a system has none left."
        if peak.is_rising
        else "One allocation in this line is larger than everything else together, and it failed."
        if is_one_request
        else "Memory ran out in this line.",
        f"it asked for {size(requested_bytes)}, with {in_use}" if requested_bytes else in_use,
        "Mend the growth that this report names."
        if has_leak
        else _REQUEST_ADVICE
        if is_one_request
        else _ADVICE.get(kind, _MODEL_ADVICE),
        peak.stack[0] if peak.stack else None,
        peak.by_line[0][0] if peak.by_line and not is_one_request else None,
        share=0.5 if has_leak else 2.0,
    )
