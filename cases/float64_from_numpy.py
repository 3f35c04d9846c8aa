"""NumPy's float64 meets a float32 model, and the error is silenced with `model.double()`."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from pitfalls.api import Run, Steps
from pitfalls.cases._common import CLASSES, mlp, sgd, train_step


def build(run: Run) -> tuple[nn.Module, NDArray[np.float64], torch.Tensor]:
    width = run.params.width
    model = mlp(width, width, run.params.depth).to(run.device)
    return model, np.random.randn(run.batch_size, width), torch.randint(CLASSES, (run.batch_size,))


def buggy(run: Run) -> Steps:
    model, array, labels = build(run)
    inputs = torch.from_numpy(array)
    model.double()  # or: "mat1 and mat2 must have the same dtype"
    optimizer = sgd(model)
    for _ in run.steps():
        yield train_step(run, model, optimizer, (inputs, labels))


def fixed(run: Run) -> Steps:
    model, array, labels = build(run)
    inputs = torch.from_numpy(array).float()
    optimizer = sgd(model)
    for _ in run.steps():
        yield train_step(run, model, optimizer, (inputs, labels))


def autocast(run: Run) -> Steps:
    model, array, labels = build(run)
    inputs = torch.from_numpy(array)
    model.double()
    optimizer = sgd(model)
    for _ in run.steps():
        with torch.autocast(run.device.type):  # it leaves float64 alone
            loss = train_step(run, model, optimizer, (inputs, labels))
        yield loss
