"""A running total kept as a tensor chains every step's graph to the one before."""

import torch

from pitfalls.api import Run, Steps
from pitfalls.cases._common import classifier_task, train_step


def buggy(run: Run) -> Steps:
    model, optimizer, batches = classifier_task(run)
    total_loss: torch.Tensor | float = 0.0
    for batch in run.steps(batches):
        loss = train_step(run, model, optimizer, batch)
        total_loss += loss  # from here on a tensor, with history
        yield loss


def fixed(run: Run) -> Steps:
    model, optimizer, batches = classifier_task(run)
    total_loss: torch.Tensor | float = 0.0
    for batch in run.steps(batches):
        loss = train_step(run, model, optimizer, batch)
        total_loss += loss.item()
        yield loss


def del_loss(run: Run) -> Steps:
    model, optimizer, batches = classifier_task(run)
    total_loss: torch.Tensor | float = 0.0
    for batch in run.steps(batches):
        loss = train_step(run, model, optimizer, batch)
        total_loss += loss  # from here on a tensor, with history
        yield loss
        del loss
