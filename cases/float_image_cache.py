"""Images with eight bits a value, cached as float32, take four times the room."""

import random
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from pitfalls.api import Run, Steps
from pitfalls.cases._common import CLASSES, sgd, train_step


def build(run: Run) -> tuple[nn.Module, torch.optim.SGD, Iterator[Tensor]]:
    """A small classifier, and the images as a decoder gives them."""
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 8, stride=8), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, CLASSES)),
    ).to(run.device)
    shape = (3, run.params.image_px, run.params.image_px)
    images = (torch.randint(256, shape, dtype=torch.uint8) for _ in range(run.params.images))
    return model, sgd(model), images


def sample(run: Run, cache: list[Tensor]) -> tuple[Tensor, Tensor]:
    picks = random.choices(range(len(cache)), k=run.batch_size)
    return torch.stack([cache[pick] for pick in picks]), torch.tensor(picks) % CLASSES


def buggy(run: Run) -> Steps:
    model, optimizer, decoded = build(run)
    cache = [image / 255 for image in decoded]
    for _ in run.steps():
        images, labels = sample(run, cache)
        yield train_step(run, model, optimizer, (images, labels))


def fixed(run: Run) -> Steps:
    model, optimizer, decoded = build(run)
    cache = list(decoded)
    for _ in run.steps():
        images, labels = sample(run, cache)
        yield train_step(run, model, optimizer, (images / 255, labels))


def half_precision(run: Run) -> Steps:
    model, optimizer, decoded = build(run)
    cache = [(image / 255).half() for image in decoded]
    for _ in run.steps():
        images, labels = sample(run, cache)
        yield train_step(run, model, optimizer, (images.float(), labels))
