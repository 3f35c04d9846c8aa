"""Every logged value is all-reduced in every step, though it is only read now and then."""

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional as F

from pitfalls.api import Run, Steps
from pitfalls.cases._common import Batch, update
from pitfalls.cases._ddp import own_batches, parallel_classifier


def train(
    run: Run, model: nn.Module, optimizer: torch.optim.Optimizer, batch: Batch
) -> tuple[Tensor, Tensor]:
    """Gives this rank's loss, and its five metrics with the loss first."""
    with run.phase("forward"):
        logits = model(batch[0])
        loss = F.cross_entropy(logits, batch[1])
    update(run, optimizer, loss)
    accuracy = (logits.argmax(1) == batch[1]).float().mean()
    return loss, torch.stack([loss, accuracy, logits.mean(), logits.std(), logits.max()]).detach()


def is_log_step(run: Run, step: int) -> bool:
    return (step + 1) % run.params.log_every == 0 or step + 1 == run.step_count


def buggy(run: Run) -> Steps:
    model, optimizer = parallel_classifier(run)
    sums = torch.zeros(5, device=run.device)
    for step, batch in enumerate(run.steps(own_batches(run, run.params.width))):
        loss, metrics = train(run, model, optimizer, batch)
        with run.phase("log"):
            for value in metrics:
                distributed.all_reduce(value)
            sums += metrics
            if is_log_step(run, step):
                run.record("logged_loss", sums[0].clone())
                sums.zero_()
        yield loss


def fixed(run: Run) -> Steps:
    model, optimizer = parallel_classifier(run)
    sums = torch.zeros(5, device=run.device)
    for step, batch in enumerate(run.steps(own_batches(run, run.params.width))):
        loss, metrics = train(run, model, optimizer, batch)
        with run.phase("log"):
            sums += metrics
            if is_log_step(run, step):
                distributed.all_reduce(sums)
                run.record("logged_loss", sums[0].clone())
                sums.zero_()
        yield loss


def stacked(run: Run) -> Steps:
    model, optimizer = parallel_classifier(run)
    sums = torch.zeros(5, device=run.device)
    for step, batch in enumerate(run.steps(own_batches(run, run.params.width))):
        loss, metrics = train(run, model, optimizer, batch)
        with run.phase("log"):
            distributed.all_reduce(metrics)
            sums += metrics
            if is_log_step(run, step):
                run.record("logged_loss", sums[0].clone())
                sums.zero_()
        yield loss
