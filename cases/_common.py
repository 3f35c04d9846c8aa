"""The ordinary parts that many cases share: a small classifier, seeded data, a training step."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pitfalls.api import Run

CLASSES = 10
Batch = tuple[Tensor, Tensor]


def mlp(inputs: int, width: int, depth: int, outputs: int = CLASSES) -> nn.Sequential:
    layers: list[nn.Module] = []
    for size in [inputs] + [width] * (depth - 1):
        layers += [nn.Linear(size, width), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(width, outputs))


def random_batches(run: Run, *sample_shape: int) -> Iterator[Batch]:
    """Four seeded batches on the device, over and over, so that loading costs next to nothing."""
    generator = torch.Generator().manual_seed(run.seed)
    pool = [
        (
            torch.randn(run.batch_size, *sample_shape, generator=generator).to(run.device),
            torch.randint(CLASSES, (run.batch_size,), generator=generator).to(run.device),
        )
        for _ in range(4)
    ]
    return (pool[step % len(pool)] for step in range(run.step_count))


def sgd(model: nn.Module) -> torch.optim.SGD:
    return torch.optim.SGD(model.parameters(), lr=0.01)


def classifier_task(run: Run) -> tuple[nn.Sequential, torch.optim.SGD, Iterator[Batch]]:
    """An MLP of the case's `width` and `depth`, with its optimizer and data."""
    model = mlp(run.params.width, run.params.width, run.params.depth).to(run.device)
    return model, sgd(model), random_batches(run, run.params.width)


def update(run: Run, optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    with run.phase("backward"):
        optimizer.zero_grad()
        loss.backward()
    with run.phase("optimizer"):
        optimizer.step()


def train_step(
    run: Run, model: nn.Module, optimizer: torch.optim.Optimizer, batch: Batch
) -> Tensor:
    inputs, labels = batch
    with run.phase("forward"):
        loss = F.cross_entropy(model(inputs.to(run.device)), labels.to(run.device))
    update(run, optimizer, loss)
    return loss
