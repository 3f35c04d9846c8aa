"""`next(iter(loader))` at every step starts the loader's workers anew for one batch."""

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from pitfalls.api import Run, Steps
from pitfalls.cases._common import CLASSES, mlp, sgd, train_step


def build(
    run: Run, *, persistent_workers: bool = False
) -> tuple[nn.Module, torch.optim.SGD, DataLoader[tuple[Tensor, ...]]]:
    count = max(run.params.samples, run.batch_size * run.step_count)
    loader = DataLoader(
        TensorDataset(torch.randn(count, 64), torch.randint(CLASSES, (count,))),
        run.batch_size,
        shuffle=True,
        num_workers=run.params.workers,
        persistent_workers=persistent_workers,
        multiprocessing_context="fork",
    )
    model = mlp(64, 256, 2).to(run.device)
    return model, sgd(model), loader


def buggy(run: Run) -> Steps:
    model, optimizer, loader = build(run)
    for _ in run.steps():
        with run.phase("load"):
            batch = next(iter(loader))  # new workers and a new shuffle each time
        yield train_step(run, model, optimizer, batch)


def fixed(run: Run) -> Steps:
    model, optimizer, loader = build(run)
    batches = iter(loader)
    for _ in run.steps():
        with run.phase("load"):
            batch = next(batches)
        yield train_step(run, model, optimizer, batch)


def persistent_workers(run: Run) -> Steps:
    model, optimizer, loader = build(run, persistent_workers=True)
    for _ in run.steps():
        with run.phase("load"):
            batch = next(iter(loader))  # still a new shuffle, and prefetched batches go to waste
        yield train_step(run, model, optimizer, batch)
