"""A hand-written normalisation whose running statistic is updated inside the graph."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from pitfalls.api import Run, Steps
from pitfalls.cases._common import Batch, mlp, random_batches, sgd, train_step


class Norm(nn.Module):
    """Uses the batch's statistic in training, and a running one in evaluation."""

    running_power: Tensor  # the mean of the features' first power, or of their second

    def __init__(self, width: int, *, mean_only: bool) -> None:
        super().__init__()
        self.mean_only = mean_only
        self.register_buffer(
            "running_power", torch.zeros(width) if mean_only else torch.ones(width)
        )

    def statistic(self, features: Tensor) -> Tensor:
        # A square saves `features` for its backward. A plain mean saves nothing.
        return (features if self.mean_only else features.square()).mean(0)

    def track(self, features: Tensor) -> None:
        raise NotImplementedError

    def forward(self, features: Tensor) -> Tensor:
        if self.training:
            self.track(features)
        statistic = self.statistic(features) if self.training else self.running_power
        return features - statistic if self.mean_only else features * (statistic + 1e-5).rsqrt()


def build(run: Run, kind: type[Norm]) -> tuple[nn.Module, torch.optim.SGD, Iterator[Batch]]:
    width = run.params.width
    norm = kind(width, mean_only=run.workload == "mean_only")
    model = nn.Sequential(nn.Linear(width, width), norm, mlp(width, width, 1)).to(run.device)
    return model, sgd(model), random_batches(run, width)


class Tracking(Norm):
    def track(self, features: Tensor) -> None:
        latest = self.statistic(features)  # backward never comes this way to free what it saved
        self.running_power = 0.9 * self.running_power + 0.1 * latest


def buggy(run: Run) -> Steps:
    model, optimizer, batches = build(run, Tracking)
    for batch in run.steps(batches):
        yield train_step(run, model, optimizer, batch)


class TrackingDetached(Norm):
    def track(self, features: Tensor) -> None:
        latest = self.statistic(features.detach())
        self.running_power = 0.9 * self.running_power + 0.1 * latest


def fixed(run: Run) -> Steps:
    model, optimizer, batches = build(run, TrackingDetached)
    for batch in run.steps(batches):
        yield train_step(run, model, optimizer, batch)


class TrackingInPlace(Norm):
    def track(self, features: Tensor) -> None:
        latest = self.statistic(features)  # backward never comes this way to free what it saved
        self.running_power.mul_(0.9).add_(0.1 * latest)


def in_place(run: Run) -> Steps:
    model, optimizer, batches = build(run, TrackingInPlace)
    for batch in run.steps(batches):
        yield train_step(run, model, optimizer, batch)
