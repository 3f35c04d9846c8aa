"""Work whose result the script had already."""

from collections.abc import Iterator

import numpy as np

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.costs import (
    Costs,
    costliest_line,
    seconds,
)
from pitfalls.diagnose.rules.evidence import Evidence
from pitfalls.store.cost_records import (
    ModelInput,
    Spent,
    StepValues,
    StepWork,
)
from pitfalls.store.place import Place

LEAST_TEXT_STEPS = 16
ASSUMED_REDONE_SHARE = 0.5
"""Where the text grew too little to show what a short one costs."""
_PRODUCTS = ("linear", "addmm", "matmul", "lstm", "gru")


def _same_results(evidence: Evidence, traced: StepValues) -> Iterator[Finding]:
    results = {x.place: x.results for x in traced.lines}
    # A loop in which nothing changes is a benchmark.
    if evidence.timeline.loops[traced.loop].kind == "forward" and "varying" not in results.values():
        return
    by_line: dict[Place, list[Spent]] = {}
    for spent in evidence.costs.in_loop(traced.loop):
        outermost = None
        for place in spent.stack if spent.phase not in ("backward", "optimizer") else ():
            if results.get(place) == "varying":
                break
            outermost = place if results.get(place) == "same" else outermost
        if outermost and spent.activity != "worker_wait":
            by_line.setdefault(outermost, []).append(spent)
    if by_line:
        finding = Finding(
            "repeated_work",
            "table_rebuilt_in_forward",
            "This line computes the same values again and again.",
            f"with {len(by_line) - 1} more such lines" if len(by_line) > 2 else "",
            "Compute them once, outside the loop, and keep them.",
            max(by_line, key=lambda place: seconds(by_line[place])),
        )
        yield from evidence.costs.priced(finding, time_s=sum(map(seconds, by_line.values())))


def _redone_share(costs: Costs, loop: int, first_length: int) -> float:
    """By a line through the step's time against the text's length."""
    stretches = [x for x in costs.stretches if x.loop == loop and x.steps]
    steps = np.array([x.steps for x in stretches], np.float64)
    if len(stretches) < 3 or steps.sum() < first_length:
        return ASSUMED_REDONE_SHARE
    lengths = first_length + steps.cumsum() - steps / 2
    times_s = np.array([seconds(x.spent) for x in stretches]) / steps
    slope_s = np.polyfit(lengths, times_s, 1, w=np.sqrt(steps))[0]
    return float(np.clip(slope_s * (lengths @ steps) / (times_s @ steps), 0, 0.95))


def _whole_text(evidence: Evidence, work: StepWork) -> Iterator[Finding]:
    costs, loop = evidence.costs, evidence.timeline.loops[work.loop]
    places = {line.place for line in work.lines}
    inputs = [x for x in evidence.recording.of(ModelInput) if x.extends_last and x.stack]
    inputs = [x for x in inputs if x.stack[0] in places]
    if len(inputs) < 2 or loop.kind != "forward" or loop.steps < LEAST_TEXT_STEPS:
        return
    first, call = inputs[0].shape, inputs[0].stack[0]
    length = next((a for a, b in zip(first, inputs[1].shape, strict=False) if a != b), 0)
    # A model with a cache may be given the whole text too, and then works on its end.
    products = (x for line in work.lines for x in line.operators if x.name in _PRODUCTS)
    if length and any(max(x.shapes[0][:-1], default=0) >= length for x in products):
        finding = Finding(
            "repeated_work",
            "no_kv_cache",
            "Each call's input is the last one with more added, and the model works through all "
            "of it again.",
            "",
            "Keep the model's state, such as attention's keys and values, and give it only what "
            "is new.",
            call,
            slows_over_time=True,
        )
        time_s = seconds(costs.in_loop(work.loop))
        yield from costs.priced(
            finding, time_s=time_s, avoidable=_redone_share(costs, work.loop, length)
        )


def findings(evidence: Evidence) -> Iterator[Finding]:
    costs = evidence.costs
    for traced in costs.traced_steps:
        yield from _same_results(evidence, traced)
    for work in costs.logged_steps:
        yield from _whole_text(evidence, work)
    building = costs.where(
        lambda x: x.activity == "new_module" and x.stack and costs.runs[x.stack[0]]
    )
    finding = Finding(
        "repeated_work",
        "table_rebuilt_in_forward",
        "A module is built, and its weights are initialised, in every step.",
        "",
        "Build it once, outside the loop.",
        costliest_line(building),
    )
    yield from costs.priced(finding, time_s=seconds(building))
