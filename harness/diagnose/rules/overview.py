"""Where the time went and what filled the peak, whether or not anything is wrong."""

from collections import defaultdict
from typing import Literal, get_args

from pitfalls.diagnose.findings import Curve, LineTime, Memory, Times
from pitfalls.diagnose.rules.costs import Costs, seconds
from pitfalls.diagnose.rules.evidence import Evidence
from pitfalls.diagnose.rules.out_of_memory import failure_in
from pitfalls.store.cost_records import Phase, Spent
from pitfalls.store.place import Place
from pitfalls.store.recording import Identity, Sample

MOST_LINES = 20
LEAST_LINE_SHARE = 0.005


def _by_phase(costs: Costs) -> tuple[dict[Phase, float], float]:
    """Evaluation between the training's steps is `other`, and is also given by itself."""
    main = [x for one in costs.main_stretches for x in one.spent if x.activity != "import"]
    main = main or costs.spent
    # A loss, or a whole model, can be written without any module.
    graph_lines = {x.place for work in costs.logged_steps for x in work.lines if x.backward}
    times_s: dict[Phase, float] = dict.fromkeys(get_args(Phase), 0.0)
    for one in main:
        makes_graph = one.phase == "other" and one.stack and one.stack[0] in graph_lines
        times_s["forward" if makes_graph else one.phase] += one.time_s / costs.steps
    evaluation_s = max(0.0, costs.total_s - seconds(main)) / costs.steps
    times_s["other"] += evaluation_s
    return times_s, evaluation_s


def _waiting_s(evidence: Evidence) -> dict[Place, float] | None:
    """By line and per step. None where there is no accelerator to wait for."""
    costs = evidence.costs
    samples = [x for x in evidence.recording.of(Sample) if x.on_accelerator]
    if not samples:
        return None
    waiting_s: defaultdict[Place, float] = defaultdict(float)
    for sample in {x.loop: x for x in samples if x.has_reads}.values():
        for read in (x for x in sample.operations if x.kind != "join"):
            waiting_s[read.place] += read.time_s * costs.steps_in(sample.loop) / costs.steps
    for one in costs.where(lambda x: x.activity == "device_wait" and x.stack):
        waiting_s[one.stack[0]] += one.time_s / costs.steps
    # One logged step can have waited longer than the line takes on average.
    return {x: min(time_s, seconds(costs.at(x)) / costs.steps) for x, time_s in waiting_s.items()}


def times_of(evidence: Evidence, workers: list[Evidence]) -> Times | None:
    costs, waiting_s = evidence.costs, _waiting_s(evidence)
    if not costs.whole_run_s:
        return None
    totals_s: defaultdict[tuple[Place, Literal["steps", "set_up", "workers"]], float]
    totals_s = defaultdict(float)

    def add(spent: list[Spent], during: Literal["steps", "set_up", "workers"], part: float) -> None:
        for one in (x for x in spent if x.stack):
            totals_s[one.stack[0], during] += part * one.time_s

    own = (x for worker in workers for x in (*worker.costs.first_step, *worker.costs.spent))
    in_workers = [x for x in own if x.stack and x.activity != "worker_wait"]
    # A wait for the workers is their lines' time over again.
    waits = costs.where(lambda x: x.activity == "worker_wait")
    unexplained = max(0.0, 1 - seconds(in_workers) / seconds(waits)) if seconds(waits) else 0.0
    add(costs.where(lambda x: x.activity != "worker_wait"), "steps", 1.0)
    add(waits, "steps", unexplained)
    add(in_workers, "workers", 1.0)
    once = [*costs.outside, *costs.first_step]
    if seconds(once) > costs.total_s:
        add(once, "set_up", 1.0)
    whole_s = max(costs.total_s, sum(totals_s.values()))
    lines = [
        LineTime(
            place,
            time_s / whole_s,
            time_s / costs.steps,
            during,
            waiting_s.get(place, 0.0) if waiting_s is not None and during == "steps" else None,
        )
        for (place, during), time_s in sorted(totals_s.items(), key=lambda pair: -pair[1])
        if time_s > LEAST_LINE_SHARE * whole_s
    ]
    by_phase, evaluation_s = _by_phase(costs) if costs.spent else ({}, 0.0)
    all_waiting_s = None if waiting_s is None else sum(waiting_s.values())
    return Times(
        by_phase, lines[:MOST_LINES], seconds(once), evaluation_s, all_waiting_s, costs.samples
    )


def curve_of(process: str, evidence: Evidence) -> Curve | None:
    """Of all its loops in the order in which they ran, after the warm-up of each."""
    loops = evidence.timeline.loops.values()
    pairs = (pair for x in loops for pair in zip(x.overall_steps, x.records, strict=True))
    steps = dict(sorted(pairs, key=lambda pair: pair[0]))
    identity = evidence.recording.last(Identity) or Identity(0)
    live_bytes = [x.all_live_bytes for x in steps.values()]
    times_s = [x.time_s for x in steps.values()]
    curve = Curve(process, list(steps), live_bytes, times_s, identity.live_source)
    return curve if len(steps) > 1 else None


def memory_of(processes: list[Evidence]) -> Memory | None:
    """Of the process that ran out, or else of the one with the highest peak."""
    if failure := next(filter(None, map(failure_in, processes)), None):
        return failure
    peaks = [x.costs.peak for x in processes if x.costs.peak]
    return Memory(max(peaks, key=lambda x: x.size_bytes)) if peaks else None
