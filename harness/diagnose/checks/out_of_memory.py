"""The script ended on a failed allocation, or was killed within 5 s of a new peak over 256 MiB.

It tells a leak, one large request, a large step and fragmentation apart. For a kill, the cause is
inferred.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pitfalls.diagnose.model import SPECIFIC_KINDS, Finding, Kind, Message
from pitfalls.diagnose.profile import Profile, largest_line
from pitfalls.units import format_quantity

LEAST_UNUSED_SHARE = 0.2
"""Of what is in use. Some pieces are always left over."""

KIND = Kind(
    "out_of_memory",
    "any_cost",
    order=410,
    after=(SPECIFIC_KINDS, "unexplained_growth"),
    needs_steps=False,
    ends_runs=True,
    is_about_peak=True,
    memory="each",
)
MODEL = Message(
    cause="{what}",
    cost="{asked}{size:bytes} in use, most of it {most}",
    fix="Freeze what need not train, or use an optimizer that is fused or keeps less state, or a "
    "smaller type.",
    case="attention_low_ram",
)
ACTIVATIONS = replace(
    MODEL,
    fix="Use a smaller batch with gradient accumulation, checkpoint the largest blocks, or run "
    "evaluation under torch.no_grad().",
)
INPUTS = replace(MODEL, fix="Use a smaller batch.")
OTHER = replace(MODEL, fix="Keep less in memory at once, starting with the largest lines below.")
LEAK = replace(MODEL, fix="Mend the growth that this report names.", case=None)
FRAGMENTED = replace(
    MODEL,
    cost="{asked}{size:bytes} in use, and {unused:bytes} more reserved in pieces too small for it",
    fix="Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or run the largest batch first.",
    case="allocator_fragmentation",
)
ONE_REQUEST = replace(
    MODEL,
    fix="Check the shapes in this line for a broadcast that was not meant. "
    "Otherwise compute it in chunks, or in a form that needs no such tensor.",
    case="pairwise_broadcast",
)
_BY_KIND = {"activations": ACTIVATIONS, "inputs": INPUTS, "other": OTHER}
_KILLED = "The process was killed while its memory climbed here, as when a system has none left."
_TOO_LARGE = "One allocation in this line is larger than everything else together, and it failed."
_LEAKED = "Memory ran out in this line, after a leak had filled most of it."
_IN_PIECES = "Memory ran out in this line through fragmentation: enough was free, but in pieces."
_LARGE_STEP = "Memory ran out in this line. No leak was seen, so the work itself needs too much."


def check(profile: Profile, found: Sequence[Finding]) -> Iterator[Finding]:
    if profile.failure is None:
        return
    peak, requested_bytes = profile.failure.peak, profile.failure.requested_bytes or 0
    kind = max(peak.by_kind, key=peak.by_kind.__getitem__)
    is_one_request = requested_bytes > peak.size_bytes
    has_leak = any(x.total_bytes > peak.size_bytes / 2 and not x.is_note for x in found)
    unused_bytes = profile.failure.unused_bytes or 0
    message, what = _BY_KIND.get(kind, MODEL), _LARGE_STEP
    if has_leak:
        message, what = LEAK, _LEAKED
    elif unused_bytes >= max(requested_bytes, LEAST_UNUSED_SHARE * peak.size_bytes, 1):
        message, what, is_one_request = FRAGMENTED, _IN_PIECES, False
    elif is_one_request:
        message, what = ONE_REQUEST, _TOO_LARGE
    values = {"what": _KILLED if peak.is_rising else what, "unused": unused_bytes}
    asked = f"it asked for {format_quantity(requested_bytes, 'bytes')}, with " * bool(
        requested_bytes
    )
    yield Finding(
        message,
        peak.stack[0] if peak.stack else None,
        {**values, "asked": asked, "size": peak.size_bytes, "most": kind.replace("_", " ")},
        made_at=None if is_one_request else largest_line(peak),
        share=0.5 if has_leak else 2.0,
    )
