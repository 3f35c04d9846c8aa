"""Numbers that are turned into a tensor or into text one at a time."""

from collections.abc import Iterator

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.costs import Costs, costliest_line, elements, seconds
from pitfalls.diagnose.rules.evidence import Evidence
from pitfalls.store.cost_records import LineWork, StepWork

LEAST_NUMBERS = 10_000
LEAST_S_PER_NUMBER = 10e-9
"""A copy between arrays is ten times quicker."""


def _from_lists(costs: Costs, work: StepWork, line: LineWork) -> Iterator[Finding]:
    # From an array torch makes no empty tensor to fill.
    empties = sum(x.count for x in line.operators if x.name == "empty")
    converted = [x.shapes[0] for x in line.operators if x.name == "to"]
    made = [x for x in line.operators if x.name == "lift_fresh" and x.shapes[0] in converted]
    numbers = sum(x.count * elements(x) for x in made if x.count <= empties)
    spent = [x for x in costs.at(line.place) if x.activity is None and x.phase != "backward"]
    number_s = seconds(spent) / costs.steps_in(work.loop) / max(1, numbers)
    if numbers >= LEAST_NUMBERS and number_s >= LEAST_S_PER_NUMBER:
        finding = Finding(
            "slow_conversion",
            "tensor_from_arrays",
            "A tensor is built from a Python list, one number at a time.",
            f"{numbers:,} numbers in a step",
            "Join arrays with np.stack or torch.stack, and keep numbers in arrays, not in lists.",
            line.place,
            count=numbers,
        )
        yield from costs.priced(finding, time_s=seconds(spent), avoidable=0.95)


def findings(evidence: Evidence) -> Iterator[Finding]:
    costs = evidence.costs
    for work in costs.logged_steps:
        for line in work.lines:
            yield from _from_lists(costs, work, line)
    formatting = costs.where(lambda x: x.activity == "format")
    finding = Finding(
        "slow_conversion",
        "debug_fstring",
        "A tensor or array is turned into text in the loop, whether or not that is shown.",
        "",
        "Give a logger the tensor as an argument, and not in an f-string. Print less often.",
        costliest_line(formatting),
    )
    yield from costs.priced(finding, time_s=seconds(formatting))
