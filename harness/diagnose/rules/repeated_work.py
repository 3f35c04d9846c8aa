"""Work whose result the script had already."""

from collections.abc import Iterator

import numpy as np

from pitfalls.diagnose.findings import LEAST_STEPS, Finding
from pitfalls.diagnose.rules.costs import Costs, costliest_line, seconds
from pitfalls.diagnose.rules.evidence import Evidence
from pitfalls.store.cost_records import ModelInput, RepeatedBackward, Spent, StepValues, StepWork
from pitfalls.store.place import Place

LEAST_TEXT_STEPS = 16
LEAST_PASS_BATCHES = 4
LEAST_EVALUATION_SHARE = 0.5
ASSUMED_REDONE_SHARE = 0.5
"""Where the text grew too little to show what a short one costs."""
_PRODUCTS = ("linear", "addmm", "matmul", "lstm", "gru")


def _is_fed_anew(evidence: Evidence, loop: int) -> bool:
    """A loop that trains on one fixed batch only stands in for one that has data."""
    return any(x.has_changed and x.loop == loop for x in evidence.recording.of(ModelInput))


def _same_calls(evidence: Evidence) -> Iterator[Finding]:
    costs = evidence.costs
    latest = {tuple(x.stack): x for x in evidence.recording.of(ModelInput) if x.stack}
    for call in latest.values():
        if call.repeats_last and call.loop is not None and _is_fed_anew(evidence, call.loop):
            finding = Finding(
                "repeated_work",
                "table_rebuilt_in_forward",
                "This call gives a module the same inputs again, and gets the same result.",
                "",
                "Call it once, outside the loop, and keep the result.",
                call.stack[0],
            )
            spent = (x for x in costs.spent if x.stack[-len(call.stack) :] == call.stack)
            yield from costs.priced(finding, time_s=seconds(spent))


def _same_nodes(costs: Costs, repeated: RepeatedBackward) -> Iterator[Finding]:
    finding = Finding(
        "repeated_work",
        None,
        f"{repeated.passes} backward passes go through the same nodes, and their gradients are "
        "only added up.",
        "",
        "Add up the losses, and call backward once.",
        repeated.place,
        count=repeated.passes,
    )
    backward_s = seconds(x for x in costs.in_loop(repeated.loop) if x.phase == "backward")
    yield from costs.priced(finding, time_s=repeated.backward_share * backward_s)


def _evaluations(evidence: Evidence) -> Iterator[Finding]:
    costs, timeline = evidence.costs, evidence.timeline
    steps = sum(x.steps for x in timeline.of_kind("training"))
    passes = [x for x in timeline.of_kind("forward") if x.steps >= LEAST_PASS_BATCHES * steps]
    spent = [x for loop in passes for x in costs.in_loop(loop.number)]
    for loader in costs.loaders if steps >= LEAST_STEPS else ():
        is_theirs = any(loader.place in x.stack for x in spent) or len(costs.loaders) == 1
        if is_theirs and 0.9 * steps <= loader.starts <= 1.1 * steps + 1:
            finding = Finding(
                "repeated_work",
                None,
                "The model goes through the whole of this loader after every single update.",
                f"{loader.starts:,} passes in {steps:,} training steps",
                "Evaluate every so many steps.",
                loader.place,
                costliest_line(spent),
            )
            yield from costs.priced(
                finding, time_s=seconds(spent), avoidable=0.9, least_share=LEAST_EVALUATION_SHARE
            )


def _same_results(evidence: Evidence, traced: StepValues) -> Iterator[Finding]:
    results = {x.place: x.results for x in traced.lines}
    # A loop in which nothing changes is a benchmark.
    if evidence.timeline.loops[traced.loop].kind == "forward" and "varying" not in results.values():
        return
    is_fed = _is_fed_anew(evidence, traced.loop)
    by_line: dict[Place, list[Spent]] = {}
    for spent in evidence.costs.in_loop(traced.loop):
        outermost = None
        for place in spent.stack if spent.phase not in ("backward", "optimizer") else ():
            if results.get(place) == "varying":
                break
            outermost = place if results.get(place) == "same" else outermost
        if outermost and spent.activity != "worker_wait" and (is_fed or spent.activity != "layer"):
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
    yield from _same_calls(evidence)
    yield from _evaluations(evidence)
    for repeated in {x.place: x for x in evidence.recording.of(RepeatedBackward)}.values():
        yield from _same_nodes(costs, repeated)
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
