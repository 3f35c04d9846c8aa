"""A tensor made on the host and moved in every forward pass. On CUDA that copy is a wait."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from pitfalls.api import Run, Steps
from pitfalls.cases._common import Batch, mlp, random_batches


def build(run: Run) -> tuple[nn.Module, Iterator[Batch]]:
    """A diffusion model's denoiser, and noisy samples with their time steps."""
    width = run.params.width
    model = mlp(width, width, run.params.depth, outputs=width).to(run.device)
    return model.requires_grad_(False), random_batches(run, width)


def denoise(model: nn.Module, samples: Tensor, times: Tensor, indices: Tensor) -> Tensor:
    angles = times[:, None] * 10_000 ** -(indices / len(indices))
    noise: Tensor = model(samples + torch.cat([angles.sin(), angles.cos()], 1))
    return noise.square().mean()


def buggy(run: Run) -> Steps:
    model, batches = build(run)
    for samples, times in run.steps(batches):
        with run.phase("embed"):
            indices = torch.arange(run.params.width // 2).to(run.device)
        yield denoise(model, samples, times, indices)


def fixed(run: Run) -> Steps:
    model, batches = build(run)
    for samples, times in run.steps(batches):
        with run.phase("embed"):
            indices = torch.arange(run.params.width // 2, device=run.device)
        yield denoise(model, samples, times, indices)


def from_a_list(run: Run) -> Steps:
    model, batches = build(run)
    for samples, times in run.steps(batches):
        with run.phase("embed"):  # `device=` here still fills a tensor on the host, and copies it
            indices = torch.tensor(range(run.params.width // 2), device=run.device)
        yield denoise(model, samples, times, indices)
