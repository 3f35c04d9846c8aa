"""A script's processes, as seen from outside."""

import os
import time
from contextlib import suppress
from pathlib import Path

import psutil

from pitfalls.store.diagnosis_folder import DiagnosisFolder

POLL_S = 0.25
_EXIT_GRACE_S = 3.0
# They load torch's libraries for torch's own ends, and never train.
_TORCH_HELPERS = ("torch/_inductor/compile_worker", "torch_shm_manager", "cdll.LoadLibrary")
_PYTHON_HELPERS = ("multiprocessing.forkserver", "multiprocessing.resource_tracker")


def is_running(pid: int) -> bool:
    with suppress(psutil.Error):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


class Family:
    """The script's processes, and those among them that use torch without a recording."""

    def __init__(self, pid: int, folder: DiagnosisFolder) -> None:
        self.root = psutil.Process(pid)
        self._folder = folder
        self._sightings: dict[int, list[str]] = {}
        self.members = {self.root}

    def poll(self) -> None:
        with suppress(psutil.Error):
            self.members = {x for x in self.members if x.is_running()}
            self.members.update(self.root.children(recursive=True))
        recorded = self._folder.recorded_pids()
        for process in self.members:
            if process.pid not in recorded:
                with suppress(psutil.Error, OSError):
                    self._inspect(process)

    def _inspect(self, process: psutil.Process) -> None:
        words = process.cmdline()
        if any(helper in word for helper in _TORCH_HELPERS for word in words):
            return
        # Only Linux lists what a process has loaded.
        if b"libtorch_python" in Path(f"/proc/{process.pid}/maps").read_bytes():
            shown = " ".join(os.path.basename(word) for word in words[:4] if "\n" not in word)
            self._sightings.setdefault(process.pid, []).append(shown)

    def unwatched(self) -> list[str]:
        """Seen once, it may have been between a fork and the start of another program."""
        recorded = self._folder.recorded_pids()
        seen = self._sightings.items()
        return sorted({x[-1] for pid, x in seen if len(x) > 1 and pid not in recorded})

    def _lingering(self) -> set[int]:
        """Python processes that may be training yet, or may be about to load torch."""
        found = set()
        for pid in {x.pid for x in self.members} | self._folder.recorded_pids():
            with suppress(psutil.Error):
                command = " ".join(psutil.Process(pid).cmdline())
                is_helper = any(name in command for name in (*_TORCH_HELPERS, *_PYTHON_HELPERS))
                if "python" in command.lower() and not is_helper:
                    found.add(pid)
        return found

    def outliving(self) -> list[int]:
        deadline_s = time.monotonic() + _EXIT_GRACE_S
        while (pids := self._lingering()) and time.monotonic() < deadline_s:
            time.sleep(POLL_S)
            self.poll()
        return sorted(pids & self._folder.recorded_pids())

    def send(self, number: int) -> None:
        for process in self.members:
            with suppress(psutil.Error):
                process.send_signal(number)
