"""Attention written out by hand keeps a tokens × tokens matrix per head and layer for backward."""

from torch import Tensor
from torch.nn import functional as F

from pitfalls.api import Run, Steps
from pitfalls.cases._attention import attention_step, sequence_task


def by_hand(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    scores: Tensor = queries @ keys.mT * queries.shape[-1] ** -0.5
    weights = scores.softmax(-1)
    return weights @ values


def fused(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(queries, keys, values)


def by_hand_with_del(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    scores: Tensor = queries @ keys.mT * queries.shape[-1] ** -0.5
    weights = scores.softmax(-1)
    del scores  # backward needs the weights, and keeps them
    return weights @ values


def buggy(run: Run) -> Steps:
    model, optimizer, batches = sequence_task(run)
    for batch in run.steps(batches):
        yield attention_step(run, model, optimizer, batch, by_hand)


def fixed(run: Run) -> Steps:
    model, optimizer, batches = sequence_task(run)
    for batch in run.steps(batches):
        yield attention_step(run, model, optimizer, batch, fused)


def delete_scores(run: Run) -> Steps:
    model, optimizer, batches = sequence_task(run)
    for batch in run.steps(batches):
        yield attention_step(run, model, optimizer, batch, by_hand_with_del)
