"""Under DDP each backward all-reduces the gradients, also while they only accumulate."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pitfalls.api import Run, Steps
from pitfalls.cases._common import Batch
from pitfalls.cases._ddp import own_batches, parallel_classifier


def split(run: Run, batch: Batch) -> list[Batch]:
    count = run.params.micro_batches
    return list(zip(batch[0].chunk(count), batch[1].chunk(count), strict=True))


def forward(run: Run, model: nn.Module, part: Batch) -> Tensor:
    with run.phase("forward"):
        return F.cross_entropy(model(part[0]), part[1], reduction="sum") / run.batch_size


def backward(run: Run, loss: Tensor) -> Tensor:
    with run.phase("backward"):
        loss.backward()
    return loss.detach()


def buggy(run: Run) -> Steps:
    model, optimizer = parallel_classifier(run)
    for batch in run.steps(own_batches(run, run.params.width)):
        optimizer.zero_grad()
        parts, total = split(run, batch), torch.zeros((), device=run.device)
        for part in parts:
            total += backward(run, forward(run, model, part))
        optimizer.step()
        yield total


def fixed(run: Run) -> Steps:
    model, optimizer = parallel_classifier(run)
    for batch in run.steps(own_batches(run, run.params.width)):
        optimizer.zero_grad()
        parts, total = split(run, batch), torch.zeros((), device=run.device)
        for part in parts:
            with nullcontext() if part is parts[-1] else model.no_sync():
                total += backward(run, forward(run, model, part))
        optimizer.step()
        yield total


def around_backward(run: Run) -> Steps:
    model, optimizer = parallel_classifier(run)
    for batch in run.steps(own_batches(run, run.params.width)):
        optimizer.zero_grad()
        parts, total = split(run, batch), torch.zeros((), device=run.device)
        for part in parts:
            loss = forward(run, model, part)  # this is where DDP decides to all-reduce
            with nullcontext() if part is parts[-1] else model.no_sync():
                total += backward(run, loss)
        optimizer.step()
        yield total
