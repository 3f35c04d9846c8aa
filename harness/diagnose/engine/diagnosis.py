"""Makes one diagnosis of the recordings of all of a script's processes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from pitfalls.diagnose.engine import coverage, overview, ranking, silencing
from pitfalls.diagnose.engine.discovery import Check, all_checks, in_running_order
from pitfalls.diagnose.engine.process import check_process
from pitfalls.diagnose.model import KIB, LEAST_STEPS, Diagnosis, Finding, ProcessSummary
from pitfalls.diagnose.profile import Profile, Run
from pitfalls.diagnose.profile.heap import share_of
from pitfalls.diagnose.profile.timeline import Timeline
from pitfalls.store.diagnosis_folder import Launch, Recording
from pitfalls.store.records.process import Fault

_LEAST_GROWTH_BYTES = 64 * KIB
_UNSEEN = {
    "thread": "a second thread that trained",
    "compiled": "the inside of compiled or TorchScript code",
    "lines": "which lines store things, since a debugger or coverage tool was tracing",
}


def _growth_bytes(timeline: Timeline) -> float:
    """From the first snapshot, which comes after the optimizer has made its state."""
    highest = [x.live_bytes.max() for x in timeline.loops.values() if len(x.records)]
    return float(max(highest) - timeline.live_bytes[0]) if highest and timeline.looks else 0.0


def _highest_bytes(profiles: Iterable[Profile]) -> ranking.Highest:
    highest: dict[str | None, float] = {None: 1.0}
    for profile in profiles:
        for key in (None, profile.memory):
            highest[key] = profile.timeline.live_bytes.max(initial=highest.get(key, 1.0))
    return highest


def _missed_processes(run: Run) -> list[str]:
    by_pid = {x.recording.pid: x for x in run.profiles}
    outliving = (by_pid[pid] for pid in run.launch.outliving if pid in by_pid)
    return [
        *(f"`{command}`, which used torch out of reach" for command in run.launch.unwatched),
        # A worker whose script has gone only waits to notice that.
        *(
            f"the rest of {x.name}, which outlived the script"
            for x in outliving
            if x.identity.worker is None
        ),
    ]


def _telling_steps(run: Run) -> int:
    """A baseline that the parent scored says nothing of the training in its child."""
    timelines = [x.timeline for x in run.profiles if not x.timeline.of_kind("fetch")]
    training = [timeline for timeline in timelines if timeline.of_kind("training")]
    return max((timeline.counted_steps for timeline in training or timelines), default=0)


def _with_growth_as_saving(finding: Finding) -> Finding:
    saving = finding.saving
    if saving.peak_bytes or not (finding.total_bytes and finding.kind.frees_growth):
        return finding
    saving = replace(saving, basis=saving.basis or "measured", peak_bytes=finding.total_bytes)
    return replace(finding, saving=saving)


def diagnosis_of(
    launch: Launch, recordings: Sequence[Recording], checks: Sequence[Check] | None = None
) -> Diagnosis:
    run, checks = Run(launch, recordings), in_running_order(checks or all_checks())
    every = [check_process(profile, checks) for profile in run.profiles]
    processes = [x for x in every if x.profile.timeline.steps or x.findings]
    highest = _highest_bytes(x for process in processes for x in process.profile.each_memory)
    is_alone = all(x.profile.recording.pid == launch.pid for x in processes)

    found: list[Finding] = []
    silenced: list[Finding] = []
    steps_by_name: Counter[str] = Counter()
    growing: defaultdict[str, float] = defaultdict(float)
    explained_bytes = 0.0
    for process in processes:
        profile = process.profile
        name = None if is_alone else profile.name
        marked = [
            replace(x, process=name, silenced_by=silencing.reason(x, launch))
            for x in process.findings
        ]
        # Before the merge, or an accepted kind would hide another on its line.
        own = ranking.merged_by_line([x for x in marked if not x.silenced_by], highest)
        found += own
        silenced += ranking.merged_by_line([x for x in marked if x.silenced_by], highest)
        steps_by_name[profile.name] += profile.timeline.steps
        for one in profile.each_memory:
            here = [x for x in own if (x.memory or profile.memory) == one.memory]
            if any(x.total_bytes and not x.is_note for x in here):
                growing[one.memory] += (grown_bytes := _growth_bytes(one.timeline))
                explained_bytes += min(
                    grown_bytes, sum(x.total_bytes for x in here if x.kind.explains_growth)
                )
    found = ranking.merged_across_processes(found, highest)
    findings = [_with_growth_as_saving(x) for x in found if not x.is_note]

    failures = {kind: error for x in every for kind, error in x.failures.items()}
    errors = [fault.message for recording in recordings for fault in recording.of(Fault)]
    errors += ["the recording could not be written in full" for x in recordings if x.is_cut]
    wanted = (x for x in failures if x not in launch.accepted.ignore)
    errors += [f"the check for {kind} failed with {failures[kind]}" for kind in wanted]
    steps, missed = _telling_steps(run), _missed_processes(run)
    unseen = coverage.unseen_in(run)
    is_whole = steps >= LEAST_STEPS and not (errors or missed or "steps" in coverage.gaps_in(run))
    growth_bytes, memories = sum(growing.values()), overview.memories_of(every)
    has_grown = growth_bytes >= _LEAST_GROWTH_BYTES
    return Diagnosis(
        verdict="findings" if findings else "no_findings" if is_whole else "could_not_tell",
        script=run.ending,
        stopped_by="--steps"
        if 0 < launch.step_limit <= steps or not launch.time_limit_s
        else "--seconds",
        script_exit_code=launch.exit_code,
        steps=min(steps, launch.step_limit or steps) if run.ending == "stopped" else steps,
        unwatched_s=launch.unwatched_s,
        saw_training=any(x.timeline.of_kind("training") for x in run.profiles),
        findings=findings,
        notes=[x for x in found if x.is_note],
        silenced=ranking.merged_across_processes(silenced, highest),
        not_checked=coverage.not_checked(run, checks, steps, failures),
        not_watched=missed + [text for what, text in _UNSEEN.items() if what in unseen],
        probe_error=errors[0] if errors else None,
        is_whole=is_whole,
        growth_bytes=growth_bytes if has_grown else None,
        explained_share=share_of(explained_bytes, growth_bytes) if has_grown else None,
        processes=[ProcessSummary(*pair) for pair in sorted(steps_by_name.items())],
        times=overview.times_of(run),
        memories=memories,
        growing_memories=[x for x in growing if any(y.memory == x for y in found)],
        curves=[curve for x in processes if (curve := overview.curve_of(x.profile))],
        gpu=next((x.peak.gpu for x in memories if x.peak.gpu), None),
    )
