"""Gradient accumulation that sums the losses first, and so keeps every micro-batch's graph."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pitfalls.api import Run, Steps
from pitfalls.cases._common import Batch, classifier_task


def split(batch: Batch, count: int) -> list[Batch]:
    return list(zip(batch[0].chunk(count), batch[1].chunk(count), strict=True))


def share_of_loss(run: Run, model: nn.Module, part: Batch) -> Tensor:
    with run.phase("forward"):
        return F.cross_entropy(model(part[0]), part[1], reduction="sum") / run.batch_size


def buggy(run: Run) -> Steps:
    model, optimizer, batches = classifier_task(run)
    for batch in run.steps(batches):
        optimizer.zero_grad()
        total = torch.zeros((), device=run.device)
        for part in split(batch, run.params.micro_batches):
            loss = share_of_loss(run, model, part)
            total += loss
        total.backward()
        optimizer.step()
        yield total


def fixed(run: Run) -> Steps:
    model, optimizer, batches = classifier_task(run)
    for batch in run.steps(batches):
        optimizer.zero_grad()
        total = torch.zeros((), device=run.device)
        for part in split(batch, run.params.micro_batches):
            loss = share_of_loss(run, model, part)
            loss.backward()  # frees this part's activations; the gradients add up
            total += loss.detach()
        optimizer.step()
        yield total


def smaller_parts(run: Run) -> Steps:
    model, optimizer, batches = classifier_task(run)
    for batch in run.steps(batches):
        optimizer.zero_grad()
        total = torch.zeros((), device=run.device)
        for part in split(batch, 2 * run.params.micro_batches):
            loss = share_of_loss(run, model, part)
            total += loss
        total.backward()
        optimizer.step()
        yield total
