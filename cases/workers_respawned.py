"""A loader's workers end with each epoch, and the next starts new ones. A step is an epoch."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from pitfalls.api import Run, Steps
from pitfalls.cases._common import mlp, sgd
from pitfalls.cases._epochs import random_table, train_epoch


def build(run: Run) -> tuple[nn.Module, torch.optim.SGD, TensorDataset]:
    model = mlp(run.params.width, run.params.width, 2).to(run.device)
    return model, sgd(model), random_table(run)


def buggy(run: Run) -> Steps:
    model, optimizer, table = build(run)
    loader = DataLoader(
        table,
        run.batch_size,
        num_workers=run.params.workers,
        multiprocessing_context="fork",
    )
    for _epoch in run.steps():
        yield train_epoch(run, model, optimizer, loader)


def fixed(run: Run) -> Steps:
    model, optimizer, table = build(run)
    loader = DataLoader(
        table,
        run.batch_size,
        num_workers=run.params.workers,
        multiprocessing_context="fork",
        persistent_workers=True,
    )
    for _epoch in run.steps():
        yield train_epoch(run, model, optimizer, loader)


def no_workers(run: Run) -> Steps:
    model, optimizer, table = build(run)
    loader = DataLoader(table, run.batch_size)
    for _epoch in run.steps():
        yield train_epoch(run, model, optimizer, loader)
