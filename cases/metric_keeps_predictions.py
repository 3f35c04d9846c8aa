"""A metric that stores every prediction, to compute at the end what two running sums would give."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from pitfalls.api import Run, Steps
from pitfalls.cases._common import Batch, random_batches

PIXEL_RANGE = 8.0  # the images are standardised, so nearly all values lie between -4 and 4


def psnr_db(mean_squared_error: Tensor) -> Tensor:
    return 10 * torch.log10(PIXEL_RANGE**2 / mean_squared_error)


class StoredPsnr:
    def __init__(self) -> None:
        self.pairs: list[tuple[Tensor, Tensor]] = []

    def update(self, prediction: Tensor, target: Tensor) -> None:
        self.pairs.append((prediction, target))

    def compute(self) -> Tensor:
        errors = [(prediction - target).square().mean() for prediction, target in self.pairs]
        return psnr_db(torch.stack(errors).mean())


class RunningPsnr:
    def __init__(self) -> None:
        self.error_sum, self.count = torch.zeros(()), 0

    def update(self, prediction: Tensor, target: Tensor) -> None:
        self.error_sum = self.error_sum + (prediction - target).square().mean()
        self.count += 1

    def compute(self) -> Tensor:
        return psnr_db(self.error_sum / self.count)


def build(run: Run) -> tuple[nn.Module, Iterator[Batch]]:
    """A denoiser under validation, and its images."""
    model = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 3, 3, padding=1))
    images = random_batches(run, 3, run.params.image_px, run.params.image_px)
    return model.to(run.device).eval(), images


def validate(run: Run, model: nn.Module, images: Tensor) -> Tensor:
    with run.phase("forward"), torch.no_grad():
        prediction: Tensor = model(images)
    return prediction


def buggy(run: Run) -> Steps:
    model, batches = build(run)
    metric = StoredPsnr()
    for step, (images, _) in enumerate(run.steps(batches), 1):
        metric.update(validate(run, model, images), images)
        yield metric.compute() if step == run.step_count else None


def fixed(run: Run) -> Steps:
    model, batches = build(run)
    metric = RunningPsnr()
    for step, (images, _) in enumerate(run.steps(batches), 1):
        metric.update(validate(run, model, images), images)
        yield metric.compute() if step == run.step_count else None


def reset_each_epoch(run: Run) -> Steps:
    model, batches = build(run)
    metric = StoredPsnr()
    for step, (images, _) in enumerate(run.steps(batches), 1):
        metric.update(validate(run, model, images), images)
        yield metric.compute() if step == run.step_count else None
        if step % run.params.epoch_steps == 0:
            metric.pairs.clear()
