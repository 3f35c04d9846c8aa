"""A tensor from a loader's worker lives in shared memory, and keeps a file descriptor open."""

import os
import resource

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from pitfalls.api import Run, Steps
from pitfalls.cases._common import CLASSES, mlp


def build(run: Run) -> tuple[nn.Module, DataLoader[tuple[Tensor, ...]]]:
    if run.workload == "limited":  # as `ulimit -n` does
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (run.params.file_limit, hard_limit))
    count = 2 * run.step_count * run.batch_size
    table = TensorDataset(torch.randn(count, 32), torch.randint(CLASSES, (count,)))
    loader = DataLoader(table, run.batch_size, num_workers=1, multiprocessing_context="fork")
    return mlp(32, 64, 2).to(run.device), loader


def embed(run: Run, model: nn.Module, inputs: Tensor) -> Tensor:
    run.record("open_files", len(os.listdir("/dev/fd")))
    with run.phase("forward"), torch.no_grad():
        embeddings: Tensor = model(inputs.to(run.device))
    return embeddings.square().mean()


def buggy(run: Run) -> Steps:
    model, loader = build(run)
    all_labels = []
    for inputs, labels in run.steps(loader):
        all_labels.append(labels)
        yield embed(run, model, inputs)


def fixed(run: Run) -> Steps:
    model, loader = build(run)
    all_labels = []
    for inputs, labels in run.steps(loader):
        all_labels.append(labels.clone())  # into this process's own memory
        yield embed(run, model, inputs)


def as_numpy(run: Run) -> Steps:
    model, loader = build(run)
    all_labels = []
    for inputs, labels in run.steps(loader):
        all_labels.append(labels.numpy())  # a view of the same shared memory
        yield embed(run, model, inputs)
