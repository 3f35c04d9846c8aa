"""Generation that runs the whole text through the model again for each token. A step is a token."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pitfalls.api import Run, Steps
from pitfalls.cases._attention import Attend, Block

causal_attention = partial(F.scaled_dot_product_attention, is_causal=True)


class CachedAttention:
    """One layer's keys and values so far. It takes the prompt, and then one token at a time."""

    def __init__(self) -> None:
        self.past: tuple[Tensor, Tensor] | None = None

    def __call__(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        is_prompt = self.past is None
        if self.past:
            keys, values = torch.cat([self.past[0], keys], 2), torch.cat([self.past[1], values], 2)
        self.past = keys, values
        # A causal mask would let a single query see only the first key.
        return F.scaled_dot_product_attention(queries, keys, values, is_causal=is_prompt)


class LanguageModel(nn.Module):
    def __init__(self, run: Run) -> None:
        super().__init__()
        width, vocabulary = run.params.width, run.params.vocabulary
        self.words = nn.Embedding(vocabulary, width)
        self.places = nn.Embedding(run.params.prompt + run.step_count, width)
        self.blocks = nn.ModuleList(Block(width, 4) for _ in range(run.params.layers))
        self.head = nn.Linear(width, vocabulary)

    def forward(self, text: Tensor, start: int, attentions: list[Attend]) -> Tensor:
        """The next token's logits. Only the tokens from `start` on are computed."""
        hidden = self.words(text[:, start:]) + self.places.weight[start : text.shape[1]]
        for block, attend in zip(self.blocks, attentions, strict=True):
            hidden = block(hidden, attend)
        logits: Tensor = self.head(hidden[:, -1])
        return logits


def build(run: Run) -> tuple[LanguageModel, Tensor]:
    prompt = torch.randint(run.params.vocabulary, (run.batch_size, run.params.prompt))
    return LanguageModel(run).to(run.device).requires_grad_(False), prompt.to(run.device)


def buggy(run: Run) -> Steps:
    model, text = build(run)
    attentions: list[Attend] = [causal_attention for _ in model.blocks]
    for _step in run.steps():
        best = model(text, 0, attentions).max(1, keepdim=True)
        text = torch.cat([text, best.indices], 1)
        yield best.values.mean()


def fixed(run: Run) -> Steps:
    model, text = build(run)
    attentions: list[Attend] = [CachedAttention() for _ in model.blocks]
    for step in run.steps():
        best = model(text, text.shape[1] - 1 if step else 0, attentions).max(1, keepdim=True)
        text = torch.cat([text, best.indices], 1)
        yield best.values.mean()


def inference_mode(run: Run) -> Steps:
    model, text = build(run)
    attentions: list[Attend] = [causal_attention for _ in model.blocks]
    for _step in run.steps():
        with torch.inference_mode():
            best = model(text, 0, attentions).max(1, keepdim=True)
        text = torch.cat([text, best.indices], 1)
        yield best.values.mean()
