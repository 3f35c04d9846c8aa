"""The fork server: imports torch once, then starts and supervises one worker per order.

It reads orders on stdin and answers on stdout. When stdin closes, for whatever reason the parent
has gone, it kills the worker and all that it started, and ends. It does no tensor work and never
touches a device, because neither survives a fork.
"""

import ctypes
import gc
import json
import os
import resource
import select
import shutil
import signal
import sys
import time
from contextlib import suppress
from dataclasses import asdict
from typing import NoReturn

import psutil

from pitfalls.run.capacity import free_memory_bytes
from pitfalls.run.guard import family_bytes
from pitfalls.run.messages import MAX_LOG_BYTES, Ending, Order, become_fresh_worker
from pitfalls.signals import end_with_parent

_WATCH_INTERVAL_S = 0.1
_FLOOD_INTERVAL_S = 0.002
_LOG_FLOOD_BYTES = 2**20
_PR_SET_CHILD_SUBREAPER = 36
# A worker with ranks keeps the time itself, and needs this long to ask each where it hangs.
_RANKS_GRACE_S = 30


def _become_worker(order: Order, spool: int, log: int, forks: bool) -> NoReturn:
    os.setpgid(0, 0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(log, 1)
    os.dup2(log, 2)
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    end_with_parent()
    if forks:
        from pitfalls.run.worker import work

        work(order, spool, forks=True)
    become_fresh_worker(order, spool)


def busy_cpu_s() -> float:
    times = psutil.cpu_times()
    return float(times.user + times.nice + times.system + getattr(times, "steal", 0.0))


def _cut_log(log: int) -> None:
    """Keep only the tail of a long log. The worker appends, so it goes on after that."""
    tail = os.pread(log, MAX_LOG_BYTES, os.fstat(log).st_size - MAX_LOG_BYTES)
    with suppress(OSError):
        os.ftruncate(log, 0)
        os.write(log, tail)


def _signal_group(pid: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, number)


def _end_orphans() -> None:
    """Those that left the worker's process group. On Linux they have become our children."""
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            children = psutil.Process().children()
            killed = []
            for child in children:
                with suppress(psutil.Error):  # as when it runs as another user
                    child.kill()
                    killed.append(child.pid)
            if not killed:
                return
            for pid in killed:
                os.waitpid(pid, 0)


def _supervise(pid: int, order: Order, wakeups: int, log: int, idle_bytes: int) -> Ending:
    started_s, busy_before_s = time.monotonic(), busy_cpu_s()
    stopped_for: str | None = None
    aborted_s, interval_s, floods = None, _WATCH_INTERVAL_S / 2, False
    limit_s = order.timeout_s + (_RANKS_GRACE_S if order.ranks else 0)
    try:
        while True:
            finished, status, usage = os.wait4(pid, os.WNOHANG | os.WUNTRACED * floods)
            if finished and os.WIFSTOPPED(status):
                _cut_log(log)
                _signal_group(pid, signal.SIGCONT)
            elif finished:
                break
            readable, _, _ = select.select([0, wakeups], [], [], interval_s)
            if 0 in readable:
                raise SystemExit
            if wakeups in readable:
                os.read(wakeups, 512)
            if floods := os.fstat(log).st_size >= _LOG_FLOOD_BYTES:
                _signal_group(pid, signal.SIGSTOP)  # what it wrote during a cut would be lost
            interval_s = _FLOOD_INTERVAL_S if floods else min(_WATCH_INTERVAL_S, 2 * interval_s)
            if aborted_s is not None:
                if time.monotonic() - aborted_s > _WATCH_INTERVAL_S:
                    os.kill(pid, signal.SIGKILL)
            elif time.monotonic() - started_s > limit_s and not stopped_for:
                # First an abort, on which faulthandler logs where the worker hung.
                os.kill(pid, signal.SIGABRT)
                stopped_for, aborted_s = "timeout", time.monotonic()
            elif order.guard and not stopped_for:
                stopped_for = order.guard.check(free_memory_bytes(), idle_bytes)
                if stopped_for:
                    os.kill(pid, signal.SIGKILL)
    finally:
        _signal_group(pid, signal.SIGKILL)
        with suppress(ChildProcessError):
            os.waitpid(pid, 0)
        _end_orphans()
    others_s = busy_cpu_s() - busy_before_s - usage.ru_utime - usage.ru_stime
    other_cpu_cores = round(max(0.0, others_s) / (time.monotonic() - started_s), 2)
    return Ending(os.waitstatus_to_exitcode(status), stopped_for, usage.ru_majflt, other_cpu_cores)


def serve(spool: int, log: int, forks: bool) -> None:
    answers = os.dup(1)
    os.dup2(2, 1)  # so that a library's print cannot garble an answer
    if forks:
        from pitfalls.run.worker import preload

        preload()
    gc.collect()
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)  # free pages that stay resident would hide a small peak
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    idle_bytes = family_bytes()
    wakeups, wakeup_writer = os.pipe()
    os.set_blocking(wakeup_writer, False)
    signal.set_wakeup_fd(wakeup_writer)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    os.write(answers, b"{}\n")
    for line in sys.stdin.buffer:
        order = Order(**json.loads(line))
        gc.collect(1)  # every worker starts with the same counts in its young generations
        pid = os.fork()
        if pid == 0:
            os.close(answers)
            _become_worker(order, spool, log, forks)
        with suppress(OSError):
            os.setpgid(pid, pid)  # as the worker does too: whichever runs first
        ending = _supervise(pid, order, wakeups, log, idle_bytes)
        os.write(answers, json.dumps(asdict(ending)).encode() + b"\n")


if __name__ == "__main__":
    with suppress(BrokenPipeError, SystemExit):
        serve(int(sys.argv[1]), int(sys.argv[2]), forks=sys.argv[3] == "fork")
    shutil.rmtree(sys.argv[4], ignore_errors=True)  # the parent's job, unless it was killed
    os._exit(0)
