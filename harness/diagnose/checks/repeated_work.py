"""A line or module gives the same values again; a module is built in every step; several backward
passes go through the same nodes; a growing text is run whole for {LEAST_TEXT_STEPS} steps; the
same graph is normalised again; or {LEAST_PASSES} evaluations or more take the higher bound."""

from collections.abc import Iterator
from math import prod

import numpy as np

from pitfalls.diagnose.model import Finding, Kind, Message, Thresholds, Waste
from pitfalls.diagnose.profile import Profile
from pitfalls.diagnose.profile.operators import calls_in
from pitfalls.diagnose.profile.time import TimeView, costliest_line, seconds
from pitfalls.store.records.autograd import RepeatedBackward
from pitfalls.store.records.data import ModelInput, Passes, SameStructure
from pitfalls.store.records.location import Location
from pitfalls.store.records.operators import StepValues, StepWork
from pitfalls.store.records.time import StackTime

LEAST_TEXT_STEPS = 16
LEAST_PASSES = 3
ASSUMED_REDONE_SHARE = 0.5
"""Where the text grew too little to show what a short one costs."""
_PRODUCTS = ("linear", "addmm", "matmul", "lstm", "gru")

KIND = Kind("repeated_work", "slow_steps", order=320, needs=("time_samples", "device_time"))
SAME_CALL = Message(
    cause="This call gives a module the same inputs again, and gets the same result.",
    fix="Call it once, outside the loop, and keep the result.",
    case="table_rebuilt_in_forward",
    needs=("values",),
)
SAME_RESULT = Message(
    cause="This line computes the same values again and again.",
    cost="{others}",
    fix="Compute them once, outside the loop, and keep them.",
    case="table_rebuilt_in_forward",
    needs=("values", "lines", "variables"),
)
NEW_MODULE = Message(
    cause="A module is built, and its weights are initialised, in every step.",
    fix="Build it once, outside the loop.",
    case="table_rebuilt_in_forward",
    needs=("lines",),
)
SAME_NODES = Message(
    cause="{count} backward passes go through the same nodes, and their gradients are only added "
    "up.",
    fix="Add up the losses, and call backward once.",
    needs=("operators", "backward_operators", "autograd_graphs"),
)
EVALUATION = Message(
    cause="The script spends more time on evaluation than on training.",
    cost="{count:,} passes or more in {steps:,} training steps",
    fix="Evaluate less often, or on a part of the data.",
    needs=("loaders",),
    thresholds=Thresholds(time_share=0.5, has_notes=False),
)
SAME_GRAPH = Message(
    cause="The layers get the same graph in each call, and normalise it anew.",
    fix="Normalise it once, before the loop.",
    needs=("values",),
)
WHOLE_TEXT = Message(
    cause="Each call's input is the last one with more added, and the model works through all of "
    "it again.",
    fix="Keep the model's state, such as attention's keys and values, and give it only what is "
    "new.",
    case="no_kv_cache",
    needs=("values", "operators"),
)


def _is_fed_anew(profile: Profile, loop: int) -> bool:
    """A loop that trains on one fixed batch only stands in for one that has data."""
    return any(x.has_changed and x.loop == loop for x in profile.of(ModelInput))


def _same_calls(profile: Profile) -> Iterator[Finding]:
    for call in profile.latest_inputs:
        if call.repeats_last and call.loop is not None and _is_fed_anew(profile, call.loop):
            spent = (x for x in profile.time.spent if x.stack[-len(call.stack) :] == call.stack)
            yield Finding(SAME_CALL, call.stack[0], waste=Waste(seconds(spent), basis="measured"))


def _evaluations(profile: Profile) -> Iterator[Finding]:
    """An agent's rollouts also lie between the updates, but have no loader of their own."""
    time, passes = profile.time, [x for x in profile.of(Passes) if x.count >= LEAST_PASSES]
    fed = [x for x in passes if x.loader]
    spent = time.doing("evaluate") or [x for one in fed for x in time.in_loop(one.loop)]
    if passes and spent:
        line, count = costliest_line(spent), max(x.count for x in passes)
        values, waste = {"steps": profile.timeline.counted_steps}, Waste(seconds(spent), 0.9)
        yield Finding(EVALUATION, fed[0].loader if fed else line, values, waste, line, count=count)


def _same_results(profile: Profile, traced: StepValues) -> Iterator[Finding]:
    results = {x.place: x.results for x in traced.lines}
    # A loop in which nothing changes is a benchmark.
    if profile.timeline.loops[traced.loop].kind == "forward" and "varying" not in results.values():
        return
    is_fed = _is_fed_anew(profile, traced.loop)
    by_line: dict[Location, list[StackTime]] = {}
    for spent in profile.time.in_loop(traced.loop):
        outermost = None
        for location in spent.stack if spent.phase not in ("backward", "optimizer") else ():
            if results.get(location) == "varying":
                break
            outermost = location if results.get(location) == "same" else outermost
        if outermost and spent.activity != "worker_wait" and (is_fed or spent.activity != "layer"):
            by_line.setdefault(outermost, []).append(spent)
    if by_line:
        values = {"others": f"with {len(by_line) - 1} more such lines" * (len(by_line) > 2)}
        waste = Waste(sum(map(seconds, by_line.values())), basis="measured")
        yield Finding(SAME_RESULT, max(by_line, key=lambda x: seconds(by_line[x])), values, waste)


def _redone_share(time: TimeView, loop: int, first_length: int) -> float:
    """By a line through the step's time against the text's length."""
    stretches = [x for x in time.stretches if x.loop == loop and x.steps]
    steps = np.array([x.steps for x in stretches], np.float64)
    if len(stretches) < 3 or steps.sum() < first_length:
        return ASSUMED_REDONE_SHARE
    lengths = first_length + steps.cumsum() - steps / 2
    times_s = np.array([seconds(x.spent) for x in stretches]) / steps
    slope_s = np.polyfit(lengths, times_s, 1, w=np.sqrt(steps))[0]
    return float(np.clip(slope_s * (lengths @ steps) / (times_s @ steps), 0, 0.95))


def _whole_text(profile: Profile, work: StepWork) -> Iterator[Finding]:
    time, loop = profile.time, profile.timeline.loops[work.loop]
    locations = {line.place for line in work.lines}
    inputs = [x for x in profile.of(ModelInput) if x.extends_last and x.stack]
    inputs = [x for x in inputs if x.stack[0] in locations]
    if len(inputs) < 2 or loop.kind != "forward" or loop.steps < LEAST_TEXT_STEPS:
        return
    first, second = inputs[0].shape, inputs[1].shape
    axis = next((n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), -1)
    # A model with a cache may be given the whole text too, and then works on its end.
    operands = (x.shapes[x.name == "addmm"] for x in calls_in(work) if x.name in _PRODUCTS)
    if axis >= 0 and any(len(x) <= 3 and prod(x[:-1]) >= prod(first[: axis + 1]) for x in operands):
        redone_share = _redone_share(profile.host_time, work.loop, first[axis])
        time_s, overlap = seconds(time.in_loop(work.loop)), profile.overlaps.get(work.loop)
        if overlap and overlap.busy_s and not overlap.waits:  # the host's time then hides the trend
            on_device = seconds(profile.arithmetic.in_loop(work.loop)) / (time_s or 1)
            redone_share = max(redone_share, ASSUMED_REDONE_SHARE * on_device)
        waste = Waste(time_s, redone_share)
        yield Finding(WHOLE_TEXT, inputs[0].stack[0], waste=waste, slows_over_time=True)


def check(profile: Profile) -> Iterator[Finding]:
    time, operators = profile.time, profile.operators
    yield from _same_calls(profile)
    yield from _evaluations(profile)
    same = {line for x in profile.of(SameStructure) for line in x.stack[:1]}
    again = [x for x in time.doing("normalize_graph") if same.intersection(x.stack)]
    yield Finding(SAME_GRAPH, costliest_line(again), {}, Waste(seconds(again), basis="measured"))
    for repeated in profile.of(RepeatedBackward):
        backward_s = seconds(x for x in time.in_loop(repeated.loop) if x.phase == "backward")
        waste = Waste(repeated.backward_share * backward_s)
        yield Finding(SAME_NODES, repeated.place, waste=waste, count=repeated.passes)
    for traced in operators.traced_steps:
        yield from _same_results(profile, traced)
    for work in operators.logged_steps:
        yield from _whole_text(profile, work)
    building = [x for x in time.doing("new_module") if x.stack and operators.runs[x.stack[0]]]
    yield Finding(
        NEW_MODULE, costliest_line(building), {}, Waste(seconds(building), basis="measured")
    )
