"""A model over a graph, written one scalar at a time: autograd records every one of them."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pitfalls.api import Run, Steps
from pitfalls.cases._common import sgd, update

NEIGHBOURS = 4


class GraphModel(nn.Module):
    def __init__(self, nodes: int, time_steps: int, device: torch.device) -> None:
        super().__init__()
        self.time_steps = time_steps
        # Small weights and thresholds of at least 0.5 keep most probabilities clear of the
        # clamps, where every gradient would be zero.
        neighbours = (
            torch.rand(nodes, nodes).fill_diagonal_(-1).topk(min(NEIGHBOURS, nodes)).indices
        )
        weights = torch.zeros(nodes, nodes).scatter(
            1, neighbours, torch.rand(neighbours.shape) / 20
        )
        self.weight_rows: list[list[float]] = weights.tolist()
        self.weights = weights.to(device)
        self.labels = torch.randint(2, (time_steps * nodes,)).to(device)
        self.start = nn.Parameter(torch.rand(nodes).to(device))
        self.threshold = nn.Parameter((0.5 + torch.rand(nodes) / 2).to(device))
        self.a, self.b, self.c, self.d = (
            nn.Parameter(value.to(device))
            for value in (torch.tensor(-1.0), torch.tensor(1.0), torch.rand(()), torch.rand(()))
        )

    def loss(self, states: Tensor) -> Tensor:
        chance = (0.5 * states / self.threshold).flatten()
        chance = torch.where(chance > 0.95, 0.95, torch.where(chance < 0.15, 0.05, chance))
        return F.nll_loss(torch.stack([1 - chance, chance], dim=1).log(), self.labels)


def build(run: Run) -> tuple[GraphModel, torch.optim.SGD]:
    model = GraphModel(run.batch_size, run.params.time_steps, run.device)
    return model, sgd(model)


def record_gradients(run: Run, model: GraphModel) -> None:
    def total(parameter: Tensor) -> Tensor | float:
        return 0.0 if parameter.grad is None else parameter.grad.sum()

    run.record("grad_a", total(model.a))
    run.record("grad_b", total(model.b))
    run.record("grad_c", total(model.c))
    run.record("grad_d", total(model.d))
    run.record("grad_start", 0.0 if model.start.grad is None else model.start.grad.norm())
    run.record(
        "grad_threshold", 0.0 if model.threshold.grad is None else model.threshold.grad.norm()
    )


def unroll_by_scalar(model: GraphModel) -> Tensor:
    states: list[Tensor] = [model.start]
    for _ in range(model.time_steps - 1):
        now = states[-1]
        following = torch.empty_like(now)
        for node, row in enumerate(model.weight_rows):
            following[node] = model.a * now[node] + model.b
            if now[node] >= 0:
                for other, weight in enumerate(row):
                    if weight:
                        following[node] += weight * (model.c * (now[node] - now[other]) + model.d)
        states.append(following)
    return torch.stack(states)


def buggy(run: Run) -> Steps:
    model, optimizer = build(run)
    for _ in run.steps():
        with run.phase("forward"):
            states = unroll_by_scalar(model)  # the last epoch's graph is still bound meanwhile
            loss = model.loss(states)
        update(run, optimizer, loss)
        record_gradients(run, model)
        yield loss


def unroll_by_vector(model: GraphModel) -> Tensor:
    states: list[Tensor] = [model.start]
    degree = model.weights.sum(dim=1)
    for _ in range(model.time_steps - 1):
        now = states[-1]
        pull = model.c * (degree * now - model.weights @ now) + model.d * degree
        following = model.a * now + model.b + torch.where(now >= 0, pull, 0.0)
        states.append(following)
    return torch.stack(states)


def fixed(run: Run) -> Steps:
    model, optimizer = build(run)
    for _ in run.steps():
        with run.phase("forward"):
            states = unroll_by_vector(model)
            loss = model.loss(states)
        update(run, optimizer, loss)
        record_gradients(run, model)
        yield loss


def detach_parameters(run: Run) -> Steps:
    model, optimizer = build(run)
    for _ in run.steps():
        with run.phase("forward"):
            states = unroll_by_scalar(model)  # the last epoch's graph is still bound meanwhile
            loss = model.loss(states)
        update(run, optimizer, loss)
        record_gradients(run, model)
        model.start.detach_()
        model.threshold.detach_()
        yield loss


def drop_output(run: Run) -> Steps:
    model, optimizer = build(run)
    for _ in run.steps():
        with run.phase("forward"):
            states = unroll_by_scalar(model)
            loss = model.loss(states)
        update(run, optimizer, loss)
        record_gradients(run, model)
        loss = loss.detach()
        del states
        yield loss
