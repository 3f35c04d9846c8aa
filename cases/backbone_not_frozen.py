"""A backbone that is only left out of the optimizer still gets gradients, which nothing uses."""

from collections.abc import Iterator

import torch
from torch import nn

from pitfalls.api import Run, Steps
from pitfalls.cases._common import CLASSES, Batch, mlp, random_batches, sgd, train_step


def build(run: Run) -> tuple[nn.Module, nn.Module, torch.optim.SGD, Iterator[Batch]]:
    width = run.params.width
    backbone, head = mlp(width, width, run.params.depth, outputs=width), nn.Linear(width, CLASSES)
    model = nn.Sequential(backbone, head).to(run.device)
    return model, backbone, sgd(head), random_batches(run, width)


def buggy(run: Run) -> Steps:
    model, _backbone, head_optimizer, batches = build(run)
    for batch in run.steps(batches):
        yield train_step(run, model, head_optimizer, batch)


def fixed(run: Run) -> Steps:
    model, backbone, head_optimizer, batches = build(run)
    backbone.requires_grad_(False)
    for batch in run.steps(batches):
        yield train_step(run, model, head_optimizer, batch)


def eval_mode(run: Run) -> Steps:
    model, backbone, head_optimizer, batches = build(run)
    backbone.eval()  # changes dropout and batch norm, and nothing about gradients
    for batch in run.steps(batches):
        yield train_step(run, model, head_optimizer, batch)
