"""A transformer block whose attention is a function that the case passes in."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pitfalls.api import Run
from pitfalls.cases._common import CLASSES, Batch, mlp, random_batches, sgd, update

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Takes queries, keys and values, each of batch × heads × tokens × features."""


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width, elementwise_affine=False)
        self.project_in, self.project_out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed_forward = mlp(width, 4 * width, 1, outputs=width)

    def forward(self, tokens: Tensor, attend: Attend) -> Tensor:
        parts = self.project_in(self.norm(tokens)).unflatten(2, (3, self.heads, -1))
        attended = attend(*parts.permute(2, 0, 3, 1, 4))
        tokens = tokens + self.project_out(attended.transpose(1, 2).flatten(2))
        result: Tensor = tokens + self.feed_forward(self.norm(tokens))
        return result


class SequenceClassifier(nn.Module):
    def __init__(self, run: Run) -> None:
        super().__init__()
        width, heads = run.params.width, run.params.heads
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(run.params.layers))
        self.head = nn.Linear(width, CLASSES)

    def forward(self, tokens: Tensor, attend: Attend) -> Tensor:
        for block in self.blocks:
            tokens = block(tokens, attend)
        logits: Tensor = self.head(tokens.mean(1))
        return logits


def sequence_task(run: Run) -> tuple[nn.Module, torch.optim.SGD, Iterator[Batch]]:
    model = SequenceClassifier(run).to(run.device)
    return model, sgd(model), random_batches(run, run.params.tokens, run.params.width)


def attention_step(
    run: Run, model: nn.Module, optimizer: torch.optim.Optimizer, batch: Batch, attend: Attend
) -> Tensor:
    with run.phase("forward"):
        loss = F.cross_entropy(model(batch[0], attend), batch[1])
    update(run, optimizer, loss)
    return loss
