"""Clearing the gradients after forward keeps the last step's alive beside all the activations."""

from torch.nn import functional as F

from pitfalls.api import Run, Steps
from pitfalls.cases._common import classifier_task


def buggy(run: Run) -> Steps:
    model, optimizer, batches = classifier_task(run)
    for inputs, labels in run.steps(batches):
        loss = F.cross_entropy(model(inputs), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss


def fixed(run: Run) -> Steps:
    model, optimizer, batches = classifier_task(run)
    for inputs, labels in run.steps(batches):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        yield loss


def zeros_kept(run: Run) -> Steps:
    model, optimizer, batches = classifier_task(run)
    for inputs, labels in run.steps(batches):
        optimizer.zero_grad(set_to_none=False)  # early, but it frees nothing
        loss = F.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        yield loss
