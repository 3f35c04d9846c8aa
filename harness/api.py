"""All that a case author sees. See docs/own-cases.md.

A variant is a generator that takes a `Run` and yields once per step:

    def buggy(run: Run) -> Steps:
        model, batches = build(run)
        for batch in run.steps(batches):
            with run.phase("forward"):
                loss = model(batch)
            yield loss
"""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Protocol, TypeVar, overload

import torch

__all__ = ["Run", "Steps"]

Steps = Iterator[torch.Tensor | float | None]
"""What a variant returns. Each step yields its loss, or nothing."""

_Item = TypeVar("_Item")


class Run(Protocol):
    """One trial's settings and instruments. torch, NumPy and `random` are already seeded."""

    device: torch.device
    batch_size: int
    step_count: int
    seed: int
    workload: str
    rank: int
    ranks: int
    """How many there are. In a case with `ranks`, the default process group is ready."""
    params: SimpleNamespace
    """The `params` of the case's YAML, at this run's scale."""

    @overload
    def steps(self) -> Iterator[int]: ...

    @overload
    def steps(self, items: Iterable[_Item]) -> Iterator[_Item]: ...

    def steps(self, items: Iterable[object] | None = None) -> Iterator[object]:
        """End the set-up, and give up to `step_count` items, or the step numbers.

        Fetching an item is timed as the phase `load`.
        """

    def phase(self, name: str) -> AbstractContextManager[None]:
        """Time a part of the step. A name used twice in a step adds up."""

    def record(self, name: str, value: torch.Tensor | float) -> None:
        """Keep a number of your own for this step. End the name in `_s`, `_bytes` or `_share`
        to give it a unit. A tensor is read later, so this never waits for the device."""
