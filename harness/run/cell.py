"""Runs the trials that one cell still lacks, and stores each as it ends."""

import hashlib
import random
import socket
from collections.abc import Callable
from datetime import UTC, datetime

from pitfalls.catalogue.devices import device_type
from pitfalls.run.messages import TrialRequest
from pitfalls.run.plan import Job
from pitfalls.run.pool import Workers
from pitfalls.store.folder import RunFolder
from pitfalls.store.schema import Cell, CellResult, Environment, Trial, TrialKey

# These two vary between runs on one machine without changing what a trial measures.
_NOT_IDENTIFYING = {"subnormal_slowdown", "commit"}


def trial_order(cell: Cell) -> list[TrialKey]:
    """Rounds of every variant, each round in a new seeded order, so that drift hits all alike."""
    shuffler = random.Random(f"{cell.seed} {cell.id}")
    return [
        (variant, kind, repeat)
        for kind, repeat in cell.trial_rounds
        for variant in shuffler.sample(cell.variants, len(cell.variants))
    ]


def finished_trials(cell: Cell, result: CellResult | None) -> list[Trial]:
    """The stored trials that a resumed run keeps: all but the unexpected crashes."""
    return [
        trial
        for trial in (result.trials if result else [])
        if trial.status != "crashed" or cell.expects(trial)
    ]


def run_cell(
    job: Job,
    folder: RunFolder,
    workers: Workers,
    run_created: str,
    on_trial: Callable[[Cell, Trial], None],
) -> CellResult:
    cell = job.cell
    stored = folder.read_result(cell)
    kept = finished_trials(cell, stored)
    if stored and len(kept) == cell.trial_count:
        return stored

    facts = workers.describe(cell.device)
    skip_reason = facts.pop("skip_reason")
    environment = Environment(**facts, machine_token=_machine_token(run_created))
    skip_reason = skip_reason or cell.spec.why_skipped(
        cell.workload, device_type(environment.device)
    )
    if stored and kept and skip_reason:
        return stored  # this machine lacks the device, and must not erase another's work
    if stored and not _is_same_machine(stored.environment, environment):
        kept = []  # times from two machines cannot share an interval
    result = CellResult(
        cell_id=cell.id,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        environment=environment,
        skip_reason=skip_reason,
        trials=kept,
    )
    if skip_reason:
        folder.write_result(cell, result)
        return result

    done = {trial.key for trial in kept}
    for key in trial_order(cell):
        if key not in done:
            trial = _run_trial(job, key, environment.device, folder, workers)
            result.trials.append(trial)
            folder.write_result(cell, result)
            on_trial(cell, trial)
    return result


def _run_trial(job: Job, key: TrialKey, device: str, folder: RunFolder, workers: Workers) -> Trial:
    cell = job.cell
    variant, kind, repeat = key
    probes = cell.spec.probes if kind == "evidence" else []
    # To show what does not fit in the case's budget, that probe must see the whole step.
    is_unbudgeted = "peak_parts" in probes and cell.own_budget
    request = TrialRequest(
        module_path=job.module_path,
        built_in=job.built_in,
        variant=variant,
        workload=cell.workload,
        device=device,
        batch_size=cell.batch_size,
        steps=cell.steps,
        seed=cell.seed + repeat,
        threads=cell.threads,
        params=job.params,
        probes=probes,
        memory_limit_bytes=None if is_unbudgeted else cell.memory_limit_bytes,
        return_freed_memory=cell.spec.return_freed_memory,
    )
    fields, log = workers.run(request, cell.timeout_s, cell.memory_guard)
    trial = Trial(variant=variant, kind=kind, repeat=repeat, seed=request.seed, **fields)
    if log or trial.cause:
        trial.log = folder.write_log(cell, key, f"{log}{trial.cause or ''}\n")
    return trial


def _machine_token(salt: str) -> str:
    """Tells machines apart within one run. Slow to compute and short, so it gives no name away."""
    name = socket.gethostname().encode()
    return hashlib.pbkdf2_hmac("sha256", name, salt.encode(), 10_000).hex()[:6]


def _is_same_machine(stored: Environment, present: Environment) -> bool:
    # An older format has fewer fields.
    fields = stored.model_dump(exclude=_NOT_IDENTIFYING, exclude_defaults=True)
    return fields == present.model_dump(include=set(fields))
