"""A comparison of two scripts on disk. docs/result-format.md describes each field."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pitfalls.catalogue.spec import Strict
from pitfalls.errors import UsageError
from pitfalls.store.files import read_versioned, write_atomically
from pitfalls.store.folder import DERIVED_NAMES, RunFolder
from pitfalls.store.schema import Environment, Trial

COMPARISON_VERSION = 1
SIDES = ("before", "after")
PLOT_COLUMNS = {
    "step_time": "time_s",
    "peak": "peak_bytes",
    "growth": "memory_bytes",
    "loss": "loss",
}


class Found(Strict):
    kind: str
    where: str | None
    code: str | None
    cost: str
    is_silenced: bool = False


class Look(Strict):
    """One run under `diagnose`."""

    findings: list[Found]
    could_tell: bool


class Failure(Strict):
    status: Literal["oom", "crashed"]
    cause: str


class Script(Strict):
    name: str
    looks: list[Look] = []
    failure: Failure | None = None


class ScriptComparison(Strict):
    """comparison.json: replaced whole after each run of a script."""

    format_version: int = COMPARISON_VERSION
    created: str
    command: str
    diff: str
    before: Script
    after: Script
    environment: Environment
    threads: int | None = None
    trials: list[Trial] = []
    """Only those that finished."""

    @property
    def scripts(self) -> dict[str, Script]:
        return dict(zip(SIDES, (self.before, self.after), strict=True))


@dataclass(frozen=True)
class ComparisonFolder:
    path: Path

    @property
    def _file(self) -> Path:
        return self.path / "comparison.json"

    def exists(self) -> bool:
        return self._file.is_file()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Locks the folder, and clears an earlier comparison's report out of it."""
        for name in () if self.exists() else ("run.json", "changes.csv", *DERIVED_NAMES):
            if (self.path / name).exists():
                raise UsageError(
                    f"--out: {self.path} holds {name} and no comparison. Choose another."
                )
        with RunFolder(self.path).locked():
            plots = (f"plots/{x}.{kind}" for x in PLOT_COLUMNS for kind in ("svg", "png", "pdf"))
            for name in ("changes.csv", *DERIVED_NAMES, *plots):
                if (self.path / name).is_file():
                    (self.path / name).unlink()
            yield

    def write(self, comparison: ScriptComparison) -> None:
        write_atomically(self._file, comparison.model_dump_json(), durable=True)

    def load(self) -> ScriptComparison:
        return read_versioned(self._file, ScriptComparison, COMPARISON_VERSION)
