"""Python visits the elements or rows of a tensor or array one by one."""

from collections.abc import Iterator
from math import prod

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.costs import Costs, costliest_line, seconds
from pitfalls.diagnose.rules.evidence import Evidence
from pitfalls.store.cost_records import Calls, GraphShape, LineWork, StepValues, StepWork
from pitfalls.store.place import Place

LEAST_PICKS = 64
LEAST_CALLS = 200
CHEAP_CALL_S = 15e-6
"""In the log, which slows a call down. Under this, the call costs more than its arithmetic."""
LEAST_ARRAY_RUNS = 500
CHEAP_RUN_S = 10e-6
LEAST_SHARE = 0.3
_CALL_WITH_PYTHON_S = 50e-6
_SEQUENTIAL_WIDTH = 16
_BATCHED = ("linear", "addmm", "mm", "bmm", "matmul", "conv", "lstm_cell", "gru_cell", "rnn_")
_FIX = (
    "Use one operation on the whole tensor. Where Python must see each value, call .tolist() once."
)


def _picks(calls: Calls) -> int:
    """How many elements or rows it took out, if that went along the whole first dimension."""
    shape = calls.shapes[0] if calls.shapes else []
    if shape and calls.name == "unbind":
        return calls.count * shape[0]
    return calls.count if shape and calls.name == "select" and calls.count >= shape[0] / 2 else 0


def _repeats_beyond_batch(costs: Costs, place: Place, count: float) -> bool:
    """A data set is asked for one sample at a time by design."""
    in_loader = any(x.phase == "loading" for x in costs.at(place))
    batch_size = max((x.batch_size or 1 for x in costs.loaders), default=1 if costs.loaders else 0)
    return not in_loader or count >= 32 * max(batch_size, costs.worker_batch_size)


def _is_recurrence(evidence: Evidence, work: StepWork, lines: list[LineWork]) -> bool:
    if any(x.backward for x in lines):
        shapes = [x for x in evidence.recording.of(GraphShape) if x.loop == work.loop]
        if shapes and max(x.width for x in shapes) < _SEQUENTIAL_WIDTH:
            return True
    repeated = (x for line in lines for x in line.operators if x.count >= LEAST_PICKS / 2)
    return any(x.name.startswith(_BATCHED) and prod(x.shapes[0][:-1]) > 1 for x in repeated)


def _on_tensors(evidence: Evidence, work: StepWork) -> Iterator[Finding]:
    costs = evidence.costs
    counts = {x.place: sum(max(y.count, _picks(y)) for y in x.operators) for x in work.lines}
    busy = [x for x in work.lines if counts[x.place] >= LEAST_PICKS]
    busy = [x for x in busy if _repeats_beyond_batch(costs, x.place, counts[x.place])]
    cheap = [
        x for x in busy if sum(y.time_s for y in x.operators) <= CHEAP_CALL_S * counts[x.place]
    ]
    taken = ((line.place, _picks(x)) for line in cheap for x in line.operators)
    picks = max((n for place, n in taken if _repeats_beyond_batch(costs, place, n)), default=0)
    calls = sum(counts[x.place] for x in cheap)
    if picks < LEAST_PICKS or calls < LEAST_CALLS or _is_recurrence(evidence, work, busy):
        return
    finding = Finding(
        "per_element_work",
        "per_element_reads",
        "A tensor is taken apart into its elements or rows, and each gets operators of its own.",
        f"{calls:,} small operators in a step",
        _FIX,
        max(cheap, key=lambda x: costs.line_s(work, x)).place,
        count=calls,
    )
    # A line can do more than its small operators.
    most_s = _CALL_WITH_PYTHON_S * calls * costs.steps_in(work.loop)
    time_s = min(most_s, sum(costs.line_s(work, x) for x in cheap))
    yield from costs.priced(finding, time_s=time_s, avoidable=0.95, least_share=LEAST_SHARE)


def _on_arrays(costs: Costs, traced: StepValues) -> Iterator[Finding]:
    busy = [x for x in traced.lines if x.runs >= LEAST_ARRAY_RUNS]
    busy = [x for x in busy if _repeats_beyond_batch(costs, x.place, x.runs)]
    operators = {x.place for work in costs.logged_steps for x in work.lines if x.operators}
    limit_s = CHEAP_RUN_S * costs.steps_in(traced.loop)
    cheap = [x for x in busy if seconds(costs.at(x.place)) <= limit_s * x.runs]
    cheap = [x for x in cheap if x.place not in operators]
    if any(y.sort in ("floats", "array") for x in cheap for y in x.operands):
        spent = costs.at(*(x.place for x in cheap))
        runs = max(x.runs for x in cheap)
        finding = Finding(
            "per_element_work",
            "per_element_reads",
            "A Python loop goes through an array, element by element.",
            f"{runs:,.0f} runs of the line in a step",
            "Use one operation on the whole array.",
            costliest_line(spent),
            count=runs,
        )
        yield from costs.priced(
            finding, time_s=seconds(spent), avoidable=0.95, least_share=LEAST_SHARE
        )


def _unlogged(costs: Costs) -> Iterator[Finding]:
    """Too many operators for a log, or in steps that were not looked at."""
    place = costliest_line(costs.where(lambda x: x.activity == "iterate"))
    if place and not any(x.place == place for work in costs.logged_steps for x in work.lines):
        spent = costs.at(place)
        if seconds(x for x in spent if x.activity == "iterate") >= 0.1 * seconds(spent):
            cause = "Python iterates over a tensor, which makes a tensor of each element."
            finding = Finding("per_element_work", "per_element_reads", cause, "", _FIX, place)
            yield from costs.priced(finding, time_s=seconds(spent), avoidable=0.95)


def findings(evidence: Evidence) -> Iterator[Finding]:
    for work in evidence.costs.logged_steps:
        yield from _on_tensors(evidence, work)
    for traced in evidence.costs.traced_steps:
        yield from _on_arrays(evidence.costs, traced)
    yield from _unlogged(evidence.costs)
