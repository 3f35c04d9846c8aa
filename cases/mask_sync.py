"""Indexing with a boolean mask: the host must wait to learn the size of the result."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pitfalls.api import Run, Steps
from pitfalls.cases._common import CLASSES, mlp, random_batches, sgd, update


def build(run: Run) -> tuple[nn.Module, torch.optim.SGD, Iterator[tuple[Tensor, Tensor, Tensor]]]:
    """A token tagger, and padded batches with a mask of their real tokens."""
    tokens, width = run.params.tokens, run.params.width
    model = mlp(width, width, 2).to(run.device)
    labels = torch.randint(CLASSES, (run.batch_size, tokens)).to(run.device)
    mask = (torch.arange(tokens) <= torch.randint(tokens, (run.batch_size, 1))).to(run.device)
    batches = random_batches(run, tokens, width)
    return model, sgd(model), ((inputs, labels, mask) for inputs, _ in batches)


def token_losses(model: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(model(inputs).transpose(1, 2), labels, reduction="none")


def buggy(run: Run) -> Steps:
    model, optimizer, batches = build(run)
    for inputs, labels, mask in run.steps(batches):
        with run.phase("forward"):
            losses = token_losses(model, inputs, labels)
            loss = losses[mask].mean()  # its shape depends on the mask's values
        update(run, optimizer, loss)
        yield loss


def fixed(run: Run) -> Steps:
    model, optimizer, batches = build(run)
    for inputs, labels, mask in run.steps(batches):
        with run.phase("forward"):
            losses = token_losses(model, inputs, labels)
            loss = torch.where(mask, losses, 0.0).sum() / mask.sum()
        update(run, optimizer, loss)
        yield loss


def masked_select(run: Run) -> Steps:
    model, optimizer, batches = build(run)
    for inputs, labels, mask in run.steps(batches):
        with run.phase("forward"):
            losses = token_losses(model, inputs, labels)
            loss = losses.masked_select(mask).mean()  # its shape depends on the mask's values
        update(run, optimizer, loss)
        yield loss
