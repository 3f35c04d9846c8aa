"""A hand-written normalisation whose running statistic is updated inside the graph."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from pitfalls.api import Run, Steps
from pitfalls.cases._common import Batch, mlp, random_batches, sgd, train_step


class RmsNorm(nn.Module):
    """Scales by the batch in training, and by a running statistic in evaluation."""

    running_power: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("running_power", torch.ones(width))

    def track(self, features: Tensor) -> None:
        raise NotImplementedError

    def forward(self, features: Tensor) -> Tensor:
        if not self.training:
            return features * (self.running_power + 1e-5).rsqrt()
        self.track(features)
        return features * (features.square().mean(0) + 1e-5).rsqrt()


def build(run: Run, norm: type[RmsNorm]) -> tuple[nn.Module, torch.optim.SGD, Iterator[Batch]]:
    width = run.params.width
    model = nn.Sequential(nn.Linear(width, width), norm(width), mlp(width, width, 1)).to(run.device)
    return model, sgd(model), random_batches(run, width)


class Tracking(RmsNorm):
    def track(self, features: Tensor) -> None:
        power = features.square().mean(0)  # backward never comes this way to free `features`
        self.running_power = 0.9 * self.running_power + 0.1 * power


def buggy(run: Run) -> Steps:
    model, optimizer, batches = build(run, Tracking)
    for batch in run.steps(batches):
        yield train_step(run, model, optimizer, batch)


class TrackingDetached(RmsNorm):
    def track(self, features: Tensor) -> None:
        power = features.detach().square().mean(0)
        self.running_power = 0.9 * self.running_power + 0.1 * power


def fixed(run: Run) -> Steps:
    model, optimizer, batches = build(run, TrackingDetached)
    for batch in run.steps(batches):
        yield train_step(run, model, optimizer, batch)


class TrackingInPlace(RmsNorm):
    def track(self, features: Tensor) -> None:
        power = features.square().mean(0)  # backward never comes this way to free `features`
        self.running_power.mul_(0.9).add_(0.1 * power)


def in_place(run: Run) -> Steps:
    model, optimizer, batches = build(run, TrackingInPlace)
    for batch in run.steps(batches):
        yield train_step(run, model, optimizer, batch)
