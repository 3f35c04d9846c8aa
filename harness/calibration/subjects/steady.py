"""A healthy training loop, as both variants. Its steps take over 10 ms at the default width."""

from collections.abc import Callable

import torch

from pitfalls.api import Run, Steps


def make_step(width: int, batch_size: int) -> Callable[[], torch.Tensor]:
    layers = (torch.nn.Linear(width, width) for _ in range(4))
    model = torch.nn.Sequential(*(part for layer in layers for part in (layer, torch.nn.Tanh())))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    inputs = torch.randn(batch_size, width)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        loss: torch.Tensor = model(inputs).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return step


def fixed(run: Run) -> Steps:
    step = make_step(run.params.width, run.batch_size)
    for _ in run.steps():
        with run.phase("train"):
            loss = step()
        yield loss


def buggy(run: Run) -> Steps:
    yield from fixed(run)
