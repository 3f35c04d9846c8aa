"""A per-step object that refers to itself, so its tensors wait for the garbage collector."""

import torch
from torch import Tensor

from pitfalls.api import Run, Steps
from pitfalls.cases._common import classifier_task, train_step


class LazyBatch:
    """Adds noise to its inputs when they are asked for."""

    def __init__(self, inputs: Tensor) -> None:
        self.inputs = inputs
        self.noise = torch.randn_like(inputs)
        self.get = self.noisy  # a bound method refers back to self

    def noisy(self) -> Tensor:
        return self.inputs + 0.1 * self.noise


def buggy(run: Run) -> Steps:
    model, optimizer, batches = classifier_task(run)
    for inputs, labels in run.steps(batches):
        batch = LazyBatch(inputs)
        yield train_step(run, model, optimizer, (batch.get(), labels))


class AcyclicBatch:
    """Adds noise to its inputs when they are asked for."""

    def __init__(self, inputs: Tensor) -> None:
        self.inputs = inputs
        self.noise = torch.randn_like(inputs)

    def get(self) -> Tensor:
        return self.inputs + 0.1 * self.noise


def fixed(run: Run) -> Steps:
    model, optimizer, batches = classifier_task(run)
    for inputs, labels in run.steps(batches):
        batch = AcyclicBatch(inputs)
        yield train_step(run, model, optimizer, (batch.get(), labels))


def del_batch(run: Run) -> Steps:
    model, optimizer, batches = classifier_task(run)
    for inputs, labels in run.steps(batches):
        batch = LazyBatch(inputs)
        yield train_step(run, model, optimizer, (batch.get(), labels))
        del batch
