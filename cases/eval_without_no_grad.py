"""Validation outputs collected with gradients on: each keeps all of its batch's activations."""

from collections.abc import Iterator

import torch
from torch import nn

from pitfalls.api import Run, Steps
from pitfalls.cases._common import CLASSES, Batch, random_batches


def build(run: Run) -> tuple[nn.Module, Iterator[Batch]]:
    channels, image_px = run.params.channels, run.params.image_px
    model = nn.Sequential(
        *(nn.Conv2d(3, channels, 3, padding=1), nn.ReLU()),
        *(nn.Conv2d(channels, channels, 3, padding=1), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, CLASSES)),
    )
    return model.to(run.device), random_batches(run, 3, image_px, image_px)


def buggy(run: Run) -> Steps:
    model, batches = build(run)
    predictions = []
    for images, labels in run.steps(batches):
        with run.phase("forward"):
            logits = model(images)
        predictions.append(logits)  # small, but its graph is not
        yield nn.functional.cross_entropy(logits, labels)


def fixed(run: Run) -> Steps:
    model, batches = build(run)
    predictions = []
    for images, labels in run.steps(batches):
        with run.phase("forward"), torch.no_grad():
            logits = model(images)
        predictions.append(logits)
        yield nn.functional.cross_entropy(logits, labels)


def eval_mode(run: Run) -> Steps:
    model, batches = build(run)
    model.eval()
    predictions = []
    for images, labels in run.steps(batches):
        with run.phase("forward"):
            logits = model(images)
        predictions.append(logits)  # small, but its graph is not
        yield nn.functional.cross_entropy(logits, labels)
