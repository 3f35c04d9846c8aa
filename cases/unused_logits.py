"""A masked language model scores the whole vocabulary for tokens that its loss ignores."""

from collections.abc import Iterator

import torch
from torch import nn
from torch.nn import functional as F

from pitfalls.api import Run, Steps
from pitfalls.cases._common import Batch, sgd, update

MASK_TOKEN, IGNORED = 0, -100


def build(run: Run) -> tuple[nn.Module, nn.Module, torch.optim.SGD, Iterator[Batch]]:
    width, vocabulary = run.params.width, run.params.vocabulary
    layer = nn.TransformerEncoderLayer(width, 4, 4 * width, 0.0, batch_first=True)
    encoder = nn.Sequential(nn.Embedding(vocabulary, width), layer).to(run.device)
    head = nn.Linear(width, vocabulary).to(run.device)

    def masked_batch() -> Batch:
        tokens = torch.randint(1, vocabulary, (run.batch_size, run.params.tokens))
        is_scored = torch.rand(tokens.shape) < run.params.scored_share
        inputs, labels = tokens.where(~is_scored, MASK_TOKEN), tokens.where(is_scored, IGNORED)
        return inputs.to(run.device), labels.flatten().to(run.device)

    batches = (masked_batch() for _ in range(run.step_count))
    return encoder, head, sgd(nn.ModuleList([encoder, head])), batches


def buggy(run: Run) -> Steps:
    encoder, head, optimizer, batches = build(run)
    for inputs, labels in run.steps(batches):
        with run.phase("forward"):
            hidden = encoder(inputs).flatten(0, 1)
            loss = F.cross_entropy(head(hidden), labels, ignore_index=IGNORED)
        update(run, optimizer, loss)
        yield loss


def fixed(run: Run) -> Steps:
    encoder, head, optimizer, batches = build(run)
    for inputs, labels in run.steps(batches):
        with run.phase("forward"):
            hidden = encoder(inputs).flatten(0, 1)
            scored = labels != IGNORED
            loss = F.cross_entropy(head(hidden[scored]), labels[scored])
        update(run, optimizer, loss)
        yield loss


def select_after_head(run: Run) -> Steps:
    encoder, head, optimizer, batches = build(run)
    for inputs, labels in run.steps(batches):
        with run.phase("forward"):
            hidden = encoder(inputs).flatten(0, 1)
            scored = labels != IGNORED
            loss = F.cross_entropy(head(hidden)[scored], labels[scored])
        update(run, optimizer, loss)
        yield loss
