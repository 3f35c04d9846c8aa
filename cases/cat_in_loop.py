"""Collecting results with `torch.cat` in the loop copies everything so far at every step."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from pitfalls.api import Run, Steps
from pitfalls.cases._common import Batch, mlp, random_batches


def build(run: Run) -> tuple[nn.Module, Iterator[Batch]]:
    encoder = mlp(32, 32, 1, outputs=run.params.width).to(run.device).requires_grad_(False)
    return encoder, random_batches(run, 32)


def record_rows(run: Run, rows: Tensor) -> None:
    """A lost, repeated, changed or misplaced row moves the checksum."""
    positions = torch.arange(len(rows), device=rows.device)
    run.record("rows", len(rows))
    run.record("checksum", (rows.sum(1) * positions.cos()).sum())


def buggy(run: Run) -> Steps:
    encoder, batches = build(run)
    embeddings = torch.empty(0, run.params.width, device=run.device)
    for step, (inputs, _) in enumerate(run.steps(batches), 1):
        with run.phase("forward"):
            output = encoder(inputs)
        with run.phase("collect"):
            embeddings = torch.cat([embeddings, output])
        if step == run.step_count:
            record_rows(run, embeddings)
        yield embeddings[-1].sum()


def fixed(run: Run) -> Steps:
    encoder, batches = build(run)
    chunks = []
    for step, (inputs, _) in enumerate(run.steps(batches), 1):
        with run.phase("forward"):
            output = encoder(inputs)
        with run.phase("collect"):
            chunks.append(output)
        if step == run.step_count:
            record_rows(run, torch.cat(chunks))  # inside the last step, so that it is timed
        yield chunks[-1][-1].sum()
