"""torch.compile that compiles too often, too much, in pieces, or nothing at all."""

from collections.abc import Iterator

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.costs import costliest_line, duration, seconds
from pitfalls.diagnose.rules.evidence import Evidence
from pitfalls.store.cost_records import CompileBypassed, Compiled, GraphBreak

WARM_UP_COMPILES = 4
"""Training and evaluation, each also with a last, smaller batch."""
UNROLLED_OPERATORS = 400
UNROLLED_OPERATORS_PER_INPUT = 50
COSTLY_COMPILE_SHARE = 0.3
ASSUMED_SHARE = 0.25
"""Of a step, to rank by. What the compiled code would gain is not measured."""
# A step that is compiled whole always breaks at its backward and in its optimizer.
_EXPECTED_BREAKS = ("backward", "graph_break", "disable", "skip")


def _is_warm_up(evidence: Evidence, times_s: list[float]) -> bool:
    """Few compilations, or ones that were over before the longest loop began."""
    if len(times_s) <= WARM_UP_COMPILES:
        return True
    loops = evidence.timeline.longest_first()
    if not loops:
        return len(times_s) < 2 * WARM_UP_COMPILES
    in_loop = (x for x in evidence.costs.in_loop(loops[0].number) if x.activity == "compile")
    return seconds(in_loop) < sum(times_s[1:]) / 3


def _too_costly(evidence: Evidence, compiled: Compiled) -> Iterator[Finding]:
    costs = evidence.costs
    every = (*costs.spent, *costs.first_step, *costs.outside)
    place = costliest_line(x for x in every if x.activity == "compile")
    times_s = compiled.times_s
    if not _is_warm_up(evidence, times_s):
        saves_s = sum(times_s[1:])
        finding = Finding(
            "recompiles",
            "compile_recompiles",
            "The same function is compiled again and again."
            + (f" The last reason was: {compiled.reason}" if compiled.reason else ""),
            f"{len(times_s)} compilations, which took {duration(sum(times_s))}",
            "Pass dynamic=True or pad to a few shapes, and pass numbers that change as tensors.",
            place,
            count=len(times_s),
            slows_over_time=True,
        )
    elif compiled.operators >= max(
        UNROLLED_OPERATORS, UNROLLED_OPERATORS_PER_INPUT * compiled.inputs
    ):
        saves_s = 0.9 * max(times_s)
        finding = Finding(
            "unrolled_compile",
            "compile_unrolled_loop",
            "The compiler has unrolled a loop, and works through every turn of it.",
            f"{compiled.operators:,} operators on {compiled.inputs} inputs, "
            f"compiled in {duration(max(times_s))}",
            "Compile the body of the loop, and leave the loop to Python.",
            place,
            count=compiled.operators,
        )
    else:
        return
    finding.share = finding.saves_share = min(1.0, saves_s / max(costs.whole_run_s, saves_s, 1e-9))
    finding.is_note = finding.kind == "unrolled_compile" and finding.share < COSTLY_COMPILE_SHARE
    yield finding


def findings(evidence: Evidence) -> Iterator[Finding]:
    recording = evidence.recording
    for compiled in {x.name: x for x in recording.of(Compiled)}.values():
        yield from _too_costly(evidence, compiled)
    for broken in {x.place: x for x in recording.of(GraphBreak)}.values():
        if not any(word in broken.reason.lower() for word in _EXPECTED_BREAKS):
            yield Finding(
                "graph_break",
                "compile_graph_break",
                f"The compiled graph ends at this line, and Python takes over: {broken.reason}",
                "one break each time that the line runs; its time is not measured",
                "Replace a branch on a tensor with torch.where or clamp, and move reads and "
                "prints out of the compiled code.",
                broken.place,
                share=ASSUMED_SHARE,
            )
    for bypassed in () if recording.of(Compiled) else recording.of(CompileBypassed)[:1]:
        yield Finding(
            "compile_bypassed",
            "compile_bypassed",
            "This model is wrapped by torch.compile, but its calls go to the plain model inside.",
            "nothing was compiled",
            "Call model.compile(), which works in place, or compile the method that is called.",
            bypassed.place,
            holder=bypassed.holder,
            share=ASSUMED_SHARE,
        )
