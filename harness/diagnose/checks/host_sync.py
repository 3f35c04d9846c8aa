"""The host waits for an accelerator in the steps: for a value, a shape, a copy or `empty_cache()`.

A finding if it leaves the device idle, so that {COSTLY_SHARE:share} of the time could be saved. A
note if the device is always busy or a GradScaler waits anyway, and on a CPU.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from pitfalls.diagnose.model import Finding, Kind, Message, Saving
from pitfalls.diagnose.profile import Profile
from pitfalls.diagnose.profile.device_time import Overlap
from pitfalls.store.records.location import Location
from pitfalls.store.records.operators import Operation, Sample
from pitfalls.units import format_quantity

COSTLY_SHARE = 0.1

KIND = Kind(
    "host_sync",
    "any_cost",
    order=140,
    needs=("operators", "device_waits", "device_time", "time_samples"),
)
READ = Message(
    cause="Each sampled step reads a tensor's value, which waits for an accelerator.",
    cost="{count:,} per step; {wait}",
    fix="Accumulate on the device, and read the total now and then.",
    case="item_sync",
)
MASKED = Message(
    cause="The result's shape depends on the data, so the host waits for an accelerator.",
    cost=READ.cost,
    fix="Keep the shape fixed, with torch.where.",
    case="mask_sync",
)
COPY = Message(
    cause="This copy between the host and an accelerator waits for all the work that is queued.",
    cost=READ.cost,
    fix="Keep the tensor on the device, or copy it with non_blocking=True and pinned memory.",
    case="host_tensor_in_forward",
)
PAGEABLE_IN_MODEL = replace(
    COPY,
    cause="This line copies a tensor from the host in each step, and waits for the work that is "
    "queued.",
    fix="Make it on the device, or once, as a buffer of the module.",
)
PAGEABLE = replace(
    COPY,
    cause="This line copies from memory that is not pinned, so the host has to wait for it.",
    fix="Give the DataLoader pin_memory=True, and copy with non_blocking=True. A batch of your own "
    "class also needs a pin_memory method.",
    case="pageable_batches",
)
EMPTY_CACHE = Message(
    cause="empty_cache() waits for the device, and hands back blocks that the next step asks for "
    "again.",
    cost=READ.cost,
    fix="Remove it. It frees no tensor, and torch empties the cache by itself before it runs out.",
    case="empty_cache_every_step",
)
SYNCHRONIZE = replace(
    READ,
    cause="synchronize() makes the host wait for all the work that is queued.",
    fix="Remove it. To time the device, use torch.Event.",
)
_BY_KIND = {
    "read": READ,
    "masked": MASKED,
    "copy": COPY,
    "pageable": PAGEABLE,
    "empty_cache": EMPTY_CACHE,
    "synchronize": SYNCHRONIZE,
}


def _on_cpu(samples: list[Sample]) -> Iterator[Finding]:
    by_line: dict[tuple[Location, str], list[Operation]] = {}
    for operation in (x for sample in samples for x in sample.operations if x.kind != "join"):
        by_line.setdefault((operation.place, operation.kind), []).append(operation)
    for (location, kind), seen in by_line.items():
        if len(seen) >= len(samples):
            values, count = {"wait": "on a CPU nothing waits"}, min(x.calls for x in seen)
            yield Finding(
                _BY_KIND[kind], location, values, count=count, is_note=True, is_free_here=True
            )


def _message_for(profile: Profile, location: Location, kind: str) -> Message:
    spent = profile.host_time.at(location)
    is_in_model = not profile.loaders or any(x.phase == "forward" and x.stack[1:] for x in spent)
    return PAGEABLE_IN_MODEL if kind == "pageable" and is_in_model else _BY_KIND[kind]


def _on_accelerator(profile: Profile, loop: int, overlap: Overlap, logs: int) -> Iterator[Finding]:
    time, steps = profile.host_time, profile.host_time.steps_in(loop)
    has_scaler = any(x.kind == "scaler" for own in overlap.waits.values() for x in own)
    all_waiting_s = sum(overlap.waiting_s.values())
    for location, every in overlap.waits.items():
        kinds = Counter(x.kind for x in sorted(every, key=lambda x: -x.time_s))
        del kinds["scaler"]
        if not kinds:
            continue
        kind, waiting_s = next(iter(kinds)), overlap.waiting_s.get(location, 0.0)
        seen = [x for x in every if x.kind == kind]
        if len(seen) < logs and kind != "copy":  # which an idle device hides
            continue
        # Without the waits, the host would do its work while the device does its own.
        saves_s = waiting_s * min(1.0, overlap.idle_s / (all_waiting_s or 1))
        wait = f"{format_quantity(waiting_s, 's')} of waiting"
        if has_scaler and kind != "empty_cache":
            saves_s, wait = 0.0, f"{wait}, and the GradScaler waits in each step anyway"
        elif overlap.busy_s is not None:
            wait += f", and the device is idle for {format_quantity(overlap.idle_s, 's')} a step"
        share, is_note = (
            time.share(saves_s * steps),
            not time.is_surely_over(saves_s * steps, COSTLY_SHARE),
        )
        yield Finding(
            _message_for(profile, location, kind),
            location,
            {"wait": wait},
            time_per_step_s=waiting_s or None,
            count=max(x.calls for x in seen),
            share=share,
            saving=Saving() if is_note else Saving("assumed", share, saves_s * steps / time.steps),
            is_note=is_note,
        )


def check(profile: Profile) -> Iterator[Finding]:
    for loop in (x.number for x in profile.timeline.longest_first()):
        samples = [x for x in profile.operators.samples if x.loop == loop and x.has_reads]
        if loop in profile.overlaps:
            yield from _on_accelerator(profile, loop, profile.overlaps[loop], len(samples))
        else:
            yield from _on_cpu(samples)
