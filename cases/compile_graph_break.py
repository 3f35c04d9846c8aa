"""An `if` on a tensor's value ends the compiled graph, and Python takes over in every block."""

import torch
from torch import Tensor

from pitfalls.api import Run, Steps
from pitfalls.cases._gated import forecaster, inputs_of

LIMIT = 4.0


def limit_by_branch(values: Tensor) -> Tensor:
    largest = values.abs().max()
    if largest > LIMIT:  # the compiler cannot know which way this goes
        return values * (LIMIT / largest)
    return values


def limit_by_clamp(values: Tensor) -> Tensor:
    largest = values.abs().max()
    return values * (LIMIT / largest).clamp(max=1)


def buggy(run: Run) -> Steps:
    model = torch.compile(forecaster(run, limit_by_branch), backend=run.params.backend)
    for inputs in run.steps(inputs_of(run)):
        yield model(inputs).square().mean()


def fixed(run: Run) -> Steps:
    model = torch.compile(forecaster(run, limit_by_clamp), backend=run.params.backend)
    for inputs in run.steps(inputs_of(run)):
        yield model(inputs).square().mean()


def capture_scalars(run: Run) -> Steps:
    model = torch.compile(forecaster(run, limit_by_branch), backend=run.params.backend)
    with torch._dynamo.config.patch(capture_scalar_outputs=True):  # for .item(), not for a branch
        for inputs in run.steps(inputs_of(run)):
            yield model(inputs).square().mean()
