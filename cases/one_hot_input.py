"""One-hot rows times a matrix select some of its rows, which an embedding does by index."""

from collections.abc import Iterator

import torch
from torch import nn
from torch.nn import functional as F

from pitfalls.api import Run, Steps
from pitfalls.cases._common import CLASSES, Batch, sgd, update


def build(run: Run) -> tuple[nn.Embedding, nn.Module, torch.optim.SGD, Iterator[Batch]]:
    """A row of weights for each id, and a head on top."""
    table = nn.Embedding(run.params.ids, run.params.width).to(run.device)
    head = nn.Linear(run.params.width, CLASSES).to(run.device)
    all_ids = torch.randint(run.params.ids, (run.step_count, run.batch_size)).to(run.device)
    batches = ((ids, ids % CLASSES) for ids in all_ids)
    return table, head, sgd(nn.ModuleList([table, head])), batches


def buggy(run: Run) -> Steps:
    table, head, optimizer, batches = build(run)
    for ids, labels in run.steps(batches):
        with run.phase("forward"):
            features = F.one_hot(ids, run.params.ids).float() @ table.weight
            loss = F.cross_entropy(head(features), labels)
        update(run, optimizer, loss)
        yield loss


def fixed(run: Run) -> Steps:
    table, head, optimizer, batches = build(run)
    for ids, labels in run.steps(batches):
        with run.phase("forward"):
            features = table(ids)
            loss = F.cross_entropy(head(features), labels)
        update(run, optimizer, loss)
        yield loss


def scatter_floats(run: Run) -> Steps:
    table, head, optimizer, batches = build(run)
    for ids, labels in run.steps(batches):
        with run.phase("forward"):
            shape = (len(ids), run.params.ids)
            features = table.weight.new_zeros(shape).scatter_(1, ids[:, None], 1) @ table.weight
            loss = F.cross_entropy(head(features), labels)
        update(run, optimizer, loss)
        yield loss
