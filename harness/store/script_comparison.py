"""A comparison of two scripts on disk. docs/result-format.md describes each field."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pitfalls.catalogue.spec import Strict
from pitfalls.files import write_atomically
from pitfalls.store.folder import DERIVED_NAMES, RunFolder, refuse_foreign_files
from pitfalls.store.schema import Environment, Trial
from pitfalls.store.versioned import read_versioned

COMPARISON_VERSION = 3
SIDES = ("before", "after")
PLOT_COLUMNS = {
    "step_time": "time_s",
    "peak": "peak_bytes",
    "growth": "memory_bytes",
    "loss": "loss",
}
MeasureName = Literal["step_time", "run_time", "peak", "growth"]
Acceptable = Literal[MeasureName, "losses"]


class Found(Strict):
    kind: str
    where: str | None
    code: str | None
    cost: str
    is_silenced: bool = False
    needs: list[str] = []
    """The sources of evidence that it rests on."""
    costs: list[MeasureName] | None = None


class Look(Strict):
    """One run under `diagnose`."""

    findings: list[Found]
    notes: list[Found] = []
    could_tell: bool
    not_checked: dict[str, list[str]] = {}
    """By kind, the sources that it lacked. Empty for a kind that was not checked at all."""

    def could_have_seen(self, found: Found) -> bool:
        lacking = self.not_checked.get(found.kind)
        had_evidence = lacking is None or (bool(lacking) and set(lacking).isdisjoint(found.needs))
        return self.could_tell and had_evidence


class Failure(Strict):
    status: Literal["oom", "crashed"]
    cause: str


class Script(Strict):
    name: str
    looks: list[Look] = []
    failure: Failure | None = None


class TimedTrial(Trial):
    """None is for what an older release did not record."""

    trains: bool | None = None
    was_stopped: bool | None = None
    """By --steps."""
    first_nonfinite_step: int | None = None
    works_ahead: bool | None = None
    """A loader's workers or a GPU go on while the clock stands still."""
    host_peak_bytes: int | None = None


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
    accepted: list[Acceptable] = []
    obstacle: str | None = None
    """Why the scripts cannot be compared, where only their runs could show it."""
    is_out_of_time: bool = False
    trials: list[TimedTrial] = []
    """Only those that finished."""

    @property
    def scripts(self) -> dict[str, Script]:
        return dict(zip(SIDES, (self.before, self.after), strict=True))

    @property
    def has_ended(self) -> bool:
        """No further run could change the verdict. If only before runs out of memory, one can."""
        has_crashed = self.before.failure and self.before.failure.status != "oom"
        return bool(has_crashed or self.after.failure or self.obstacle)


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
        if not self.exists():
            names = ("run.json", "changes.csv", *DERIVED_NAMES)
            refuse_foreign_files(self.path, names, "--out", "comparison")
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
