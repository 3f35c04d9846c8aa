"""Where the time went and what filled the peak, whether or not anything is wrong."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, get_args

from pitfalls.diagnose.engine.parts import Amount, parts_of
from pitfalls.diagnose.engine.process import Checked
from pitfalls.diagnose.model import MIB, Curve, Finding, LineBytes, LineTime, Memory, Part, Times
from pitfalls.diagnose.profile import Profile, Run
from pitfalls.diagnose.profile.time import scripts_time, seconds
from pitfalls.store.records.location import Location
from pitfalls.store.records.memory import HOST
from pitfalls.store.records.time import TASKS, Phase, StackTime

MOST_LINES = 20
LEAST_LINE_SHARE = 0.005
_LEAST_PART_BYTES = 4 * MIB
"""Less is allocated too quickly for a sample to find its call."""

_ByLine = defaultdict[Location | None, float]


def _by_phase(profile: Profile) -> tuple[dict[Phase, float], float]:
    """Evaluation between the training's steps is `other`, and is also given by itself."""
    time = profile.host_time
    main = scripts_time(time.main_stretches) or time.spent
    # A loss, or a whole model, can be written without any module.
    graph_lines = {x.place for _, x in profile.operators.logged_lines if x.backward}
    times_s: dict[Phase, float] = dict.fromkeys(get_args(Phase), 0.0)
    for one in main:
        is_own = one.phase == "other" and one.stack and not one.calls
        makes_graph = is_own and one.stack[0] in graph_lines
        times_s["forward" if makes_graph else one.phase] += one.time_s / time.steps
    evaluation_s = max(0.0, time.total_s - seconds(main)) / time.steps
    times_s["other"] += evaluation_s
    return times_s, evaluation_s


def _on_device_s(profile: Profile) -> tuple[_ByLine | None, _ByLine | None]:
    """The waits for an accelerator, and its work, per step. None for what was not measured."""
    time, overlaps = profile.host_time, profile.overlaps
    waiting_s: _ByLine = defaultdict(float)
    busy_s: _ByLine = defaultdict(float)
    for loop, overlap in overlaps.items():
        runs = time.steps_in(loop) / time.steps
        for line, time_s in overlap.waiting_s.items():
            waiting_s[line] += runs * time_s
        for (stack, _), time_s in (overlap.busy_s or {}).items():
            busy_s[stack[0] if stack else None] += runs * time_s
    is_timed = any(
        overlaps[x.loop or 0].busy_s is not None for x in time.main_stretches if overlaps
    )
    return waiting_s if overlaps else None, busy_s if is_timed else None


def times_of(run: Run) -> Times | None:
    """Of the process that trained longest, or else of the one with the most steps."""
    profile = max(
        (x for x in run.profiles if x.identity.worker is None),
        key=lambda x: (bool(x.timeline.of_kind("training")), x.timeline.steps),
        default=None,
    )
    if profile is None or not profile.time.whole_run_s:
        return None
    time, (waiting_s, busy_s) = profile.host_time, _on_device_s(profile)
    totals_s: defaultdict[tuple[Location, Literal["steps", "set_up", "workers"]], float]
    totals_s = defaultdict(float)
    under: defaultdict[tuple[Location, str], list[Amount]] = defaultdict(list)

    def add(
        spent: list[StackTime], during: Literal["steps", "set_up", "workers"], part: float
    ) -> None:
        for one in (x for x in spent if x.stack):
            totals_s[one.stack[0], during] += part * one.time_s
            under[one.stack[0], during].append((one.calls, part * one.time_s / time.steps))

    own = (x for worker in profile.workers for x in (*worker.time.first_step, *worker.time.spent))
    in_workers = [x for x in own if x.stack and x.activity != "worker_wait"]
    # A wait for the workers is their lines' time over again.
    waits = time.doing("worker_wait")
    unexplained = max(0.0, 1 - seconds(in_workers) / seconds(waits)) if seconds(waits) else 0.0
    add(time.where(lambda x: x.activity != "worker_wait"), "steps", 1.0)
    add(waits, "steps", unexplained)
    add(in_workers, "workers", 1.0)
    once = [*time.outside, *time.first_step]
    if seconds(once) > time.total_s:
        add(once, "set_up", 1.0)
    for location in filter(None, busy_s or ()):
        totals_s[location, "steps"] += 0  # the host may take next to no time to queue it
    tasks = {x.calls[0] for x in time.spent if x.calls and x.activity in TASKS}
    whole_s = max(time.total_s, sum(totals_s.values()), 1e-9)
    lines = [
        LineTime(
            location,
            time_s / whole_s,
            time_s / time.steps,
            during,
            waiting_s[location] if waiting_s is not None and during == "steps" else None,
            busy_s[location] if busy_s is not None and during == "steps" else None,
            parts_of(under[location, during], tasks),
        )
        for (location, during), time_s in totals_s.items()
    ]
    lines = [x for x in lines if x.larger_s * time.steps > LEAST_LINE_SHARE * whole_s]
    lines.sort(key=lambda x: -x.larger_s)
    by_phase, evaluation_s = _by_phase(profile) if time.spent else ({}, 0.0)
    return Times(
        by_phase,
        lines[:MOST_LINES],
        seconds(once),
        evaluation_s,
        None if waiting_s is None else sum(waiting_s.values()),
        time.samples,
        None if busy_s is None else sum(busy_s.values()),
        seconds(x for one in time.stretches for x in one.spent if x.activity == "probe_wait")
        / time.steps,
    )


def curve_of(profile: Profile) -> Curve | None:
    """Of all its loops in the order in which they ran, after the warm-up of each."""
    profile = next(x for x in profile.each_memory if x.memory == HOST)
    loops = profile.timeline.loops.values()
    pairs = (pair for x in loops for pair in zip(x.overall_steps, x.records, strict=True))
    steps = dict(sorted(pairs, key=lambda pair: pair[0]))
    live_bytes = [x.all_live_bytes for x in steps.values()]
    times_s = [x.time_s for x in steps.values()]
    devices = sorted({name for x in steps.values() for name in x.device_bytes})
    on_devices = {n: [x.device_bytes.get(n, (0, 0)) for x in steps.values()] for n in devices}
    source = profile.identity.live_source
    curve = Curve(profile.name, list(steps), live_bytes, times_s, source, on_devices)
    return curve if len(steps) > 1 else None


def _with_lines(memory: Memory, findings: Sequence[Finding]) -> Memory:
    """What has piled up goes to the lines that were seen to make it."""
    peak, grown_bytes = memory.peak, Counter[Location]()
    for x in (x for x in findings if x.memory == peak.device):
        if location := x.made_at or x.location:
            grown_bytes[location] += round(
                max(x.total_bytes, (x.growth_share or 0) * peak.kept_bytes)
            )
    share = min(1.0, peak.kept_bytes / (grown_bytes.total() or 1))
    kept_bytes = Counter({location: int(share * x) for location, x in grown_bytes.items()})

    def parts_at(location: Location) -> tuple[Part, ...]:
        own = (x[1:] for x in peak.by_call if x[0] == location)
        return parts_of([((), kept_bytes[location]), *own], least=_LEAST_PART_BYTES)

    every = (Counter(dict(peak.by_line)) + kept_bytes).most_common()
    lines = [LineBytes(location, x, parts_at(location)) for location, x in every]
    return replace(memory, by_line=lines, unplaced_bytes=peak.kept_bytes - kept_bytes.total())


def memories_of(processes: Sequence[Checked]) -> list[Memory]:
    """For each, that of the process that ran out, or else of the one with the highest peak."""

    def rank(profile: Profile) -> tuple[bool, bool, bool, int]:
        is_main = profile.main is profile
        size_bytes = profile.peak.size_bytes if profile.peak else 0
        return bool(profile.failure), is_main and profile.memory != HOST, is_main, size_bytes

    findings = {x: one.findings for one in processes for x in one.profile.each_memory}
    found: dict[str, Memory] = {}
    for profile in sorted(findings, key=rank, reverse=True):
        memory = profile.failure or (profile.peak and Memory(profile.peak))
        known = found.get(profile.memory)
        if not memory:
            continue
        if not known or (not known.has_run_out and memory.peak.size_bytes > known.peak.size_bytes):
            found[profile.memory] = _with_lines(memory, findings[profile])
    return list(found.values())
