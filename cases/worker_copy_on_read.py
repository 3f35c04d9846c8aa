"""Forked loader workers copy a Python list page by page, just by reading it."""

import gc
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from pitfalls.api import Run, Steps
from pitfalls.cases._common import CLASSES, Batch, mlp, sgd, train_step

FEATURES = 16


class Annotations(Dataset[tuple[list[float], int]]):
    def __init__(self, rows: list[list[float]] | NDArray[np.float64]) -> None:
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[list[float], int]:
        return list(self.rows[index]), index % CLASSES


def collate(samples: list[tuple[list[float], int]]) -> Batch:
    rows, labels = zip(*samples, strict=True)
    return torch.from_numpy(np.array(rows, dtype=np.float32)), torch.tensor(labels)


def read_table(run: Run) -> NDArray[np.float64]:
    return np.random.default_rng(run.seed).random((run.params.rows, FEATURES))


def build(
    run: Run, rows: Any
) -> tuple[nn.Module, torch.optim.SGD, Iterator[tuple[Tensor, Tensor]]]:
    order = torch.randint(len(rows), (run.step_count, run.batch_size)).tolist()
    loader = DataLoader(
        Annotations(rows),
        batch_sampler=order,
        collate_fn=collate,
        num_workers=run.params.workers,
        multiprocessing_context="fork",
    )
    model = mlp(FEATURES, 64, 1).to(run.device)
    return model, sgd(model), iter(loader)


def buggy(run: Run) -> Steps:
    rows = read_table(run).tolist()  # reading an object writes to its reference count
    model, optimizer, batches = build(run, rows)
    for batch in run.steps(batches):
        yield train_step(run, model, optimizer, batch)


def fixed(run: Run) -> Steps:
    rows = read_table(run)
    model, optimizer, batches = build(run, rows)
    for batch in run.steps(batches):
        yield train_step(run, model, optimizer, batch)


def gc_freeze(run: Run) -> Steps:
    rows = read_table(run).tolist()  # reading an object writes to its reference count
    gc.freeze()
    model, optimizer, batches = build(run, rows)
    for batch in run.steps(batches):
        yield train_step(run, model, optimizer, batch)
