"""A softmax before the cross-entropy saturates, and the gradients shrink into subnormal floats."""

import torch
from torch.nn import functional as F

from pitfalls.api import Run, Steps
from pitfalls.cases._common import update
from pitfalls.cases._patch_attention import build


def buggy(run: Run) -> Steps:
    model, batches = build(run, run.batch_size)
    optimizer = torch.optim.Adam(model.parameters(), lr=run.params.learning_rate, fused=True)
    for images, labels in run.steps(batches):
        with run.phase("forward"):
            loss = F.cross_entropy(model(images).softmax(dim=1), labels)  # a second softmax
        update(run, optimizer, loss)
        yield loss


def fixed(run: Run) -> Steps:
    model, batches = build(run, run.batch_size)
    optimizer = torch.optim.Adam(model.parameters(), lr=run.params.learning_rate, fused=True)
    for images, labels in run.steps(batches):
        with run.phase("forward"):
            loss = F.cross_entropy(model(images), labels)
        update(run, optimizer, loss)
        yield loss


def flush(run: Run) -> Steps:
    torch.set_flush_denormal(True)  # first of all: threads that already run would miss it
    model, batches = build(run, run.batch_size)
    optimizer = torch.optim.Adam(model.parameters(), lr=run.params.learning_rate, fused=True)
    for images, labels in run.steps(batches):
        with run.phase("forward"):
            loss = F.cross_entropy(model(images).softmax(dim=1), labels)  # a second softmax
        update(run, optimizer, loss)
        yield loss
