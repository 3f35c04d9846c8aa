"""`torch.tensor` on a list of NumPy arrays converts them one number at a time."""

import random
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from pitfalls.api import Run, Steps
from pitfalls.cases._common import CLASSES, mlp, sgd, train_step

Samples = tuple[list[NDArray[np.float32]], Tensor]


def build(run: Run) -> tuple[nn.Module, torch.optim.SGD, Iterator[Samples]]:
    """A policy network, and draws from a replay buffer of observations."""
    model = mlp(run.params.features, 64, 1).to(run.device)
    buffer = list(np.random.default_rng(run.seed).random((256, run.params.features), np.float32))
    draws = (
        (random.choices(buffer, k=run.batch_size), torch.randint(CLASSES, (run.batch_size,)))
        for _ in range(run.step_count)
    )
    return model, sgd(model), draws


def buggy(run: Run) -> Steps:
    model, optimizer, draws = build(run)
    for observations, actions in run.steps(draws):
        with run.phase("convert"):
            inputs = torch.tensor(observations)
        yield train_step(run, model, optimizer, (inputs, actions))


def fixed(run: Run) -> Steps:
    model, optimizer, draws = build(run)
    for observations, actions in run.steps(draws):
        with run.phase("convert"):
            inputs = torch.from_numpy(np.stack(observations))
        yield train_step(run, model, optimizer, (inputs, actions))


def as_tensor(run: Run) -> Steps:
    model, optimizer, draws = build(run)
    for observations, actions in run.steps(draws):
        with run.phase("convert"):
            inputs = torch.as_tensor(observations)
        yield train_step(run, model, optimizer, (inputs, actions))
