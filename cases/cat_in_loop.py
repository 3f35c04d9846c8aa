"""Collecting results with `torch.cat` in the loop copies everything so far at every step."""

from collections.abc import Iterator

import torch
from torch import nn

from pitfalls.api import Run, Steps
from pitfalls.cases._common import Batch, mlp, random_batches


def build(run: Run) -> tuple[nn.Module, Iterator[Batch]]:
    encoder = mlp(32, 32, 1, outputs=run.params.width).to(run.device).requires_grad_(False)
    return encoder, random_batches(run, 32)


def buggy(run: Run) -> Steps:
    encoder, batches = build(run)
    embeddings = torch.empty(0, run.params.width, device=run.device)
    for inputs, _ in run.steps(batches):
        with run.phase("forward"):
            output = encoder(inputs)
        with run.phase("collect"):
            embeddings = torch.cat([embeddings, output])
        yield embeddings[-1].sum()


def fixed(run: Run) -> Steps:
    encoder, batches = build(run)
    chunks = []
    for inputs, _ in run.steps(batches):
        with run.phase("forward"):
            output = encoder(inputs)
        with run.phase("collect"):
            chunks.append(output)
            if len(chunks) == run.step_count:  # inside the last step, so that it is timed
                chunks = [torch.cat(chunks)]
        yield chunks[-1][-1].sum()
