"""Short texts padded to the model's limit: nearly all of the work is done on padding."""

import random
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from pitfalls.api import Run, Steps
from pitfalls.cases._common import CLASSES, sgd, train_step

PAD, VOCABULARY = 0, 1000
Texts = list[list[int]]


class TextClassifier(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, width)
        self.encoder = nn.TransformerEncoderLayer(width, 4, 4 * width, 0.0, batch_first=True)
        self.head = nn.Linear(width, CLASSES)

    def forward(self, tokens: Tensor) -> Tensor:
        encoded = self.encoder(self.embedding(tokens), src_key_padding_mask=tokens == PAD)
        logits: Tensor = self.head(encoded[:, 0])
        return logits


def build(run: Run) -> tuple[nn.Module, torch.optim.SGD, Iterator[tuple[Texts, Tensor]]]:
    def text() -> list[int]:
        return random.choices(range(1, VOCABULARY), k=random.randint(8, run.params.longest))

    batches = (
        ([text() for _ in range(run.batch_size)], torch.randint(CLASSES, (run.batch_size,)))
        for _ in range(run.step_count)
    )
    model = TextClassifier(run.params.width).to(run.device)
    return model, sgd(model), batches


def padded(texts: Texts, length: int) -> Tensor:
    return torch.tensor([text + [PAD] * (length - len(text)) for text in texts])


def buggy(run: Run) -> Steps:
    model, optimizer, batches = build(run)
    for texts, labels in run.steps(batches):
        tokens = padded(texts, run.params.max_length)
        yield train_step(run, model, optimizer, (tokens, labels))


def fixed(run: Run) -> Steps:
    model, optimizer, batches = build(run)
    for texts, labels in run.steps(batches):
        tokens = padded(texts, max(map(len, texts)))
        yield train_step(run, model, optimizer, (tokens, labels))


def multiple_of_64(run: Run) -> Steps:
    model, optimizer, batches = build(run)
    for texts, labels in run.steps(batches):
        tokens = padded(texts, (max(map(len, texts)) + 63) // 64 * 64)
        yield train_step(run, model, optimizer, (tokens, labels))
