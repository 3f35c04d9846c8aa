"""Each worker gets a copy of an `IterableDataset`, and yields all of it. A step is an epoch."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset, get_worker_info

from pitfalls.api import Run, Steps
from pitfalls.cases._common import mlp, sgd
from pitfalls.cases._epochs import random_table, train_epoch

Sample = tuple[Tensor, ...]


class Records(IterableDataset[Sample]):
    def __init__(self, table: TensorDataset) -> None:
        self.table = table

    def read(self) -> Iterator[Sample]:
        return zip(*self.table.tensors, strict=True)


class WholeStream(Records):
    def __iter__(self) -> Iterator[Sample]:
        return self.read()


class ShardedStream(Records):
    def __iter__(self) -> Iterator[Sample]:
        worker = get_worker_info()
        first, stride = (worker.id, worker.num_workers) if worker else (0, 1)
        return itertools.islice(self.read(), first, None, stride)


def build(
    run: Run, stream: Records, workers: int
) -> tuple[nn.Module, torch.optim.SGD, DataLoader[Sample]]:
    loader = DataLoader(
        stream,
        run.batch_size,
        num_workers=workers,
        persistent_workers=True,
        multiprocessing_context="fork",
    )
    model = mlp(run.params.width, run.params.width, 3).to(run.device)
    return model, sgd(model), loader


def buggy(run: Run) -> Steps:
    model, optimizer, loader = build(run, WholeStream(random_table(run)), run.params.workers)
    for _epoch in run.steps():
        yield train_epoch(run, model, optimizer, loader)


def fixed(run: Run) -> Steps:
    model, optimizer, loader = build(run, ShardedStream(random_table(run)), run.params.workers)
    for _epoch in run.steps():
        yield train_epoch(run, model, optimizer, loader)


def one_worker(run: Run) -> Steps:
    model, optimizer, loader = build(run, WholeStream(random_table(run)), workers=1)
    for _epoch in run.steps():
        yield train_epoch(run, model, optimizer, loader)
