"""`nn.MultiheadAttention` computes its weights by default, even when nobody looks at them."""

from collections.abc import Iterator

import torch
from torch import nn
from torch.nn import functional as F

from pitfalls.api import Run, Steps
from pitfalls.cases._common import CLASSES, Batch, random_batches, sgd, update


def build(run: Run) -> tuple[nn.Module, nn.Module, torch.optim.SGD, Iterator[Batch]]:
    width = run.params.width
    attention = nn.MultiheadAttention(width, run.params.heads, batch_first=True).to(run.device)
    head = nn.Linear(width, CLASSES).to(run.device)
    optimizer = sgd(nn.ModuleList([attention, head]))
    return attention, head, optimizer, random_batches(run, run.params.tokens, width)


def buggy(run: Run) -> Steps:
    attention, head, optimizer, batches = build(run)
    for tokens, labels in run.steps(batches):
        with run.phase("forward"):
            attended = attention(tokens, tokens, tokens)[0]
            loss = F.cross_entropy(head(attended.mean(1)), labels)
        update(run, optimizer, loss)
        yield loss


def fixed(run: Run) -> Steps:
    attention, head, optimizer, batches = build(run)
    for tokens, labels in run.steps(batches):
        with run.phase("forward"):
            attended = attention(tokens, tokens, tokens, need_weights=False)[0]
            loss = F.cross_entropy(head(attended.mean(1)), labels)
        update(run, optimizer, loss)
        yield loss
