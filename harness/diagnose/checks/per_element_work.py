"""A tensor is taken apart for {LEAST_CALLS} small operators a step, or Python goes through an
array."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

from pitfalls.diagnose.model import Finding, Kind, Message, Thresholds, Waste
from pitfalls.diagnose.profile import Profile
from pitfalls.diagnose.profile.time import costliest_line, seconds
from pitfalls.store.records.autograd import GraphShape
from pitfalls.store.records.location import Location
from pitfalls.store.records.operators import Calls, LineWork, StepValues, StepWork

LEAST_PICKS = 64
LEAST_CALLS = 200
CHEAP_CALL_S = 15e-6
"""In the log, which slows a call down. Under this, the call time more than its arithmetic."""
LEAST_ARRAY_RUNS = 500
CHEAP_RUN_S = 10e-6
_CALL_WITH_PYTHON_S = 50e-6
_LAUNCH_RATIO = 4
"""On an accelerator each call also queues a kernel, and the log its events. An estimate."""
_SEQUENTIAL_WIDTH = 16
_BATCHED = ("linear", "addmm", "mm", "bmm", "matmul", "conv", "lstm_cell", "gru_cell", "rnn_")

KIND = Kind("per_element_work", "slow_steps", order=340, needs=("time_samples",))
ITERATED = Message(
    cause="Python iterates over a tensor, which makes a tensor of each element.",
    fix="Use one operation on the whole tensor. Where Python must see each value, call .tolist() "
    "once.",
    case="per_element_reads",
)
TAKEN_APART = replace(
    ITERATED,
    cause="A tensor is taken apart into its elements or rows, and each gets operators of its own.",
    cost="{count:,} small operators in a step",
    needs=("operators",),
    thresholds=Thresholds(time_share=0.3),
)
ARRAY_LOOP = replace(
    TAKEN_APART,
    cause="A Python loop goes through an array, element by element.",
    cost="{count:,.0f} runs of the line in a step",
    fix="Use one operation on the whole array.",
    needs=("lines", "variables"),
)


def _picks(calls: Calls) -> int:
    """How many elements or rows it took out, if that went along the whole first dimension."""
    shape = calls.shapes[0] if calls.shapes else []
    if shape and calls.name == "unbind":
        return calls.count * shape[0]
    return calls.count if shape and calls.name == "select" and calls.count >= shape[0] / 2 else 0


def _repeats_beyond_batch(profile: Profile, location: Location, count: float) -> bool:
    """A data set is asked for one sample at a time by design."""
    in_loader = any(x.phase == "loading" for x in profile.time.at(location))
    # A worker does not see its own loader.
    loaders = (*profile.loaders, *(profile.parent.loaders if profile.parent else ()))
    batch_size = max((x.batch_size or 1 for x in loaders), default=bool(profile.parent))
    return not in_loader or count >= 32 * batch_size


def _is_recurrence(profile: Profile, work: StepWork, lines: list[LineWork]) -> bool:
    if any(x.backward for x in lines):
        shapes = [x for x in profile.of(GraphShape) if x.loop == work.loop]
        if shapes and max(x.width for x in shapes) < _SEQUENTIAL_WIDTH:
            return True
    repeated = (x for line in lines for x in line.operators if x.count >= LEAST_PICKS / 2)
    return any(x.name.startswith(_BATCHED) and prod(x.shapes[0][:-1]) > 1 for x in repeated)


def _on_tensors(profile: Profile, work: StepWork) -> Iterator[Finding]:
    time = profile.time
    counts = {x.place: sum(max(y.count, _picks(y)) for y in x.operators) for x in work.lines}
    printing = {x.stack[0] for x in time.doing("format") if x.stack}  # which is torch's own loop
    busy = [x for x in work.lines if counts[x.place] >= LEAST_PICKS and x.place not in printing]
    busy = [x for x in busy if _repeats_beyond_batch(profile, x.place, counts[x.place])]
    dearer = _LAUNCH_RATIO if profile.overlaps else 1
    cheap_s = dearer * CHEAP_CALL_S
    cheap = [x for x in busy if sum(y.time_s for y in x.operators) <= cheap_s * counts[x.place]]
    taken = ((line.place, _picks(x)) for line in cheap for x in line.operators)
    picks = max((n for at, n in taken if _repeats_beyond_batch(profile, at, n)), default=0)
    calls = sum(counts[x.place] for x in cheap)
    if picks >= LEAST_PICKS and calls >= LEAST_CALLS and not _is_recurrence(profile, work, busy):
        # A line can do more than its small operators.
        most_s = dearer * _CALL_WITH_PYTHON_S * calls * time.steps_in(work.loop)
        waste = Waste(min(most_s, sum(time.line_s(work, x) for x in cheap)), 0.95)
        location = max(cheap, key=lambda x: time.line_s(work, x)).place
        yield Finding(TAKEN_APART, location, waste=waste, count=calls)


def _on_arrays(profile: Profile, traced: StepValues) -> Iterator[Finding]:
    busy = [x for x in traced.lines if x.runs >= LEAST_ARRAY_RUNS]
    busy = [x for x in busy if _repeats_beyond_batch(profile, x.place, x.runs)]
    limit_s = CHEAP_RUN_S * profile.time.steps_in(traced.loop)
    cheap = [x for x in busy if seconds(profile.time.at(x.place)) <= limit_s * x.runs]
    cheap = [x for x in cheap if x.place not in profile.operators.lines_with_operators]
    if any(y.sort in ("floats", "array") for x in cheap for y in x.operands):
        spent, runs = profile.time.at(*(x.place for x in cheap)), max(x.runs for x in cheap)
        yield Finding(
            ARRAY_LOOP, costliest_line(spent), {}, Waste(seconds(spent), 0.95), count=runs
        )


def check(profile: Profile) -> Iterator[Finding]:
    for work in profile.operators.logged_steps:
        yield from _on_tensors(profile, work)
    for traced in profile.operators.traced_steps:
        yield from _on_arrays(profile, traced)
    # Too many operators for a log, or in steps that were not looked at.
    location = costliest_line(profile.time.doing("iterate"))
    if location and location not in profile.operators.lines_with_operators:
        spent = profile.time.at(location)
        if seconds(x for x in spent if x.activity == "iterate") >= 0.1 * seconds(spent):
            yield Finding(ITERATED, location, waste=Waste(seconds(spent), 0.95))
