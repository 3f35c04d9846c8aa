"""DDP sends every buffer from rank 0 before each forward pass, also a mask that never changes."""

import inspect
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel

from pitfalls.api import Run, Steps
from pitfalls.cases._attention import SequenceClassifier
from pitfalls.cases._common import sgd, train_step
from pitfalls.cases._ddp import own_batches

# Older releases of torch call it `broadcast_buffers`.
OPTIONS = inspect.signature(DistributedDataParallel).parameters
NO_BUFFER_SYNC: dict[str, Any] = {
    "forward_sync_buffers" if "forward_sync_buffers" in OPTIONS else "broadcast_buffers": False
}


class CausalClassifier(nn.Module):
    mask: Tensor

    def __init__(self, run: Run, persistent: bool = True) -> None:
        super().__init__()
        self.classifier = SequenceClassifier(run)
        mask = torch.full((run.params.context, run.params.context), -torch.inf).triu(1)
        self.register_buffer("mask", mask, persistent=persistent)

    def forward(self, tokens: Tensor) -> Tensor:
        mask = self.mask[: tokens.shape[1], : tokens.shape[1]]
        attend = partial(F.scaled_dot_product_attention, attn_mask=mask)
        logits: Tensor = self.classifier(tokens, attend)
        return logits


def buggy(run: Run) -> Steps:
    model = DistributedDataParallel(CausalClassifier(run).to(run.device))
    optimizer = sgd(model)
    for batch in run.steps(own_batches(run, run.params.tokens, run.params.width)):
        yield train_step(run, model, optimizer, batch)


def fixed(run: Run) -> Steps:
    model = DistributedDataParallel(CausalClassifier(run).to(run.device), **NO_BUFFER_SYNC)
    optimizer = sgd(model)
    for batch in run.steps(own_batches(run, run.params.tokens, run.params.width)):
        yield train_step(run, model, optimizer, batch)


def not_persistent(run: Run) -> Steps:
    model = DistributedDataParallel(CausalClassifier(run, persistent=False).to(run.device))
    optimizer = sgd(model)
    for batch in run.steps(own_batches(run, run.params.tokens, run.params.width)):
        yield train_step(run, model, optimizer, batch)
