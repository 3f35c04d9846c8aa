"""The gradient norm, summed on the host with one `.item()` for each parameter."""

import torch
from torch import Tensor, nn

from pitfalls.api import Run, Steps
from pitfalls.cases._common import classifier_task, train_step


def gradients(model: nn.Module) -> list[Tensor]:
    return [parameter.grad for parameter in model.parameters() if parameter.grad is not None]


def buggy(run: Run) -> Steps:
    model, optimizer, batches = classifier_task(run)
    for batch in run.steps(batches):
        loss = train_step(run, model, optimizer, batch)
        with run.phase("norm"):
            norm = sum(gradient.norm().item() ** 2 for gradient in gradients(model)) ** 0.5
        run.record("gradient_norm", norm)
        yield loss


def fixed(run: Run) -> Steps:
    model, optimizer, batches = classifier_task(run)
    for batch in run.steps(batches):
        loss = train_step(run, model, optimizer, batch)
        with run.phase("norm"):
            norm = nn.utils.get_total_norm(gradients(model)).item()
        run.record("gradient_norm", norm)
        yield loss


def sum_on_device(run: Run) -> Steps:
    model, optimizer, batches = classifier_task(run)
    for batch in run.steps(batches):
        loss = train_step(run, model, optimizer, batch)
        with run.phase("norm"):
            total = torch.zeros((), device=run.device)
            for gradient in gradients(model):  # one read, but still three kernels for each
                total += gradient.norm() ** 2
            norm = total.sqrt().item()
        run.record("gradient_norm", norm)
        yield loss
