"""`itertools.cycle` makes a loader endless by storing every batch that it gives."""

import itertools
from collections.abc import Iterator

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

from pitfalls.api import Run, Steps
from pitfalls.cases._common import CLASSES, Batch, sgd, train_step


class Images(Dataset[Batch]):
    """Stored as bytes and decoded to floats on access, as image files are."""

    def __init__(self, count: int, image_px: int) -> None:
        self.pixels = torch.randint(256, (count, 3, image_px, image_px), dtype=torch.uint8)
        self.labels = torch.randint(CLASSES, (count,))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> Batch:
        return self.pixels[index] / 255, self.labels[index]


def build(run: Run) -> tuple[nn.Module, torch.optim.SGD, DataLoader[Batch]]:
    image_px = run.params.image_px
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * image_px**2, CLASSES)).to(run.device)
    images = Images(run.params.batches_per_epoch * run.batch_size, image_px)
    return model, sgd(model), DataLoader(images, run.batch_size, shuffle=True)


def buggy(run: Run) -> Steps:
    model, optimizer, loader = build(run)
    batches = itertools.cycle(loader)  # keeps each batch, to replay it
    for batch in run.steps(batches):
        yield train_step(run, model, optimizer, batch)


def forever(loader: DataLoader[Batch]) -> Iterator[Batch]:
    while True:
        yield from loader


def fixed(run: Run) -> Steps:
    model, optimizer, loader = build(run)
    batches = forever(loader)
    for batch in run.steps(batches):
        yield train_step(run, model, optimizer, batch)
