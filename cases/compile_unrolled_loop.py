"""The compiler unrolls a Python loop, so a recurrent model's graph grows with its sequence."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from pitfalls.api import Run, Steps
from pitfalls.cases._common import Batch, random_batches

Cell = Callable[[Tensor, Tensor], Tensor]


class LightGruCell(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gates = nn.Linear(2 * width, 2 * width)

    def forward(self, inputs: Tensor, state: Tensor) -> Tensor:
        keep, candidate = self.gates(torch.cat([inputs, state], 1)).chunk(2, 1)
        return torch.lerp(candidate.relu(), state, keep.sigmoid())


def run_through_time(cell: Cell, sequences: Tensor) -> Tensor:
    state = torch.zeros_like(sequences[:, 0])
    for inputs in sequences.unbind(1):
        state = cell(inputs, state)
    return state


def build(run: Run) -> tuple[nn.Module, Iterator[Batch]]:
    cell = LightGruCell(run.params.width).to(run.device).requires_grad_(False)
    return cell, random_batches(run, run.params.length, run.params.width)


def buggy(run: Run) -> Steps:
    cell, batches = build(run)
    compiled_loop = torch.compile(run_through_time, backend=run.params.backend)
    for sequences, _ in run.steps(batches):
        yield compiled_loop(cell, sequences).square().mean()


def fixed(run: Run) -> Steps:
    cell, batches = build(run)
    compiled_cell = torch.compile(cell, backend=run.params.backend)
    for sequences, _ in run.steps(batches):
        yield run_through_time(compiled_cell, sequences).square().mean()


def not_compiled(run: Run) -> Steps:
    cell, batches = build(run)
    for sequences, _ in run.steps(batches):
        yield run_through_time(cell, sequences).square().mean()
