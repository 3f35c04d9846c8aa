"""A model with long chains of elementwise operators, which is what a compiler can fuse."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from pitfalls.api import Run
from pitfalls.cases._common import random_batches


class GatedBlock(nn.Module):
    def __init__(self, width: int, limit: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.linear, self.limit = nn.Linear(width, width), limit

    def forward(self, hidden: Tensor) -> Tensor:
        mixed = self.limit(self.linear(hidden) * 0.5 + hidden)
        gate = mixed / (1 + mixed.abs())
        return hidden + 0.1 * gate * (mixed - gate).relu()


class Forecaster(nn.Sequential):
    def predict(self, inputs: Tensor) -> Tensor:
        forecast: Tensor = self(inputs)
        return forecast


def forecaster(run: Run, limit: Callable[[Tensor], Tensor] = torch.relu) -> Forecaster:
    blocks = (GatedBlock(run.params.width, limit) for _ in range(run.params.blocks))
    return Forecaster(*blocks).to(run.device).requires_grad_(False)


def inputs_of(run: Run) -> Iterator[Tensor]:
    return (inputs for inputs, _ in random_batches(run, run.params.width))
