"""A ConvLSTM whose per-batch reset appends to its state list instead of replacing it."""

import gc
import itertools
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pitfalls.api import Run, Steps

CHANNELS = (1, 32, 32, 1)
State = tuple[Tensor, Tensor]


class PeepholeCell(nn.Module):
    def __init__(self, inputs: int, outputs: int, frame_px: int) -> None:
        super().__init__()
        self.gates = nn.Conv2d(inputs + outputs, 4 * outputs, 3, padding=1)
        self.peepholes = nn.Parameter(torch.zeros(3, outputs, frame_px, frame_px))

    def forward(self, frame: Tensor, hidden: Tensor, cell: Tensor) -> State:
        enter, forget, candidate, leave = self.gates(torch.cat([frame, hidden], 1)).chunk(4, 1)
        peep_enter, peep_forget, peep_leave = self.peepholes.unbind()
        kept = torch.sigmoid(forget + peep_forget * cell) * cell
        cell = kept + torch.sigmoid(enter + peep_enter * cell) * torch.tanh(candidate)
        return torch.sigmoid(leave + peep_leave * cell) * torch.tanh(cell), cell


class MotionPredictor(nn.Module):
    def __init__(self, frame_px: int) -> None:
        super().__init__()
        pairs = itertools.pairwise(CHANNELS)
        self.cells = nn.ModuleList(PeepholeCell(before, after, frame_px) for before, after in pairs)
        self.norms = nn.ModuleList(nn.BatchNorm2d(channels) for channels in CHANNELS[1:])
        self.states: list[State] = []

    def zero_states(self, clip: Tensor) -> list[State]:
        _, batch_size, _, height, width = clip.shape
        shapes = [(batch_size, channels, height, width) for channels in CHANNELS[1:]]
        return [(clip.new_zeros(shape), clip.new_zeros(shape)) for shape in shapes]

    def forward(self, frame: Tensor) -> Tensor:
        for layer, (step_cell, norm) in enumerate(zip(self.cells, self.norms, strict=True)):
            hidden, cell = step_cell(frame, *self.states[layer])  # only ever entries 0, 1 and 2
            self.states[layer] = hidden.detach(), cell.detach()
            frame = norm(hidden).sigmoid() if layer == len(self.cells) - 1 else norm(hidden).relu()
        return frame


def build(run: Run) -> tuple[MotionPredictor, torch.optim.Adam, Iterator[Tensor]]:
    model = MotionPredictor(run.params.frame_px).to(run.device)
    shape = (3, run.batch_size, 1, run.params.frame_px, run.params.frame_px)
    clips = (torch.rand(shape).to(run.device) for _ in range(run.step_count))
    return model, torch.optim.Adam(model.parameters(), lr=1e-3), clips


def train_on_clip(run: Run, model: nn.Module, optimizer: torch.optim.Adam, clip: Tensor) -> Tensor:
    optimizer.zero_grad()
    for frame, next_frame in itertools.pairwise(clip):
        with run.phase("forward"):
            loss = F.mse_loss(model(frame), (next_frame - frame).abs())
        with run.phase("backward"):
            loss.backward()
    with run.phase("optimizer"):
        optimizer.step()
    return loss.detach()


def buggy(run: Run) -> Steps:
    model, optimizer, clips = build(run)
    for clip in run.steps(clips):
        model.states.extend(model.zero_states(clip))  # meant as a reset
        yield train_on_clip(run, model, optimizer, clip)


def fixed(run: Run) -> Steps:
    model, optimizer, clips = build(run)
    for clip in run.steps(clips):
        model.states = model.zero_states(clip)
        yield train_on_clip(run, model, optimizer, clip)


def gc_collect(run: Run) -> Steps:
    model, optimizer, clips = build(run)
    for clip in run.steps(clips):
        model.states.extend(model.zero_states(clip))  # meant as a reset
        yield train_on_clip(run, model, optimizer, clip)
        with run.phase("cleanup"):
            del clip
            gc.collect()
            torch.cuda.empty_cache()
