"""The ranks of a distributed trial. The worker starts them, watches them and ends them.

A rank that has finished or failed stays alive until then. If it left, its peers would fail on the
closed connection, and hide the first cause.
"""

import os
import select
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

import torch
from torch import distributed

from pitfalls.run.messages import Order, Seat
from pitfalls.signals import end_with_parent

_WATCH_INTERVAL_S = 0.1
_STACK_DUMP_S = 0.1


def oversee(order: Order, become_rank: Callable[[Order], NoReturn]) -> dict[str, Any]:
    """Returns once no rank is left, with what the ranks could not say themselves."""
    assert order.ranks is not None
    reports, report_writer = os.pipe()
    os.set_inheritable(report_writer, True)
    pids: dict[int, int] = {}
    try:
        for rank in range(order.ranks):
            if (pid := os.fork()) == 0:
                end_with_parent()
                become_rank(replace(order, seat=Seat(rank, report_writer)))
            pids[rank] = pid
        return _watch(pids, reports, time.monotonic() + order.timeout_s)
    finally:
        for number in (signal.SIGSTOP, signal.SIGKILL):  # so that none sees another go
            for pid in pids.values():
                os.kill(pid, number)
        for pid in pids.values():
            os.waitpid(pid, 0)


def _watch(pids: dict[int, int], reports: int, deadline_s: float) -> dict[str, Any]:
    running = set(pids)
    while running:
        has_failed = False
        if select.select([reports], [], [], _WATCH_INTERVAL_S)[0]:
            for line in os.read(reports, 65536).splitlines():
                rank, succeeded = map(int, line.split())
                running.discard(rank)
                has_failed |= not succeeded
        if has_failed:
            time.sleep(_WATCH_INTERVAL_S)  # a dying rank closes its sockets before it can be reaped
        for rank, pid in pids.items():
            finished, status = os.waitpid(pid, os.WNOHANG)
            if finished:
                del pids[rank]
                return {"dead_rank": [rank, os.waitstatus_to_exitcode(status)]}
        if has_failed:
            break
        if running and time.monotonic() > deadline_s:
            _log_stacks({rank: pids[rank] for rank in sorted(running)})
            return {"hung_ranks": sorted(running)}
    return {}


def _log_stacks(pids: dict[int, int]) -> None:
    """faulthandler logs a stack on an abort. The others are stopped, so that they stay put."""
    for pid in pids.values():
        os.kill(pid, signal.SIGSTOP)
    for rank, pid in pids.items():
        print(f"Rank {rank} was here:", file=sys.stderr, flush=True)
        os.kill(pid, signal.SIGABRT)
        os.kill(pid, signal.SIGCONT)
        time.sleep(_STACK_DUMP_S)


def join_group(order: Order, device: torch.device) -> None:
    assert order.seat is not None and order.ranks is not None
    rank, count = order.seat.rank, order.ranks
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(count))
    # All ranks share this machine, so nothing need listen beyond it.
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    # torch logs its last 2,000 collectives, and until that log is full it would read as a leak.
    os.environ.setdefault("TORCH_FR_BUFFER_SIZE", "0")
    on_gpu = device.type == "cuda"
    distributed.init_process_group(
        "nccl" if on_gpu else "gloo",
        init_method=f"file://{order.meeting_path}",
        rank=rank,
        world_size=count,
        device_id=device if on_gpu else None,
    )
    distributed.barrier()  # NCCL takes its buffers on first use, which must not count as the case's


def report_and_wait(seat: Seat, *, succeeded: bool) -> NoReturn:
    sys.stdout.flush()
    os.write(seat.report_descriptor, f"{seat.rank} {succeeded:d}\n".encode())
    while True:
        signal.pause()
