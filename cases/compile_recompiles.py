"""A model compiled for static shapes, fed sequences of many lengths."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from pitfalls.api import Run, Steps
from pitfalls.cases._common import mlp


def build(run: Run) -> tuple[nn.Module, Iterator[Tensor]]:
    """A token scorer, and batches padded only to their own longest sequence."""
    model = mlp(run.params.width, run.params.width, 2).to(run.device).requires_grad_(False)
    lengths = (12 + step % run.params.lengths for step in range(run.step_count))
    shapes = ((run.batch_size, length, run.params.width) for length in lengths)
    return model, (torch.randn(shape).to(run.device) for shape in shapes)


def buggy(run: Run) -> Steps:
    model, batches = build(run)
    compiled = torch.compile(model, backend=run.params.backend, dynamic=False)
    for tokens in run.steps(batches):
        with run.phase("forward"):
            scores = compiled(tokens)
        yield scores.square().mean()


def fixed(run: Run) -> Steps:
    model, batches = build(run)
    compiled = torch.compile(model, backend=run.params.backend, dynamic=True)
    for tokens in run.steps(batches):
        with run.phase("forward"):
            scores = compiled(tokens)
        yield scores.square().mean()


def automatic(run: Run) -> Steps:
    model, batches = build(run)
    compiled = torch.compile(model, backend=run.params.backend)
    for tokens in run.steps(batches):
        with run.phase("forward"):
            scores = compiled(tokens)
        yield scores.square().mean()
