"""Each layer builds its table of sines again in every call, though the table never changes."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from pitfalls.api import Run, Steps
from pitfalls.cases._common import Batch, mlp, random_batches


def position_table(rows: int, width: int, device: torch.device) -> Tensor:
    frequencies = 10_000 ** -(torch.arange(0, width, 2, device=device) / width)
    angles = torch.outer(torch.arange(rows, device=device), frequencies)
    return torch.cat([angles.sin(), angles.cos()], 1)


def build(run: Run) -> tuple[list[nn.Module], Iterator[Batch]]:
    """Layers that take the newest token of a context, as in generation."""
    width = run.params.width
    layers: list[nn.Module] = [
        mlp(width, 4 * width, 1, outputs=width).to(run.device).requires_grad_(False)
        for _ in range(run.params.layers)
    ]
    return layers, random_batches(run, width)


def buggy(run: Run) -> Steps:
    layers, batches = build(run)
    for hidden, _ in run.steps(batches):
        for layer in layers:
            table = position_table(run.params.context, run.params.width, run.device)
            hidden = hidden + layer(hidden + table[-1])
        yield hidden.square().mean()


def fixed(run: Run) -> Steps:
    layers, batches = build(run)
    table = position_table(run.params.context, run.params.width, run.device)
    for hidden, _ in run.steps(batches):
        for layer in layers:
            hidden = hidden + layer(hidden + table[-1])
        yield hidden.square().mean()


def once_a_step(run: Run) -> Steps:
    layers, batches = build(run)
    for hidden, _ in run.steps(batches):
        table = position_table(run.params.context, run.params.width, run.device)
        for layer in layers:
            hidden = hidden + layer(hidden + table[-1])
        yield hidden.square().mean()
