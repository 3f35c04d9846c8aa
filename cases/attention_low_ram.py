"""No leak: weights, gradients, Adam's state and activations simply do not fit together."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from pitfalls.api import Run, Steps
from pitfalls.cases._common import update
from pitfalls.cases._patch_attention import build, patches_of


def buggy(run: Run) -> Steps:
    model, batches = build(run, run.batch_size)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    for images, labels in run.steps(batches):
        with run.phase("forward"):
            embedded = [model.embed(*patch) for patch in patches_of(images)]
            loss = F.cross_entropy(model.classify(embedded).softmax(dim=1), labels)
        update(run, optimizer, loss)
        yield loss


def step_adam_inside_backward(model: nn.Module) -> None:
    """Update each weight as soon as its gradient is ready, and drop that gradient."""
    optimizers: dict[Tensor, torch.optim.Adam] = {
        weight: torch.optim.Adam([weight], lr=1e-3, fused=True) for weight in model.parameters()
    }

    def step(weight: Tensor) -> None:
        optimizers[weight].step()
        weight.grad = None

    for weight in model.parameters():
        weight.register_post_accumulate_grad_hook(step)


def fixed(run: Run) -> Steps:
    model, batches = build(run, run.batch_size)
    step_adam_inside_backward(model)
    for images, labels in run.steps(batches):
        with run.phase("forward"):
            embedded = [
                checkpoint(model.embed, *patch, use_reentrant=False) for patch in patches_of(images)
            ]
            loss = F.cross_entropy(model.classify(embedded).softmax(dim=1), labels)
        with run.phase("backward"):
            loss.backward()
        yield loss


def smaller_batch(run: Run) -> Steps:
    model, batches = build(run, max(1, round(0.4 * run.batch_size)))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    for images, labels in run.steps(batches):
        with run.phase("forward"):
            embedded = [model.embed(*patch) for patch in patches_of(images)]
            loss = F.cross_entropy(model.classify(embedded).softmax(dim=1), labels)
        update(run, optimizer, loss)
        yield loss


def in_backward_only(run: Run) -> Steps:
    model, batches = build(run, run.batch_size)
    step_adam_inside_backward(model)
    for images, labels in run.steps(batches):
        with run.phase("forward"):
            embedded = [model.embed(*patch) for patch in patches_of(images)]
            loss = F.cross_entropy(model.classify(embedded).softmax(dim=1), labels)
        with run.phase("backward"):
            loss.backward()
        yield loss


def checkpoint_only(run: Run) -> Steps:
    model, batches = build(run, run.batch_size)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    for images, labels in run.steps(batches):
        with run.phase("forward"):
            embedded = [
                checkpoint(model.embed, *patch, use_reentrant=False) for patch in patches_of(images)
            ]
            loss = F.cross_entropy(model.classify(embedded).softmax(dim=1), labels)
        update(run, optimizer, loss)
        yield loss


def fused_checkpoint(run: Run) -> Steps:
    model, batches = build(run, run.batch_size)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, fused=True)
    for images, labels in run.steps(batches):
        with run.phase("forward"):
            embedded = [
                checkpoint(model.embed, *patch, use_reentrant=False) for patch in patches_of(images)
            ]
            loss = F.cross_entropy(model.classify(embedded).softmax(dim=1), labels)
        update(run, optimizer, loss)
        yield loss
