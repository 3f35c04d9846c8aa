"""DDP does not divide the data, so each rank trains on all of it. A step is an epoch."""

import torch
from torch.utils.data import DataLoader, DistributedSampler

from pitfalls.api import Run, Steps
from pitfalls.cases._ddp import parallel_classifier
from pitfalls.cases._epochs import random_table, train_epoch


def buggy(run: Run) -> Steps:
    model, optimizer = parallel_classifier(run)
    table = random_table(run)
    loader = DataLoader(table, run.batch_size, shuffle=True)
    for _epoch in run.steps():
        yield train_epoch(run, model, optimizer, loader)


def fixed(run: Run) -> Steps:
    model, optimizer = parallel_classifier(run)
    table = random_table(run)
    sampler: DistributedSampler[int] = DistributedSampler(table, run.ranks, run.rank)
    loader = DataLoader(table, run.batch_size, sampler=sampler)
    for epoch in run.steps():
        sampler.set_epoch(epoch)  # or every epoch has the same order
        yield train_epoch(run, model, optimizer, loader)


def seed_by_rank(run: Run) -> Steps:
    model, optimizer = parallel_classifier(run)
    table = random_table(run)
    own_order = torch.Generator().manual_seed(run.rank)  # another order of the same samples
    loader = DataLoader(table, run.batch_size, shuffle=True, generator=own_order)
    for _epoch in run.steps():
        yield train_epoch(run, model, optimizer, loader)
