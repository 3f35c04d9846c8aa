"""One small layer as both variants, so that tens of thousands of trials fit in an hour."""

import torch

from pitfalls.api import Run, Steps


def fixed(run: Run) -> Steps:
    weights = torch.randn(run.params.width, run.params.width)
    inputs = torch.randn(run.batch_size, run.params.width)
    for _ in run.steps():
        (inputs @ weights).relu()
        yield None


def buggy(run: Run) -> Steps:
    yield from fixed(run)
