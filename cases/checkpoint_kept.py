"""A loaded checkpoint stays in its variable, as a second copy of the weights, for the whole run."""

import gc

import torch

from pitfalls.api import Run, Steps
from pitfalls.cases._checkpoint import saved_checkpoint
from pitfalls.cases._common import classifier_task, train_step


def buggy(run: Run) -> Steps:
    model, optimizer, batches = classifier_task(run)
    with saved_checkpoint(run) as file:
        checkpoint = torch.load(file, map_location=run.device)
    model.load_state_dict(checkpoint)
    for batch in run.steps(batches):
        yield train_step(run, model, optimizer, batch)


def fixed(run: Run) -> Steps:
    model, optimizer, batches = classifier_task(run)
    with saved_checkpoint(run) as file:
        checkpoint = torch.load(file, map_location=run.device)
    model.load_state_dict(checkpoint)
    del checkpoint  # the model has its own copy
    for batch in run.steps(batches):
        yield train_step(run, model, optimizer, batch)


def collect_garbage(run: Run) -> Steps:
    model, optimizer, batches = classifier_task(run)
    with saved_checkpoint(run) as file:
        checkpoint = torch.load(file, map_location=run.device)
    model.load_state_dict(checkpoint)
    gc.collect()  # it is still referenced, so it is no garbage
    for batch in run.steps(batches):
        yield train_step(run, model, optimizer, batch)
