"""Ranks all-reduce in each accumulation pass, send {COSTLY_BUFFER_BYTES:bytes} of constant buffers,
or exchange {LEAST_SMALL_CALLS} or more small values one by one."""

from collections.abc import Iterator

from pitfalls.diagnose.model import MIB, Finding, Kind, Message, Thresholds, Waste
from pitfalls.diagnose.profile import Profile
from pitfalls.diagnose.profile.time import costliest_line, seconds
from pitfalls.store.records.data import Replicated
from pitfalls.store.records.location import Location
from pitfalls.store.records.operators import StepWork

LEAST_SMALL_CALLS = 3
COSTLY_BUFFER_BYTES = MIB
SMALL_ELEMENTS = 1024
_THRESHOLDS = Thresholds(time_share=0.12)

KIND = Kind("needless_collective", "slow_steps", order=200, needs=("time_samples", "device_time"))
EACH_PASS = Message(
    cause="Each of a step's {count} backward passes all-reduces the gradients, though only their "
    "sum is used.",
    fix="Run all but the last forward and backward under model.no_sync().",
    case="ddp_accumulation_sync",
    thresholds=_THRESHOLDS,
)
CONSTANT_BUFFERS = Message(
    cause="Before each forward, DistributedDataParallel sends buffers that never change.",
    cost="{size:bytes} each time",
    fix="Switch off its broadcast of buffers, or keep the constant as a plain attribute.",
    case="ddp_buffer_broadcast",
    needs=("values",),
    thresholds=_THRESHOLDS,
)
ONE_BY_ONE = Message(
    cause="Small values are exchanged one by one in every step, and each makes all ranks meet.",
    cost="{count} calls in a step",
    fix="Add them up on each rank, and reduce them as one tensor when they are read.",
    case="ddp_metric_sync",
    needs=("operators",),
    thresholds=_THRESHOLDS,
)


def _reducing_s(profile: Profile, backward: Location | None) -> float:
    time, logs = profile.time, profile.operators.logged_steps
    if not profile.overlaps:
        return sum(x.idle_s for x in time.in_phase("backward"))
    # This thread rests throughout an accelerator's backward, so take what its nodes leave over.
    nodes = ((work, x) for work in logs for line in work.lines for x in line.backward)
    nodes_s = sum(x.time_s * time.steps_in(work.loop) for work, x in nodes)
    return max(0.0, seconds(time.at(backward)) - nodes_s) if backward and nodes_s else 0.0


def _replicated(profile: Profile, sent: Replicated) -> Iterator[Finding]:
    time = profile.time
    if (passes := sent.reducing_passes) > 1:
        waste = Waste(_reducing_s(profile, sent.backward_place), 1 - 1 / passes)
        yield Finding(EACH_PASS, sent.backward_place, waste=waste, count=passes)
    if sent.constant_buffer_bytes >= COSTLY_BUFFER_BYTES:
        waste = Waste(seconds(time.doing("buffers")), basis="measured")
        yield Finding(CONSTANT_BUFFERS, sent.place, {"size": sent.constant_buffer_bytes}, waste)


def _small_calls(profile: Profile, work: StepWork) -> Iterator[Finding]:
    spent = [x for x in profile.time.in_loop(work.loop) if x.activity == "collective" and x.stack]
    locations = {x.stack[0] for x in spent}
    lines = (line for line in work.lines if line.place in locations)
    calls = sum(x.count for line in lines for x in line.operators if x.name.startswith("c10d::"))
    traced = (
        x for one in profile.operators.traced_steps for x in one.lines if x.place in locations
    )
    are_small = all(x.length <= SMALL_ELEMENTS for line in traced for x in line.operands)
    if calls >= LEAST_SMALL_CALLS and are_small:
        waste = Waste(seconds(spent), 1 - 1 / calls)
        yield Finding(ONE_BY_ONE, costliest_line(spent), waste=waste, count=calls)


def check(profile: Profile) -> Iterator[Finding]:
    if sent := profile.last(Replicated):
        yield from _replicated(profile, sent)
    for work in profile.operators.logged_steps:
        yield from _small_calls(profile, work)
