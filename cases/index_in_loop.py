"""Indexing a sequence step by step: each index sends a whole-sequence gradient back."""

from collections.abc import Iterator

import torch
from torch import nn
from torch.nn import functional as F

from pitfalls.api import Run, Steps
from pitfalls.cases._common import CLASSES, Batch, random_batches, sgd, update

INPUT_WIDTH = 8


class Recurrence(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = nn.Linear(INPUT_WIDTH, width)
        self.recur = nn.Linear(width, width)
        self.readout = nn.Linear(width, CLASSES)


def build(run: Run) -> tuple[Recurrence, torch.optim.SGD, Iterator[Batch]]:
    model = Recurrence(run.params.width).to(run.device)
    return model, sgd(model), random_batches(run, run.params.length, INPUT_WIDTH)


def buggy(run: Run) -> Steps:
    model, optimizer, batches = build(run)
    for inputs, labels in run.steps(batches):
        with run.phase("forward"):
            sequence = model.embed(inputs)
            state = pooled = sequence.new_zeros(run.batch_size, run.params.width)
            for position in range(run.params.length):
                state = torch.tanh(sequence[:, position] + model.recur(state))
                pooled = pooled + state / run.params.length
            loss = F.cross_entropy(model.readout(pooled), labels)
        update(run, optimizer, loss)
        yield loss


def fixed(run: Run) -> Steps:
    model, optimizer, batches = build(run)
    for inputs, labels in run.steps(batches):
        with run.phase("forward"):
            sequence = model.embed(inputs)
            state = pooled = sequence.new_zeros(run.batch_size, run.params.width)
            for embedded in sequence.unbind(1):
                state = torch.tanh(embedded + model.recur(state))
                pooled = pooled + state / run.params.length
            loss = F.cross_entropy(model.readout(pooled), labels)
        update(run, optimizer, loss)
        yield loss
