"""A run's folder: its layout, its lock, and the rule for resuming in it."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pitfalls.errors import UsageError
from pitfalls.files import write_atomically
from pitfalls.store.schema import Cell, CellResult, Manifest, TrialKey
from pitfalls.store.versioned import read_versioned, stored_form

DERIVED_NAMES = ("plots", "report.md", "report.html", "summary.csv", "steps.csv", "claims.csv")


def refuse_foreign_files(folder: Path, names: Iterable[str], option: str, own: str) -> None:
    """For a folder without our `own` file, in which these would be overwritten."""
    for name in names:
        if (folder / name).exists():
            raise UsageError(f"{option}: {folder} holds {name} but no {own}. Choose another.")


@dataclass(frozen=True)
class StoredRun:
    path: Path
    manifest: Manifest
    results: dict[str, CellResult]


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def _cell_path(self, cell: Cell) -> Path:
        return self.path / "cells" / f"{cell.id}.json"

    def read_manifest(self) -> Manifest | None:
        path = stored_form(self.path / "run.json")
        return read_versioned(path, Manifest) if path else None

    def read_result(self, cell: Cell) -> CellResult | None:
        path = stored_form(self._cell_path(cell))
        if path is None:
            return None
        result = read_versioned(path, CellResult)
        if result.cell_id != cell.id:
            raise UsageError(f"{path} is damaged: it holds the cell {result.cell_id}")
        for trial in result.trials:
            if not cell.has_place_for(trial):
                name = f"{trial.variant} {trial.kind} {trial.repeat} with seed {trial.seed}"
                raise UsageError(f"{path} is damaged: run.json plans no trial {name}")
        return result

    def write_result(self, cell: Cell, result: CellResult) -> None:
        write_atomically(self._cell_path(cell), result.model_dump_json(), durable=True)

    def write_log(self, cell: Cell, key: TrialKey, text: str) -> str:
        relative_path = f"logs/{cell.id}.{'.'.join(map(str, key))}.log"
        write_atomically(self.path / relative_path, text)
        return relative_path

    def load(self) -> StoredRun:
        manifest = self.read_manifest()
        if manifest is None:
            raise UsageError(f"{self.path / 'run.json'} is missing: {self.path} is not a run")
        results = {cell.id: found for cell in manifest.cells if (found := self.read_result(cell))}
        return StoredRun(self.path, manifest, results)

    @contextmanager
    def claimed_for(self, planned: Manifest) -> Iterator[Manifest]:
        """Lock the folder, and give the manifest in force: the stored one when resuming."""
        with self.locked():
            stored = self.read_manifest()
            if stored is None:
                refuse_foreign_files(self.path, ("cells", *DERIVED_NAMES), "out", "run.json")
                write_atomically(self.path / "run.json", planned.model_dump_json(), durable=True)
            elif difference := _first_difference(stored, planned):
                raise UsageError(
                    f"out: {self.path} holds a different run ({difference}). Choose another out."
                )
            yield stored or planned

    def is_locked(self) -> bool:
        """Not for the process that may hold the lock, which closing the file would release."""
        try:
            import fcntl

            with open(self.path / ".lock", "rb") as file:
                fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB, 1)
        except (ImportError, OSError) as error:
            return isinstance(error, BlockingIOError)
        return False

    @contextmanager
    def locked(self, cell_number: int | None = None) -> Iterator[None]:
        """Byte 0 of the lock file stands for the run, and byte N + 1 for a cluster job on cell N.

        The kernel drops these locks with their process, so `kill -9` leaves none behind.
        """
        import fcntl  # Windows lacks it, and can still read results

        try:
            self.path.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self.path / ".lock", os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            cause = "it is a file" if self.path.is_file() else error.strerror
            raise UsageError(f"out: cannot write to {self.path}: {cause}") from None
        try:
            try:
                if cell_number is None:
                    # Asking for every byte first finds the jobs of a run whose parent has died.
                    fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    fcntl.lockf(descriptor, fcntl.LOCK_UN, 0, 1)
                else:
                    fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, cell_number + 1)
            except OSError as error:
                if error.errno in (errno.EACCES, errno.EAGAIN):
                    raise UsageError(f"out: another run is writing to {self.path}") from None
                raise UsageError(f"out: cannot lock {self.path}: {error.strerror}") from None
            yield
        finally:
            os.close(descriptor)


def _first_difference(stored: Manifest, planned: Manifest) -> str | None:
    for case, source in planned.sources.items():
        if case in stored.sources and stored.sources[case].sha256 != source.sha256:
            return f"the source of {case} has changed"
    if len(stored.cells) != len(planned.cells):
        return f"its config has {len(stored.cells)} cells, this one {len(planned.cells)}"
    for old, new in zip(stored.cells, planned.cells, strict=True):
        for key in Cell.model_fields:
            before, after = getattr(old, key), getattr(new, key)
            if before != after and key not in ("id", "overrides"):
                if key == "spec":
                    return f"the config of {new.case} has changed"
                return f"its config has {key}={before}, this one {key}={after}"
    return None
