"""The two CIFAR-10 models of `item_sync`, and their data."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from pitfalls.api import Run


def cnn() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise((3, 16, 32, 64, 128)):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Flatten(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(256, 10))


class Block(nn.Module):
    """A projection block where the shape changes, otherwise an identity block."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU()),
            nn.Conv2d(outputs, outputs, 3, 1, 1),
        )
        projects = inputs != outputs
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride) if projects else nn.Identity()
        self.after = (
            nn.Identity() if projects else nn.Sequential(nn.BatchNorm2d(outputs), nn.ReLU())
        )

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.after(self.body(images) + self.shortcut(images))
        return features


def resnet() -> nn.Module:
    layers: list[nn.Module] = [nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()]
    for inputs, outputs, stride in ((16, 32, 1), (32, 64, 2), (64, 128, 2)):
        layers += [Block(inputs, outputs, stride), Block(outputs, outputs)]
    return nn.Sequential(*layers, nn.AvgPool2d(8), nn.Flatten(), nn.Linear(128, 10))


def build(run: Run) -> tuple[nn.Module, torch.optim.Adam]:
    model = {"cnn": cnn, "resnet": resnet}[run.workload]().to(run.device)
    return model, torch.optim.Adam(model.parameters(), lr=1e-4)


def load(run: Run, *, pin_memory: bool) -> Iterator[list[Tensor]]:
    """Batches from a single-process loader, as reported."""
    transform = transforms.Compose(
        [transforms.ToTensor(), transforms.Normalize((0.49, 0.48, 0.45), (0.25, 0.24, 0.26))]
    )
    if run.params.cifar10_dir:
        dataset = datasets.CIFAR10(run.params.cifar10_dir, transform=transform, download=True)
    else:
        size = run.batch_size * run.step_count
        dataset = datasets.FakeData(size, (3, 32, 32), 10, transform, random_offset=run.seed * size)
    pins = pin_memory and run.device.type == "cuda"
    loader = DataLoader(dataset, run.batch_size, shuffle=True, pin_memory=pins)
    return itertools.chain.from_iterable(itertools.repeat(loader))


def learn(
    run: Run, model: nn.Module, optimizer: torch.optim.Adam, images: Tensor, labels: Tensor
) -> Tensor:
    with run.phase("forward"):
        loss = F.cross_entropy(model(images), labels)
    with run.phase("backward"):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss
