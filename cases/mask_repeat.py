"""An attention mask copied for every head, though attention would broadcast it."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from pitfalls.api import Run, Steps
from pitfalls.cases._attention import attention_step, sequence_task


def window_mask(run: Run) -> Tensor:
    """Batch × 1 × tokens × tokens: zero for a token's neighbours, and -inf for the rest."""
    places = torch.arange(run.params.tokens, dtype=torch.float32, device=run.device)
    is_far = (places[:, None] - places).abs() > 64
    return torch.where(is_far, -torch.inf, 0.0).expand(run.batch_size, 1, -1, -1)


def buggy(run: Run) -> Steps:
    model, optimizer, batches = sequence_task(run)
    mask = window_mask(run)

    def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        by_head = mask.repeat(1, run.params.heads, 1, 1)
        return scaled_dot_product_attention(queries, keys, values, by_head)

    for batch in run.steps(batches):
        yield attention_step(run, model, optimizer, batch, attend)


def fixed(run: Run) -> Steps:
    model, optimizer, batches = sequence_task(run)
    mask = window_mask(run)

    def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        return scaled_dot_product_attention(queries, keys, values, mask)

    for batch in run.steps(batches):
        yield attention_step(run, model, optimizer, batch, attend)


def expand(run: Run) -> Steps:
    model, optimizer, batches = sequence_task(run)
    mask = window_mask(run)

    def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        by_head = mask.expand(-1, run.params.heads, -1, -1)
        return scaled_dot_product_attention(queries, keys, values, by_head)

    for batch in run.steps(batches):
        yield attention_step(run, model, optimizer, batch, attend)


def expand_boolean(run: Run) -> Steps:
    model, optimizer, batches = sequence_task(run)
    mask = window_mask(run) == 0

    def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        by_head = mask.expand(-1, run.params.heads, -1, -1)
        return scaled_dot_product_attention(queries, keys, values, by_head)

    for batch in run.steps(batches):
        yield attention_step(run, model, optimizer, batch, attend)
