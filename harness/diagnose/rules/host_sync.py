"""Reads of a tensor's value in every step, each of which waits for an accelerator."""

from collections.abc import Iterator

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.evidence import Evidence
from pitfalls.store.place import Place
from pitfalls.store.recording import Operation, Sample
from pitfalls.units import format_quantity

COSTLY_SHARE = 0.05


def findings(evidence: Evidence) -> Iterator[Finding]:
    for loop in evidence.timeline.longest_first():
        samples = [
            x for x in evidence.recording.of(Sample) if x.loop == loop.number and x.has_reads
        ]
        by_line: dict[tuple[Place, str], list[Operation]] = {}
        for operation in (x for sample in samples for x in sample.operations if x.kind != "join"):
            by_line.setdefault((operation.place, operation.kind), []).append(operation)
        for (place, kind), seen in by_line.items():
            if len(seen) < len(samples):
                continue
            reads, waited_s = min(x.calls for x in seen), min(x.time_s for x in seen)
            on_cpu, share = not samples[-1].on_accelerator, loop.share_of_step(waited_s)
            wait = (
                "on a CPU nothing waits"
                if on_cpu
                else f"{format_quantity(waited_s, 's')} of waiting"
            )
            yield Finding(
                "host_sync",
                "mask_sync" if kind == "masked" else "item_sync",
                "The result's shape depends on the data, so the host waits for an accelerator."
                if kind == "masked"
                else "Each sampled step reads a tensor's value, which waits for an accelerator.",
                f"{reads:,} per step; {wait}",
                "Keep the shape fixed, with torch.where."
                if kind == "masked"
                else "Accumulate on the device, and read the total now and then.",
                place,
                time_per_step_s=None if on_cpu else waited_s,
                count=reads,
                is_note=on_cpu or len(samples) < 2 or share < COSTLY_SHARE,
                is_free_here=on_cpu,
                share=0.0 if on_cpu else min(1.0, share),
            )
