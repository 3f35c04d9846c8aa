"""Appends records to a process's file of JSON lines."""

import json
import os
import time

from pitfalls.store.records import Record
from pitfalls.store.records.compaction import compacted
from pitfalls.store.records.process import Header

RECORDING_VERSION = 3
PROCESSES_FOLDER = "processes"
SNAPSHOT_SUFFIX = ".pickle"
STOP_SUFFIX = ".stopped"
CUT_SUFFIX = ".cut.jsonl"
_LEAST_COMPACTED_BYTES = 2 * 2**20
_encode = json.JSONEncoder(separators=(",", ":"), default=vars).encode


def _line(record: Record) -> bytes:
    return f"{_encode([record.tag, record])}\n".encode()


class RecordingWriter:
    """Holds no descriptor between writes: the script may close, count or run out of them."""

    def __init__(self, folder: str) -> None:
        self._stem = os.path.join(folder, PROCESSES_FOLDER, f"{time.time_ns()}-{os.getpid()}")
        self._pending = bytearray()
        self._written_bytes, self._most_bytes = 0, _LEAST_COMPACTED_BYTES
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
        if self._written_bytes > self._most_bytes:
            self._compact()

    def _compact(self) -> None:
        self._most_bytes = 2 * self._written_bytes  # in case the disk is full
        with open(f"{self._stem}.jsonl", "rb") as file:
            before = file.readlines()
        lines = compacted(before)
        with open(f"{self._stem}.new", "wb") as file:
            file.writelines(lines)
        # The other thread may have written meanwhile.
        if os.path.getsize(f"{self._stem}.jsonl") == sum(map(len, before)):
            os.replace(f"{self._stem}.new", f"{self._stem}.jsonl")
            self._written_bytes = sum(map(len, lines))
            self._most_bytes = max(_LEAST_COMPACTED_BYTES, 2 * self._written_bytes)

    def write_now(self, record: Record) -> None:
        """For another thread. It fails unless a flush has begun the file with its header."""
        self._append(bytearray(_line(record)), 0)

    def _append(self, lines: bytearray, flags: int) -> None:
        descriptor = os.open(f"{self._stem}.jsonl", os.O_WRONLY | os.O_APPEND | flags, 0o666)
        try:
            while lines:
                written_bytes = os.write(descriptor, lines)
                del lines[:written_bytes]
                self._written_bytes += written_bytes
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
