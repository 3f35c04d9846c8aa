"""An f-string turns its tensor into text before the logger can decide to drop the message."""

import logging

from torch.nn import functional as F

from pitfalls.api import Run, Steps
from pitfalls.cases._common import classifier_task, update

logger = logging.getLogger("training")  # at the default level, which shows no debug message


def buggy(run: Run) -> Steps:
    model, optimizer, batches = classifier_task(run)
    for inputs, labels in run.steps(batches):
        with run.phase("forward"):
            logits = model(inputs)
            loss = F.cross_entropy(logits, labels)
        with run.phase("log"):
            logger.debug(f"logits: {logits}")
        update(run, optimizer, loss)
        yield loss


def fixed(run: Run) -> Steps:
    model, optimizer, batches = classifier_task(run)
    for inputs, labels in run.steps(batches):
        with run.phase("forward"):
            logits = model(inputs)
            loss = F.cross_entropy(logits, labels)
        with run.phase("log"):
            logger.debug("logits: %s", logits)
        update(run, optimizer, loss)
        yield loss


def check_level(run: Run) -> Steps:
    model, optimizer, batches = classifier_task(run)
    for inputs, labels in run.steps(batches):
        with run.phase("forward"):
            logits = model(inputs)
            loss = F.cross_entropy(logits, labels)
        with run.phase("log"):
            if logger.isEnabledFor(logging.DEBUG):
                logger.debug(f"logits: {logits}")
        update(run, optimizer, loss)
        yield loss
