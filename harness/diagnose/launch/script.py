"""Runs the script as it would run by itself, and keeps an eye on its processes from outside."""

import math
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from pitfalls.capture.startup import variables_for_children
from pitfalls.diagnose.launch.family import POLL_S, Family, is_running
from pitfalls.diagnose.launch.relay import RELAYED, Relay
from pitfalls.diagnose.launch.target import Target
from pitfalls.errors import UsageError
from pitfalls.signals import end_with_parent, handling, stop_signals
from pitfalls.store.diagnosis_folder import DiagnosisFolder, Launch

_STOP_GRACE_S = 5.0
_LAST_STEP_S = 10.0
"""For how long past --seconds a step may go on."""


@dataclass(frozen=True)
class Unattended:
    """How a comparison runs a script: with no terminal, and leaving no process behind."""

    log: IO[bytes]
    settings: dict[str, object]
    """For the watch."""
    deadline_s: float
    """On the monotonic clock."""
    observe: Callable[[Family], None]


@dataclass(frozen=True)
class Ended:
    wall_s: float
    was_interrupted: bool
    """We were told to stop meanwhile. The script may have caught that, and ended well."""
    was_late: bool


@contextmanager
def scratch_folder() -> Iterator[Path]:
    # A child that outlives the script may still be writing there.
    with tempfile.TemporaryDirectory(prefix="pitfalls-", ignore_cleanup_errors=True) as name:
        yield Path(name)


def _end_s(launch: Launch, started_s: float) -> float:
    return started_s + launch.unwatched_s + (launch.time_limit_s or math.inf)


def _start(
    target: Target,
    folder: DiagnosisFolder,
    launch: Launch,
    started_s: float,
    unattended: Unattended | None,
    is_kept: bool,
) -> "subprocess.Popen[bytes]":
    settings: dict[str, object] = {
        "folder": str(folder.path.resolve()),
        "start_folder": target.folder,
        "step_limit": launch.step_limit,
        "watches_from_s": started_s + launch.unwatched_s if launch.unwatched_s else 0,
        "stops_at_s": _end_s(launch, started_s),
        "is_kept": is_kept,
        **(unattended.settings if unattended else {}),
    }
    inherited = {**os.environ, **target.environment}
    log = unattended.log if unattended else None
    try:
        return subprocess.Popen(
            target.command,
            cwd=target.folder,
            env=inherited | variables_for_children(settings, inherited, target.moved),
            stdin=subprocess.DEVNULL if log else None,
            stdout=log,
            stderr=log,
            close_fds=False,
            preexec_fn=end_with_parent,
        )
    except OSError as error:
        raise UsageError(f"cannot run {target.command[0]}: {error.strerror}") from None


def run_script(
    target: Target,
    folder: DiagnosisFolder,
    launch: Launch,
    unattended: Unattended | None = None,
    *,
    is_kept: bool = False,
    on_poll: Callable[[], None] = lambda: None,
) -> Ended:
    """What comes of it goes into `launch` and the folder."""
    with closing(Relay(target.command)) as relay:
        started_s = time.monotonic()
        child = _start(target, folder, launch, started_s, unattended, is_kept)
        with handling(RELAYED, relay.hear):
            launch.pid, launch.is_running = child.pid, True
            folder.write_launch(launch)
            family = Family(child.pid, folder)
            stopped_s, is_late = None, False
            while True:
                with suppress(subprocess.TimeoutExpired):
                    launch.exit_code = child.wait(POLL_S / 2 if unattended else POLL_S)
                now_s = time.monotonic()
                family.poll()
                if launch.exit_code is not None:
                    launch.is_running = False
                    break
                relay.pass_on(family.root, family.members)
                if unattended:
                    unattended.observe(family)
                    if now_s > unattended.deadline_s and not is_late:
                        is_late, stopped_s = True, now_s
                        family.send(signal.SIGINT)
                is_overdue = now_s > _end_s(launch, started_s) + _LAST_STEP_S
                if is_overdue and not (stopped_s or folder.stopped_pids()):
                    launch.was_late, stopped_s = True, now_s
                    family.send(signal.SIGINT)
                on_poll()
                # The others may wait for ever for a child or a thread that --steps has ended.
                if any(pid is None or not is_running(pid) for pid in folder.stopped_pids()):
                    stopped_s = stopped_s or now_s
                if stopped_s and (waited_s := now_s - stopped_s) > _STOP_GRACE_S:
                    family.send(signal.SIGTERM if waited_s < 2 * _STOP_GRACE_S else signal.SIGKILL)
            launch.outliving, launch.unwatched = family.outliving(), family.unwatched()
            folder.write_launch(launch)
            if unattended:
                family.send(signal.SIGTERM)
    return Ended(now_s - started_s, not relay.heard.isdisjoint(stop_signals()), is_late)
