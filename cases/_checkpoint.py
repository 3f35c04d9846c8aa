"""A model, and a checkpoint of it on disk."""

import gc
import tempfile
from typing import IO

import torch
from torch import nn

from pitfalls.api import Run
from pitfalls.cases._common import mlp


def new_model(run: Run) -> nn.Sequential:
    return mlp(run.params.width, run.params.width, run.params.depth)


def saved_checkpoint(run: Run) -> IO[bytes]:
    """The file has no name, so it goes when it is closed or the process ends."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    torch.save(new_model(run).state_dict(), file)
    gc.collect()  # torch 2.9's save leaves the tensors in a cycle, which is no part of resuming
    file.seek(0)
    return file
