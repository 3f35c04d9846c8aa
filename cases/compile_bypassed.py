"""`torch.compile(model)` compiles calls of the wrapper. Its other methods run the plain model."""

from typing import Any

import torch

from pitfalls.api import Run, Steps
from pitfalls.cases._gated import forecaster, inputs_of


def buggy(run: Run) -> Steps:
    model: Any = forecaster(run)
    model = torch.compile(model, backend=run.params.backend)
    for inputs in run.steps(inputs_of(run)):
        yield model.predict(inputs).square().mean()


def fixed(run: Run) -> Steps:
    model: Any = forecaster(run)
    model.compile(backend=run.params.backend)  # in place, so `self(inputs)` is compiled too
    for inputs in run.steps(inputs_of(run)):
        yield model.predict(inputs).square().mean()


def compile_the_method(run: Run) -> Steps:
    model: Any = forecaster(run)
    model.predict = torch.compile(model.predict, backend=run.params.backend)
    for inputs in run.steps(inputs_of(run)):
        yield model.predict(inputs).square().mean()
