"""All distances between two sets of vectors, by way of an N × M × D tensor of differences."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pitfalls.api import Run, Steps
from pitfalls.cases._common import Batch, mlp, random_batches, sgd, update


def build(run: Run) -> tuple[nn.Module, Tensor, torch.optim.SGD, Iterator[Batch]]:
    """An encoder that learns to put each sample near its class's prototype."""
    width = run.params.width
    encoder = mlp(width, width, 1, outputs=width).to(run.device)
    prototypes = torch.randn(run.params.prototypes, width).to(run.device)
    return encoder, prototypes, sgd(encoder), random_batches(run, width)


def buggy(run: Run) -> Steps:
    encoder, prototypes, optimizer, batches = build(run)
    for inputs, labels in run.steps(batches):
        with run.phase("forward"):
            points = encoder(inputs)
            distances = (points[:, None] - prototypes[None]).square().sum(2)
            loss = F.cross_entropy(-distances, labels)
        update(run, optimizer, loss)
        yield loss


def fixed(run: Run) -> Steps:
    encoder, prototypes, optimizer, batches = build(run)
    for inputs, labels in run.steps(batches):
        with run.phase("forward"):
            points = encoder(inputs)
            norms = points.square().sum(1, keepdim=True) + prototypes.square().sum(1)
            distances = norms - 2 * points @ prototypes.T
            loss = F.cross_entropy(-distances, labels)
        update(run, optimizer, loss)
        yield loss


def cdist(run: Run) -> Steps:
    encoder, prototypes, optimizer, batches = build(run)
    for inputs, labels in run.steps(batches):
        with run.phase("forward"):
            points = encoder(inputs)
            distances = torch.cdist(points, prototypes).square()
            loss = F.cross_entropy(-distances, labels)
        update(run, optimizer, loss)
        yield loss
