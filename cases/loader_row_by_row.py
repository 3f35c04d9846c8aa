"""A `DataLoader` indexes a `TensorDataset` once per row, and then stacks the rows again."""

import torch
from torch import nn
from torch.utils.data import BatchSampler, DataLoader, SequentialSampler, TensorDataset

from pitfalls.api import Run, Steps
from pitfalls.cases._common import CLASSES, mlp, sgd, train_step


def build(run: Run) -> tuple[nn.Module, torch.optim.SGD, TensorDataset]:
    count, columns = 2 * run.step_count * run.batch_size, run.params.columns
    table = TensorDataset(torch.randn(count, columns), torch.randint(CLASSES, (count,)))
    model = mlp(columns, run.params.width, 2).to(run.device)
    return model, sgd(model), table


def buggy(run: Run) -> Steps:
    model, optimizer, table = build(run)
    loader = DataLoader(table, run.batch_size)
    for batch in run.steps(loader):
        yield train_step(run, model, optimizer, batch)


def fixed(run: Run) -> Steps:
    model, optimizer, table = build(run)
    rows = BatchSampler(SequentialSampler(table), run.batch_size, drop_last=False)
    loader = DataLoader(table, batch_size=None, sampler=rows)  # one index for a whole batch
    for batch in run.steps(loader):
        yield train_step(run, model, optimizer, batch)


def worker(run: Run) -> Steps:
    model, optimizer, table = build(run)
    loader = DataLoader(table, run.batch_size, num_workers=1, multiprocessing_context="fork")
    for batch in run.steps(loader):
        yield train_step(run, model, optimizer, batch)
