"""A large embedding table gets a gradient for every row, though a batch touches few."""

from collections.abc import Iterator

import torch
from torch import nn

from pitfalls.api import Run, Steps
from pitfalls.cases._common import CLASSES, Batch, sgd, train_step

WORDS_PER_SAMPLE = 16


def build(run: Run, table: nn.Embedding) -> tuple[nn.Module, torch.optim.SGD, Iterator[Batch]]:
    head = nn.Linear(WORDS_PER_SAMPLE * table.embedding_dim, CLASSES)
    model = nn.Sequential(table, nn.Flatten(), head).to(run.device)
    words = torch.randint(table.num_embeddings, (run.step_count, run.batch_size, WORDS_PER_SAMPLE))
    labels = torch.randint(CLASSES, (run.step_count, run.batch_size))
    return model, sgd(model), zip(words, labels, strict=True)


def buggy(run: Run) -> Steps:
    table = nn.Embedding(run.params.vocabulary, run.params.width, device=run.device)
    model, optimizer, batches = build(run, table)
    for batch in run.steps(batches):
        yield train_step(run, model, optimizer, batch)


def fixed(run: Run) -> Steps:
    table = nn.Embedding(run.params.vocabulary, run.params.width, device=run.device, sparse=True)
    model, optimizer, batches = build(run, table)
    for batch in run.steps(batches):
        yield train_step(run, model, optimizer, batch)
