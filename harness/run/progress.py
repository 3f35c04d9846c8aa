"""Shows how far a sweep is: a bar on a terminal, plain lines elsewhere."""

from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from pitfalls.store.schema import Cell, Trial


class SweepProgress:
    def __init__(self, trial_count: int) -> None:
        self._console = Console(markup=False, highlight=False, soft_wrap=True)
        self._total = trial_count
        self._done = 0
        self._bar = Progress(
            MofNCompleteColumn(),
            BarColumn(bar_width=20),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            auto_refresh=False,  # a refresh thread would compete with the trial
            transient=True,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("importing torch", total=trial_count)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()

    def trial_done(self, cell: Cell, trial: Trial) -> None:
        name = f"{cell.id} {trial.variant} {trial.kind} {trial.repeat + 1}"
        self._advance(
            1, f"{name}: {trial.status}", important=trial.status != "ok" and not cell.expects(trial)
        )

    def cell_skipped(self, cell: Cell, reason: str) -> None:
        self._advance(cell.trial_count, f"{cell.id} skipped: {reason}", important=True)

    def _advance(self, trials: int, line: str, *, important: bool) -> None:
        self._done += trials
        self._total = max(self._total, self._done)  # a cell from another machine starts again
        if important or not self._console.is_terminal:
            self._console.print(f"[{self._done}/{self._total}] {line}")
        self._bar.update(
            self._task, completed=self._done, total=self._total, description=line, refresh=True
        )
