"""Gives the script each signal once: those that only we got, and none that it got itself."""

import os
import signal
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import suppress

import psutil

RELAYED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_DELIVERY_S = 0.2


def _hear_every_signal() -> None:
    for number in RELAYED:
        signal.signal(number, signal.SIG_DFL)


class Relay:
    """A signal does not say who else got it. So an idle witness stands beside the script, with
    its process group and the words of its command, and dies of whatever is aimed at both.
    """

    def __init__(self, command: Sequence[str]) -> None:
        self.heard: set[int] = set()
        self._command = command
        self._pending: set[int] = set()
        self._witness = self._new_witness()

    def _new_witness(self) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            ["/bin/sh", "-c", "read line", *self._command],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            preexec_fn=_hear_every_signal,
        )

    def close(self) -> None:
        self._witness.kill()
        self._witness.communicate()

    def hear(self, number: int, _frame: object) -> None:
        self._pending.add(number)
        self.heard.add(number)

    def pass_on(self, script: psutil.Process, family: Iterable[psutil.Process]) -> None:
        if not self._pending and self._witness.poll() is None:
            return
        with suppress(subprocess.TimeoutExpired):
            self._witness.wait(_DELIVERY_S)
        numbers, self._pending = self._pending, set()
        if was_for_all := self._witness.returncode is not None:
            self.close()
            self._witness = self._new_witness()
        if (group := _group_of(script)) is None or (was_for_all and group == os.getpgrp()):
            return
        for number in numbers:
            # As Ctrl-C does, since a shell does not hand it on to the program that it waits for.
            for process in family if number == signal.SIGINT else [script]:
                with suppress(psutil.Error):
                    if _group_of(process) == group:
                        process.send_signal(number)


def _group_of(process: psutil.Process) -> int | None:
    with suppress(OSError):
        return os.getpgid(process.pid)
    return None
