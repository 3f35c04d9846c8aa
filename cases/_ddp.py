"""What the distributed cases share. The harness has already joined the ranks in a group."""

from collections.abc import Iterator

import torch
from torch.nn.parallel import DistributedDataParallel

from pitfalls.api import Run
from pitfalls.cases._common import CLASSES, Batch, mlp, sgd


def own_batches(run: Run, *sample_shape: int) -> Iterator[Batch]:
    """Four batches that only this rank has, over and over."""
    generator = torch.Generator().manual_seed(run.seed * run.ranks + run.rank)
    inputs = torch.randn(4, run.batch_size, *sample_shape, generator=generator).to(run.device)
    labels = torch.randint(CLASSES, (4, run.batch_size), generator=generator).to(run.device)
    return ((inputs[step % 4], labels[step % 4]) for step in range(run.step_count))


def parallel_classifier(run: Run) -> tuple[DistributedDataParallel, torch.optim.SGD]:
    model = mlp(run.params.width, run.params.width, run.params.depth).to(run.device)
    return DistributedDataParallel(model), sgd(model)
