"""`gc.collect()` after every step, as a charm against running out of memory."""

import gc

from pitfalls.api import Run, Steps
from pitfalls.cases._common import classifier_task, train_step


def buggy(run: Run) -> Steps:
    model, optimizer, batches = classifier_task(run)
    for batch in run.steps(batches):
        loss = train_step(run, model, optimizer, batch)
        with run.phase("cleanup"):
            gc.collect()  # visits every Python object, torch's own included
        yield loss


def fixed(run: Run) -> Steps:
    model, optimizer, batches = classifier_task(run)
    for batch in run.steps(batches):
        loss = train_step(run, model, optimizer, batch)
        yield loss
