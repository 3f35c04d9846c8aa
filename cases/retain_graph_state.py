"""A recurrent state carried across segments, with `retain_graph=True` to silence the error."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pitfalls.api import Run, Steps
from pitfalls.cases._common import CLASSES, Batch, random_batches, sgd


class Tagger(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.cell = nn.GRUCell(width, width)
        self.readout = nn.Linear(width, CLASSES)

    def forward(self, segment: Tensor, labels: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        for inputs in segment.unbind(1):
            state = self.cell(inputs, state)
        return F.cross_entropy(self.readout(state), labels), state


def build(run: Run) -> tuple[Tagger, torch.optim.SGD, Iterator[Batch], Tensor]:
    model = Tagger(run.params.width).to(run.device)
    optimizer = sgd(model.readout if run.workload == "readout_only" else model)
    segments = random_batches(run, run.params.segment_length, run.params.width)
    return model, optimizer, segments, torch.zeros(run.batch_size, run.params.width).to(run.device)


def buggy(run: Run) -> Steps:
    model, optimizer, segments, state = build(run)
    for segment, labels in run.steps(segments):
        model.zero_grad()
        with run.phase("forward"):
            loss, state = model(segment, labels, state)
        with run.phase("backward"):
            loss.backward(retain_graph=True)  # runs back through every segment so far
        optimizer.step()
        yield loss


def fixed(run: Run) -> Steps:
    model, optimizer, segments, state = build(run)
    for segment, labels in run.steps(segments):
        model.zero_grad()
        with run.phase("forward"):
            loss, state = model(segment, labels, state.detach())
        with run.phase("backward"):
            loss.backward()
        optimizer.step()
        yield loss


def clone_state(run: Run) -> Steps:
    model, optimizer, segments, state = build(run)
    for segment, labels in run.steps(segments):
        model.zero_grad()
        with run.phase("forward"):
            loss, state = model(segment, labels, state.clone())
        with run.phase("backward"):
            loss.backward(retain_graph=True)  # runs back through every segment so far
        optimizer.step()
        yield loss
