"""The host waits for an accelerator in the steps: for a value, a shape, a copy or `empty_cache()`.

A finding if it leaves the device idle, so that {COSTLY_SHARE:share} of the time could be saved. A
note if the device is always busy, if a GradScaler waits anyway, if the loop acts on what it draws,
and on a CPU.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pitfalls.diagnose.model import Finding, Kind, Message, Saving, fill
from pitfalls.diagnose.profile import Profile
from pitfalls.diagnose.profile.device_time import Overlap
from pitfalls.diagnose.profile.operators import calls_in
from pitfalls.store.records.location import Location
from pitfalls.store.records.operators import Operation, Sample

COSTLY_SHARE = 0.05
_OTHERS = ". The saving needs the waits in the notes to go too"
_DRAWS = ("multinomial", "normal")  # not bernoulli, which is how dropout draws

KIND = Kind(
    "host_sync",
    "any_cost",
    order=140,
    needs=("operators", "device_waits", "device_time", "time_samples"),
    after=("per_element_work",),
    stands_apart=True,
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
CONSTANT = replace(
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
    "constant": CONSTANT,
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


def _excuse(profile: Profile, loop: int, overlap: Overlap, wait: Operation) -> str | None:
    """Why the host would have to wait all the same."""
    every = (x for own in overlap.waits.values() for x in own)
    if wait.kind != "empty_cache" and any(x.kind == "scaler" for x in every):
        return "and the GradScaler waits in each step anyway"
    logged = (
        x for work in profile.operators.logged_steps if work.loop == loop for x in calls_in(work)
    )
    draws = sum(x.count for x in logged if x.name in _DRAWS)
    return (
        "perhaps to act on what was drawn" if wait.kind == "read" and draws >= wait.calls else None
    )


def _main_wait(every: list[Operation], logs: int) -> Operation | None:
    """Of one line. It must be in each logged step, but for a copy, which an idle device hides."""
    steps = Counter(x.kind for x in every)
    usual = (x for x in every if x.kind != "scaler" and (x.kind == "copy" or steps[x.kind] >= logs))
    return max(usual, key=lambda x: x.time_s, default=None)


def _on_accelerator(profile: Profile, loop: int, logs: int) -> Iterator[Finding]:
    overlap, time = profile.overlaps[loop], profile.host_time
    waits = [x for every in overlap.waits.values() if (x := _main_wait(every, logs))]
    waiting_s = {x.place: overlap.waiting_s.get(x.place) or x.time_s for x in waits}
    excuses = {x.place: _excuse(profile, loop, overlap, x) for x in waits}
    # The host then does its work while the device does its own. All the waits have to go for that.
    avoidable_s = {line: x for line, x in waiting_s.items() if not excuses[line]}
    saves_s = min(sum(avoidable_s.values()), overlap.idle_s) * time.steps_in(loop)
    longest = max(avoidable_s, key=avoidable_s.__getitem__, default=None)
    idle = fill("and the device is idle for {time:s} a step", {"time": overlap.idle_s})
    for wait in waits:
        is_costly = wait.place == longest and time.is_surely_over(saves_s, COSTLY_SHARE)
        share, others = time.share(saves_s) * (wait.place == longest), len(avoidable_s) - 1
        parts = (
            fill("{time:s} of waiting", {"time": waiting_s[wait.place]}),
            excuses[wait.place] or (overlap.busy_s is not None and idle),
        )
        text = ", ".join(x for x in parts if x)
        yield Finding(
            COPY if wait.kind == "pageable" and not profile.loaders else _BY_KIND[wait.kind],
            wait.place,
            {"wait": text + _OTHERS * bool(is_costly and others)},
            time_per_step_s=waiting_s[wait.place],
            count=wait.calls,
            share=share,
            saving=Saving("assumed", share, saves_s / time.steps) if is_costly else Saving(),
            is_note=not is_costly,
        )


def check(profile: Profile, found: Sequence[Finding]) -> Iterator[Finding]:
    explained = {x.location for x in found if not x.is_note}
    for loop in (x.number for x in profile.timeline.longest_first()):
        samples = [x for x in profile.operators.samples if x.loop == loop and x.has_reads]
        if loop in profile.overlaps:
            waits = _on_accelerator(profile, loop, len(samples))
            yield from (x for x in waits if x.location not in explained)
        else:
            yield from _on_cpu(samples)
