"""A diagnosis on disk: how the script ended, and one recording for each of its processes."""

import json
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from pitfalls.errors import UsageError, describe_invalid
from pitfalls.files import write_atomically
from pitfalls.store.folder import RunFolder, refuse_foreign_files
from pitfalls.store.privacy import as_unicode
from pitfalls.store.records import (
    Record,
    autograd,
    compiler,
    coverage,
    data,
    frameworks,
    heap,
    memory,
    operators,
    process,
    time,
    timed,
)
from pitfalls.store.records.location import Location
from pitfalls.store.records.process import Header, LoopDropped, LoopFound, LoopKind
from pitfalls.store.records.writer import (
    CUT_SUFFIX,
    PROCESSES_FOLDER,
    RECORDING_VERSION,
    SNAPSHOT_SUFFIX,
    STOP_SUFFIX,
)
from pitfalls.store.versioned import check_version, read_versioned

_R = TypeVar("_R", bound=Record)
_TOPICS = (
    *(autograd, compiler, coverage, data, frameworks),
    *(heap, memory, operators, process, time, timed),
)
RECORD_TYPES = {
    x.tag: x for topic in _TOPICS for x in vars(topic).values() if x in Record.__subclasses__()
}
REPORT_NAME = "report.json"
PAGE_NAME = "report.html"


class Accepted(BaseModel):
    """The findings that the user wants to hear no more of."""

    ignore: list[str] = []
    min_time_share: float = 0
    min_peak_bytes: int = 0
    min_growth_bytes_per_step: int = 0


class Excerpt(BaseModel):
    """The source around a finding's line."""

    first_line: int
    lines: list[str]
    ignore: list[str] = []
    """The kinds that a comment there accepts."""


class Launch(BaseModel):
    """What the command saw from outside."""

    format_version: int = RECORDING_VERSION
    step_limit: int = 0
    time_limit_s: float = 0
    unwatched_s: float = 0
    """At the script's start."""
    was_late: bool = False
    """It took no step at its time limit, and was stopped by signals."""
    is_running: bool = Field(default=False, exclude=True)
    pid: int | None = None
    exit_code: int | None = None
    """None if the command itself was killed."""
    unwatched: list[str] = []
    """The programs that loaded torch and left no recording."""
    outliving: list[int] = []
    """The watched processes that were still running at the end."""
    target: str | None = None
    """The script's name, without its arguments, which can hold secrets."""
    machine: str | None = None
    accepted: Accepted = Accepted()
    excerpts: dict[str, Excerpt] = {}
    """By `file:line`."""

    def excerpt_at(self, location: Location | None) -> Excerpt | None:
        return (
            self.excerpts.get(as_unicode(f"{location.file}:{location.line}")) if location else None
        )


@dataclass(frozen=True)
class Recording:
    pid: int
    records: Sequence[Record]
    is_cut: bool = False
    """Its process could not write all that it measured."""

    @cached_property
    def _by_type(self) -> dict[type, tuple[Any, ...]]:
        index: defaultdict[type, dict[object, Record]] = defaultdict(dict)
        for number, record in enumerate(self.records):
            key = tuple(getattr(record, x) for x in record.by)
            index[type(record)][key if record.keeps == "latest" else number] = record
        return {kind: tuple(records.values()) for kind, records in index.items()}

    def of(self, kind: type[_R]) -> tuple[_R, ...]:
        """Without those that a later one has replaced."""
        return self._by_type.get(kind, ())

    def last(self, kind: type[_R]) -> _R | None:
        return next(reversed(self.of(kind)), None)

    @cached_property
    def loop_kinds(self) -> dict[int, LoopKind]:
        """By loop, without those that turned out to be parts of a step."""
        dropped = {record.loop for record in self.of(LoopDropped)}
        return {x.loop: x.kind for x in self.of(LoopFound) if x.loop not in dropped}


@cache
def _adapter(name: str) -> TypeAdapter[Any]:
    return TypeAdapter(RECORD_TYPES[name])


def read_recording(path: Path) -> Recording | None:
    """A kill can leave half a line at the end, or nothing at all."""
    lines = path.read_bytes().splitlines()
    records: list[Record] = []
    for number, line in enumerate(lines, 1):
        try:
            name, fields = json.loads(line)
            if number == 1:
                check_version(path, fields.get("format_version"), RECORDING_VERSION)
            records.append(_adapter(name).validate_python(fields))
        except ValidationError as error:
            raise UsageError(f"{path}:{number} is damaged: {describe_invalid(error)}") from None
        except (ValueError, TypeError, KeyError, AttributeError):
            if number < len(lines) and line.strip():
                raise UsageError(f"{path}:{number} is damaged: it is no record") from None
    if not records:
        return None
    if not isinstance(records[0], Header):
        raise UsageError(f"{path} is damaged: it has no header")
    return Recording(records[0].pid, tuple(records), path.name.endswith(CUT_SUFFIX))


@dataclass(frozen=True)
class DiagnosisFolder:
    path: Path

    @property
    def _launch_path(self) -> Path:
        return self.path / "diagnosis.json"

    @property
    def _processes(self) -> Path:
        return self.path / PROCESSES_FOLDER

    def exists(self) -> bool:
        return self._launch_path.is_file()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Locks the folder, and clears an earlier diagnosis out of it."""
        if not self.exists():
            names = ("run.json", PROCESSES_FOLDER, REPORT_NAME, PAGE_NAME)
            refuse_foreign_files(self.path, names, "--out", "diagnosis")
        with RunFolder(self.path).locked():
            self.write_launch(Launch())
            shutil.rmtree(self._processes, ignore_errors=True)
            for name in (REPORT_NAME, PAGE_NAME):
                (self.path / name).unlink(missing_ok=True)
            self._processes.mkdir()
            yield

    def write_launch(self, launch: Launch) -> None:
        write_atomically(self._launch_path, launch.model_dump_json(indent=1) + "\n")

    def _recording_paths(self) -> list[Path]:
        return sorted(self._processes.glob("*-*.jsonl"))

    def allocator_snapshots(self) -> list[Path]:
        """For torch's own viewer. Nothing here opens them."""
        return sorted(self._processes.glob(f"*{SNAPSHOT_SUFFIX}"))

    def recorded_pids(self) -> set[int]:
        names = (path.name.partition(".")[0].partition("-")[2] for path in self._recording_paths())
        return {int(name) for name in names if name.isdecimal()}

    def stopped_pids(self) -> list[int | None]:
        """Of the processes that reached --steps. None for one that goes on in other threads."""
        names = (
            path.name.removesuffix(STOP_SUFFIX) for path in self._processes.glob(f"*{STOP_SUFFIX}")
        )
        return [int(name) if name else None for name in names]

    def load(self) -> tuple[Launch, list[Recording]]:
        launch = read_versioned(self._launch_path, Launch, RECORDING_VERSION)
        if not self._processes.is_dir():
            raise UsageError(f"{self._processes} is missing")
        return launch, list(filter(None, map(read_recording, self._recording_paths())))
