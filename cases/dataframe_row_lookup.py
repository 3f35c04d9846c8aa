"""`frame.iloc[i]` in `__getitem__` builds a pandas Series for every sample."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from pitfalls.api import Run, Steps
from pitfalls.cases._common import CLASSES, mlp, sgd, train_step

Sample = tuple[Tensor, int]


class Windows(Dataset[Sample]):
    """Windows of a long recording. A table says where each starts, and what it shows."""

    def __init__(self, run: Run) -> None:
        count, self.length = run.step_count * run.batch_size, run.params.window
        self.recording = torch.randn(count + self.length)
        targets = np.random.randint(CLASSES, size=count)
        self.frame = pd.DataFrame({"subject": "S01", "start": range(count), "target": targets})

    def __len__(self) -> int:
        return len(self.frame)

    def window(self, start: int) -> Tensor:
        return self.recording[start : start + self.length]


class FromFrame(Windows):
    def __getitem__(self, index: int) -> Sample:
        row = self.frame.iloc[index]
        return self.window(row["start"]), row["target"]


class FromArrays(Windows):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.starts, self.targets = self.frame["start"].to_numpy(), self.frame["target"].to_numpy()

    def __getitem__(self, index: int) -> Sample:
        return self.window(self.starts[index]), self.targets[index]


class FromColumns(Windows):
    def __getitem__(self, index: int) -> Sample:
        return self.window(self.frame["start"].iloc[index]), self.frame["target"].iloc[index]


def build(run: Run) -> tuple[nn.Module, torch.optim.SGD]:
    model = mlp(run.params.window, run.params.width, 2).to(run.device)
    return model, sgd(model)


def buggy(run: Run) -> Steps:
    model, optimizer = build(run)
    for batch in run.steps(DataLoader(FromFrame(run), run.batch_size)):
        yield train_step(run, model, optimizer, batch)


def fixed(run: Run) -> Steps:
    model, optimizer = build(run)
    for batch in run.steps(DataLoader(FromArrays(run), run.batch_size)):
        yield train_step(run, model, optimizer, batch)


def column_first(run: Run) -> Steps:
    model, optimizer = build(run)
    for batch in run.steps(DataLoader(FromColumns(run), run.batch_size)):
        yield train_step(run, model, optimizer, batch)
