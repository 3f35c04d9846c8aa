"""Sees submitit's jobs to their end. Hydra's plugin neither cancels one nor says how it ended."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest import mock

import submitit
from hydra.core.utils import JobReturn, JobStatus

from pitfalls.errors import shortened
from pitfalls.signals import handling, stop_signals

Job = submitit.Job[JobReturn]

_GONE = "GONE"
_ENDINGS = {
    "CANCELLED": "was cancelled",
    "PREEMPTED": "was preempted",
    "OUT_OF_MEMORY": "ran out of the job's memory: raise hydra.launcher.mem_gb",
    "NODE_FAIL": "lost its node",
    "BOOT_FAIL": "lost its node",
    "DEADLINE": "missed its deadline",
    "FAILED": "failed before it had a result",
    "COMPLETED": "left no result: is out on a shared file system?",
    _GONE: "was cancelled or killed",
}
_RESULT_POLL_S = 0.5
_LONGEST_QUEUE_POLL_S = 30
_FILE_SYSTEM_LAG_S = 15


@contextmanager
def supervising_jobs(timeout_min: int) -> Iterator[list[str | None]]:
    """Gives a list that gets, for each job in turn, what went wrong with it, or None."""
    problems: list[str | None] = []
    map_array = submitit.Executor.map_array
    timed_out = f"ran out of time: raise hydra.launcher.timeout_min (now {timeout_min})"

    def submit_and_wait(executor: submitit.Executor, *arguments: Any) -> list[SimpleNamespace]:
        stops: list[int] = []
        # A stop is put off until the jobs are known. Local ones get a process group to be ended by.
        with handling(stop_signals(), lambda number, _: stops.append(number)):
            with mock.patch("subprocess.Popen", partial(subprocess.Popen, start_new_session=True)):
                jobs: list[Job] = map_array(executor, *arguments)
            canceller = _start_canceller(jobs)
        with canceller:
            if stops:
                raise KeyboardInterrupt
            states = _wait_for(jobs)
            canceller.communicate(b"\n")
        problems.extend(_problem(job, states, timed_out) for job in jobs)
        # Hydra would end the sweep at a job that failed, with other cells still to run.
        completed = JobReturn(status=JobStatus.COMPLETED)
        return [SimpleNamespace(results=lambda: [completed]) for _ in jobs]

    with mock.patch.object(submitit.Executor, "map_array", submit_and_wait):
        yield problems


def _array_id(jobs: list[Job]) -> str:
    return jobs[0].job_id.partition("_")[0]


def _start_canceller(jobs: list[Job]) -> "subprocess.Popen[bytes]":
    """It cancels the jobs if its input closes with no line, as it does after `kill -9` too."""
    if isinstance(jobs[0], submitit.SlurmJob):
        cancel = ["scancel", _array_id(jobs)]
    else:
        cancel = ["kill", "-s", "KILL", "--", *(f"-{job.job_id}" for job in jobs)]
    return subprocess.Popen(
        ["sh", "-c", 'read -r line || "$@"', "sh", *cancel],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _has_result(job: Job) -> bool:
    with suppress(OSError):
        os.listdir(job.paths.folder)  # or NFS answers from its cache
    return job.paths.result_pickle.exists()


def _wait_for(jobs: list[Job]) -> dict[str, str]:
    """Returns the last known state of each job."""
    started_s = time.monotonic()
    next_poll_s = started_s + 2
    states: dict[str, str] = {}
    ended_s: dict[str, float] = {}
    waiting = jobs
    while waiting:
        time.sleep(_RESULT_POLL_S)
        now_s = time.monotonic()
        if now_s >= next_poll_s:
            states = _states(jobs) or states
            # Ever less often, since a cluster's controller serves everybody.
            next_poll_s = now_s + min(_LONGEST_QUEUE_POLL_S, 2 + (now_s - started_s) / 10)
        for job_id, state in states.items():
            if state in _ENDINGS or state == "TIMEOUT":
                ended_s.setdefault(job_id, now_s + _FILE_SYSTEM_LAG_S * (state == "COMPLETED"))
        waiting = [
            job
            for job in waiting
            if now_s < ended_s.get(job.job_id, float("inf")) and not _has_result(job)
        ]
    return states


def _states(jobs: list[Job]) -> dict[str, str] | None:
    """None if Slurm does not answer. submitit asks `sacct`, which needs accounting."""
    if not isinstance(jobs[0], submitit.SlurmJob):
        return {job.job_id: _GONE if job.done() else "RUNNING" for job in jobs}
    options = ["--noheader", "--all", "--array", "--states=all", "--format=%i %T"]
    done = subprocess.run(
        ["squeue", *options, f"--jobs={_array_id(jobs)}"],
        capture_output=True,
        text=True,
        # The user's own defaults could filter these jobs out.
        env={name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")},
        check=False,
    )
    if done.returncode and "Invalid job id" not in done.stderr:
        return None
    listed = dict(line.partition(" ")[::2] for line in done.stdout.splitlines())
    return {job.job_id: listed.get(job.job_id, _GONE) for job in jobs}


def _problem(job: Job, states: dict[str, str], timed_out: str) -> str | None:
    if not _has_result(job):
        return _ENDINGS.get(states[job.job_id], timed_out)
    try:
        _ = job.results()[0].return_value
    except Exception as error:  # whatever the job raised
        if "Job not requeued because: timed-out" in str(error):
            return timed_out
        trace = str(error).partition("\n----------------------\nYou can check")[0]
        last_line = trace.strip().rpartition("\n")[2]
        return f"failed: {shortened(last_line, 300)}"
    return None
