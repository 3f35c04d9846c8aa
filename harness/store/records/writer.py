"""Appends records to a process's file of JSON lines."""

import json
import os
import time

from pitfalls.store.records import Record
from pitfalls.store.records.process import Header

RECORDING_VERSION = 3
PROCESSES_FOLDER = "processes"
SNAPSHOT_SUFFIX = ".pickle"
STOP_SUFFIX = ".stopped"
CUT_SUFFIX = ".cut.jsonl"
_encode = json.JSONEncoder(separators=(",", ":"), default=vars).encode


def _line(record: Record) -> bytes:
    return f"{_encode([record.tag, record])}\n".encode()


class RecordingWriter:
    """Holds no descriptor between writes: the script may close, count or run out of them."""

    def __init__(self, folder: str) -> None:
        self._stem = os.path.join(folder, PROCESSES_FOLDER, f"{time.time_ns()}-{os.getpid()}")
        self._pending = bytearray()
        self.created_s = time.monotonic()
        self.add(Header(RECORDING_VERSION, os.getpid()))

    def add(self, record: Record) -> None:
        self._pending += _line(record)

    @property
    def has_pending(self) -> bool:
        return bool(self._pending)

    def flush(self) -> None:
        """What an OSError leaves unwritten goes out with the next flush."""
        if self._pending:
            self._append(self._pending, os.O_CREAT)

    def write_now(self, record: Record) -> None:
        """For another thread. It fails unless a flush has begun the file with its header."""
        self._append(bytearray(_line(record)), 0)

    def _append(self, lines: bytearray, flags: int) -> None:
        descriptor = os.open(f"{self._stem}.jsonl", os.O_WRONLY | os.O_APPEND | flags, 0o666)
        try:
            while lines:
                del lines[: os.write(descriptor, lines)]
        finally:
            os.close(descriptor)

    def replace_allocator_snapshot(self, content: bytes) -> None:
        with open(f"{self._stem}.new", "wb") as file:
            file.write(content)
        os.replace(f"{self._stem}.new", self._stem + SNAPSHOT_SUFFIX)

    def announce_stop(self, ending_pid: int | None) -> None:
        """Tells the command, which ends what is left once that process has gone."""
        name = os.path.join(os.path.dirname(self._stem), f"{ending_pid or ''}{STOP_SUFFIX}")
        os.close(os.open(name, os.O_WRONLY | os.O_CREAT, 0o666))

    def mark_if_cut(self) -> None:
        """Renaming needs neither space nor a descriptor."""
        if self._pending:
            os.rename(f"{self._stem}.jsonl", self._stem + CUT_SUFFIX)
