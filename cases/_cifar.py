"""The two CIFAR-10 models of `item_sync`, and their data."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Optimizer
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from pitfalls.api import Run

MEANS, DEVIATIONS = (0.49, 0.48, 0.45), (0.25, 0.24, 0.26)


def cnn(widening: int) -> nn.Module:
    channels = [3, *(widening * count for count in (16, 32, 64, 128))]
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(channels):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Flatten(), nn.Linear(4 * channels[-1], 512), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 10))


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


def resnet(widening: int) -> nn.Module:
    channels = [widening * count for count in (16, 32, 64, 128)]
    stem = channels[0]
    layers: list[nn.Module] = [nn.Conv2d(3, stem, 3, padding=1), nn.BatchNorm2d(stem), nn.ReLU()]
    for (inputs, outputs), stride in zip(itertools.pairwise(channels), (1, 2, 2), strict=True):
        layers += [Block(inputs, outputs, stride), Block(outputs, outputs)]
    return nn.Sequential(*layers, nn.AvgPool2d(8), nn.Flatten(), nn.Linear(channels[-1], 10))


def build(run: Run) -> tuple[nn.Module, Optimizer]:
    sizes = run.params
    model = cnn(sizes.cnn_widening) if run.workload == "cnn" else resnet(sizes.resnet_widening)
    model.to(run.device)
    optimizer = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}[sizes.optimizer]
    return model, optimizer(model.parameters(), lr=1e-4)


def decode_by_image(run: Run, pins: bool) -> DataLoader[Any]:
    """As reported: ToTensor and Normalize on one picture at a time."""
    transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize(MEANS, DEVIATIONS)])
    if run.params.cifar10_dir:
        dataset = datasets.CIFAR10(run.params.cifar10_dir, transform=transform, download=True)
    else:
        size = run.batch_size * run.step_count
        dataset = datasets.FakeData(size, (3, 32, 32), 10, transform, random_offset=run.seed * size)
    return DataLoader(dataset, run.batch_size, shuffle=True, pin_memory=pins)


def decode_by_batch(run: Run, pins: bool) -> DataLoader[Any]:
    """The same arithmetic on a whole batch of stored bytes, which keeps up with a large GPU."""
    if run.params.cifar10_dir:
        cifar = datasets.CIFAR10(run.params.cifar10_dir, download=True)
        pixels = torch.from_numpy(cifar.data).permute(0, 3, 1, 2).contiguous()
        labels = torch.tensor(cifar.targets)
    else:
        pixels = torch.randint(256, (4 * run.batch_size, 3, 32, 32), dtype=torch.uint8)
        labels = torch.randint(10, (len(pixels),))
    normalize = transforms.Normalize(MEANS, DEVIATIONS, inplace=True)

    def decode(indices: list[int]) -> tuple[Tensor, Tensor]:
        return normalize(pixels[indices].float().div_(255)), labels[indices]

    indices: Any = range(len(labels))
    return DataLoader(indices, run.batch_size, shuffle=True, collate_fn=decode, pin_memory=pins)


def load(run: Run, *, pin_memory: bool) -> Iterator[list[Tensor]]:
    """Batches from a single-process loader, as reported."""
    decode = {"by_image": decode_by_image, "by_batch": decode_by_batch}[run.params.decoding]
    loader = decode(run, pin_memory and run.device.type == "cuda")
    return itertools.chain.from_iterable(itertools.repeat(loader))


def learn(
    run: Run, model: nn.Module, optimizer: Optimizer, images: Tensor, labels: Tensor
) -> Tensor:
    with run.phase("forward"):
        loss = F.cross_entropy(model(images), labels)
    with run.phase("backward"):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss
