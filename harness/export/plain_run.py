"""Stands in for `pitfalls.api` in an exported script. It is copied there, and never imported."""

import itertools
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any

import torch

Steps = Iterator[torch.Tensor | float | None]


class Run:
    """What a variant gets. It is a generator, and yields its loss once per step."""

    def __init__(self, settings: dict[str, Any], device: torch.device, rank: int) -> None:
        self.device, self.rank, self.ranks = device, rank, settings.get("ranks", 1)
        self.batch_size, self.step_count = settings["batch_size"], settings["steps"]
        self.seed, self.workload = settings["seed"], settings["workload"]
        self.params = SimpleNamespace(**settings["params"])
        self.recorded: dict[str, torch.Tensor | float] = {}
        self.steps_done = 0
        self.step_started_s: float | None = None

    def steps(self, items: Iterable[Any] | None = None) -> Iterator[Any]:
        self.step_started_s = self.step_started_s or time.perf_counter()  # the set-up ends here
        remaining = range(self.steps_done, self.step_count)
        return iter(remaining) if items is None else itertools.islice(items, len(remaining))

    def phase(self, name: str) -> AbstractContextManager[None]:
        return nullcontext()

    def record(self, name: str, value: torch.Tensor | float) -> None:
        self.recorded[name] = value.detach() if isinstance(value, torch.Tensor) else value
