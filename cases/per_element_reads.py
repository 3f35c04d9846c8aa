"""A Python loop over a tensor: each element costs an index, a comparison and a read."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from pitfalls.api import Run, Steps
from pitfalls.cases._common import Batch, mlp, random_batches

END_TOKEN = 0


def build(run: Run) -> tuple[nn.Module, Iterator[Batch]]:
    """A decoder's last layers, and the states of its hypotheses."""
    width = run.params.width
    return mlp(width, width, 2).to(run.device), random_batches(run, width)


def next_tokens(run: Run, model: nn.Module, states: Tensor) -> Tensor:
    with run.phase("forward"), torch.no_grad():
        tokens: Tensor = model(states).argmax(1)
    return tokens


def buggy(run: Run) -> Steps:
    model, batches = build(run)
    for states, _ in run.steps(batches):
        tokens = next_tokens(run, model, states)
        with run.phase("search"):
            unfinished = [row for row in range(len(tokens)) if tokens[row] != END_TOKEN]
        yield sum(unfinished)


def fixed(run: Run) -> Steps:
    model, batches = build(run)
    for states, _ in run.steps(batches):
        tokens = next_tokens(run, model, states)
        with run.phase("search"):
            unfinished = [row for row, token in enumerate(tokens.tolist()) if token != END_TOKEN]
        yield sum(unfinished)


def item(run: Run) -> Steps:
    model, batches = build(run)
    for states, _ in run.steps(batches):
        tokens = next_tokens(run, model, states)
        with run.phase("search"):
            unfinished = [row for row in range(len(tokens)) if tokens[row].item() != END_TOKEN]
        yield sum(unfinished)
