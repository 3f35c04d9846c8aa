"""A model is filled with random weights, which then lie beside the ones loaded to replace them."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pitfalls.api import Run, Steps
from pitfalls.cases._checkpoint import new_model, saved_checkpoint
from pitfalls.cases._common import Batch, random_batches


def evaluate(run: Run, model: nn.Module, batch: Batch) -> Tensor:
    with run.phase("forward"), torch.no_grad():
        return F.cross_entropy(model(batch[0]), batch[1])


def buggy(run: Run) -> Steps:
    with saved_checkpoint(run) as file:
        model = new_model(run).to(run.device)
        model.load_state_dict(torch.load(file, map_location=run.device))
    for batch in run.steps(random_batches(run, run.params.width)):
        yield evaluate(run, model, batch)


def fixed(run: Run) -> Steps:
    with saved_checkpoint(run) as file:
        with torch.device("meta"):  # shapes, with no storage
            model = new_model(run)
        model.load_state_dict(torch.load(file, map_location=run.device), assign=True)
    for batch in run.steps(random_batches(run, run.params.width)):
        yield evaluate(run, model, batch)


def assign_only(run: Run) -> Steps:
    with saved_checkpoint(run) as file:
        model = new_model(run).to(run.device)
        model.load_state_dict(torch.load(file, map_location=run.device), assign=True)
    for batch in run.steps(random_batches(run, run.params.width)):
        yield evaluate(run, model, batch)
