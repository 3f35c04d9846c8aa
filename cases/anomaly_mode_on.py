"""Anomaly detection, switched on to find a NaN and never switched off."""

import torch

from pitfalls.api import Run, Steps
from pitfalls.cases._common import classifier_task, train_step


def buggy(run: Run) -> Steps:
    torch.autograd.set_detect_anomaly(True)
    model, optimizer, batches = classifier_task(run)
    for batch in run.steps(batches):
        yield train_step(run, model, optimizer, batch)


def fixed(run: Run) -> Steps:
    model, optimizer, batches = classifier_task(run)
    for batch in run.steps(batches):
        yield train_step(run, model, optimizer, batch)


def no_nan_check(run: Run) -> Steps:
    torch.autograd.set_detect_anomaly(True, check_nan=False)
    model, optimizer, batches = classifier_task(run)
    for batch in run.steps(batches):
        yield train_step(run, model, optimizer, batch)
