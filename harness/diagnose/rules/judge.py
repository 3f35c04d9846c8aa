"""Judges the recordings of all of a script's processes, and makes one diagnosis of them."""

import signal
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from pitfalls.diagnose.findings import (
    LEAST_STEPS,
    Diagnosis,
    Ending,
    Finding,
    ProcessSummary,
)
from pitfalls.diagnose.rules import (
    anomaly_mode,
    gc_per_step,
    growing_container,
    hook_pileup,
    host_sync,
    huge_graph,
    open_descriptors,
    pinned_storage,
    quadratic_copy,
    ranking,
    reference_cycle,
    retained_graph,
    subnormals,
    unexplained_growth,
)
from pitfalls.diagnose.rules.evidence import COSTLY_BYTES_PER_STEP, Evidence, share_of
from pitfalls.store.diagnosis_folder import Launch, Recording
from pitfalls.store.recording import Fault, Identity, Stopped, Unseen

# A rule sees the growth that those before it have explained.
RULES = (
    *(retained_graph, pinned_storage, growing_container, quadratic_copy, reference_cycle),
    *(open_descriptors, hook_pileup, huge_graph, subnormals, anomaly_mode, gc_per_step, host_sync),
)
_WORKER = "DataLoader worker"
_UNSEEN = {
    "thread": "a second thread that trained",
    "compiled": "the inside of compiled or TorchScript code",
    "lines": "which lines store things, since a debugger or coverage tool was tracing",
}


def findings_in(evidence: Evidence) -> list[Finding]:
    found = [finding for rule in RULES for finding in rule.findings(evidence)]
    return [*found, *unexplained_growth.findings(evidence, found)]


def _name(recording: Recording, launch: Launch, by_pid: dict[int, Recording]) -> str:
    identity = recording.last(Identity)
    if identity is not None and identity.worker is not None:
        parent = by_pid.get(identity.parent_pid)
        known = parent and parent.last(Identity)
        rank = f" of rank {known.rank}" if known and known.rank is not None else ""
        return f"{_WORKER} {identity.worker}{rank}"
    if identity is not None and identity.rank is not None:
        return f"rank {identity.rank}"
    if recording.pid == launch.pid:
        return "main process"
    return f"process {(identity and identity.name) or recording.pid}"


def _ending(launch: Launch, recordings: list[Recording]) -> Ending:
    code = launch.exit_code
    stopped = {recording.pid for recording in recordings if recording.last(Stopped)}
    # Once --steps has ended a child or a thread, what becomes of the rest is our doing.
    if stopped and (code == 0 or stopped != {launch.pid} or (code or 0) < 0):
        return "stopped"
    if code == -signal.SIGINT:
        return "interrupted"
    return "killed" if code is None or code < 0 else "failed" if code else "finished"


def _growth_bytes(evidence: Evidence) -> float:
    """From the first census, which comes after the optimizer has made its state."""
    timeline = evidence.timeline
    highest = [x.live_bytes.max() for x in timeline.loops.values() if len(x.records)]
    return float(max(highest) - timeline.live_bytes[0]) if highest and timeline.looks else 0.0


@dataclass(frozen=True)
class _Process:
    name: str
    evidence: Evidence
    findings: list[Finding]


def _judge_each(
    launch: Launch, recordings: list[Recording], ending: Ending, errors: list[str]
) -> Iterator[_Process]:
    """Only the processes that took steps. A rule that fails costs one process's findings."""
    by_pid = {recording.pid: recording for recording in recordings}
    for recording in recordings:
        try:
            evidence = Evidence(recording, was_cut_short=ending in ("failed", "killed"))
            if evidence.timeline.steps:
                yield _Process(_name(recording, launch, by_pid), evidence, findings_in(evidence))
        except Exception as error:
            errors.append(f"a rule failed with {type(error).__name__}: {error}")


def _missed_processes(launch: Launch, recordings: list[Recording]) -> list[str]:
    by_pid = {recording.pid: recording for recording in recordings}
    names = (_name(by_pid[pid], launch, by_pid) for pid in launch.outliving if pid in by_pid)
    return [
        *(f"`{command}`, which used torch out of reach" for command in launch.unwatched),
        # A worker whose script has gone only waits to notice that.
        *(
            f"the rest of {x}, which outlived the script"
            for x in names
            if not x.startswith(_WORKER)
        ),
    ]


def _telling_steps(processes: list[_Process]) -> int:
    """A baseline that the parent scored says nothing of the training in its child."""
    timelines = [x.evidence.timeline for x in processes if not x.evidence.timeline.of_kind("fetch")]
    training = [timeline for timeline in timelines if timeline.of_kind("training")]
    return max((timeline.steps for timeline in training or timelines), default=0)


def judge(launch: Launch, recordings: list[Recording]) -> Diagnosis:
    ending = _ending(launch, recordings)
    errors = [fault.message for recording in recordings for fault in recording.of(Fault)]
    errors += ["the recording could not be written in full" for x in recordings if x.is_cut]
    processes = list(_judge_each(launch, recordings, ending, errors))
    peak_bytes = max((x.evidence.timeline.live_bytes.max(initial=1) for x in processes), default=1)
    is_alone = all(process.evidence.recording.pid == launch.pid for process in processes)

    found: list[Finding] = []
    steps_by_name: Counter[str] = Counter()
    growth_bytes = explained_bytes = 0.0
    for process in processes:
        own = ranking.merged_by_line(process.findings, peak_bytes)
        found += own if is_alone else [replace(x, process=process.name) for x in own]
        steps_by_name[process.name] += process.evidence.timeline.steps
        if any(x.total_bytes and not x.is_note for x in own):
            grown_bytes = _growth_bytes(process.evidence)
            held_bytes = sum(x.total_bytes for x in own if x.kind != "unexplained_growth")
            growth_bytes += grown_bytes
            explained_bytes += min(grown_bytes, held_bytes)
    found = ranking.merged_across_processes(found, peak_bytes)
    findings = [finding for finding in found if not finding.is_note]

    steps, missed = _telling_steps(processes), _missed_processes(launch, recordings)
    unseen = {record.what for recording in recordings for record in recording.of(Unseen)}
    is_sure = steps >= LEAST_STEPS and not errors and not missed
    has_grown = growth_bytes >= COSTLY_BYTES_PER_STEP
    return Diagnosis(
        "findings" if findings else "no_findings" if is_sure else "could_not_tell",
        ending,
        launch.exit_code,
        min(steps, launch.step_limit) if ending == "stopped" else steps,
        findings,
        [finding for finding in found if finding.is_note],
        probe_error=errors[0] if errors else None,
        growth_bytes=growth_bytes if has_grown else None,
        explained_share=share_of(explained_bytes, growth_bytes) if has_grown else None,
        processes=[ProcessSummary(*pair) for pair in sorted(steps_by_name.items())],
        not_watched=missed + [text for what, text in _UNSEEN.items() if what in unseen],
    )
