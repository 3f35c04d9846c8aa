"""For cases in which a step is a whole epoch, because the fault changes what an epoch costs."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn
from torch.utils.data import TensorDataset

from pitfalls.api import Run
from pitfalls.cases._common import CLASSES, Batch, train_step


def random_table(run: Run) -> TensorDataset:
    count = run.params.batches * run.batch_size
    return TensorDataset(torch.randn(count, run.params.width), torch.randint(CLASSES, (count,)))


def timed_batches(run: Run, loader: Iterable[Batch]) -> Iterator[Batch]:
    with run.phase("load"):
        batches = iter(loader)
    while True:
        with run.phase("load"):
            batch = next(batches, None)
        if batch is None:
            return
        yield batch


def train_epoch(
    run: Run, model: nn.Module, optimizer: torch.optim.Optimizer, loader: Iterable[Batch]
) -> Tensor:
    """Gives the mean loss, and records how many samples this process trained on."""
    losses, samples = [], 0
    for batch in timed_batches(run, loader):
        losses.append(train_step(run, model, optimizer, batch).detach())
        samples += len(batch[0])
    run.record("samples_per_epoch", samples)
    return torch.stack(losses).mean()
