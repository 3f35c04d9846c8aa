"""A Tree-LSTM whose graphs have two holders: a list of losses, and the data set's own nodes."""

import random
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pitfalls.api import Run, Steps
from pitfalls.cases._common import sgd, update

VOCABULARY = 1000
CLASSES = 4
State = tuple[Tensor, Tensor]


@dataclass
class Node:
    word: Tensor
    label: Tensor
    children: list["Node"] = field(default_factory=list)
    state: State | None = None


class ChildSumCell(nn.Module):
    def __init__(self, word_size: int, state_size: int) -> None:
        super().__init__()
        self.from_word = nn.Linear(word_size, 4 * state_size)
        self.from_children = nn.Linear(state_size, 3 * state_size, bias=False)
        self.from_child = nn.Linear(state_size, state_size, bias=False)
        self.output = nn.Linear(state_size, CLASSES)

    def forward(self, node: Node, children: list[State]) -> tuple[State, Tensor]:
        """The node's (c, h), and its own loss."""
        state_size = self.from_child.in_features
        gates, forget = self.from_word(node.word).split([3 * state_size, state_size], dim=1)
        if children:
            cells, hiddens = (torch.cat(parts) for parts in zip(*children, strict=True))
            gates = gates + self.from_children(hiddens.sum(0, keepdim=True))
        enter, leave, candidate = gates.chunk(3, dim=1)
        cell = enter.sigmoid() * candidate.tanh()
        if children:
            cell = cell + ((forget + self.from_child(hiddens)).sigmoid() * cells).sum(0)
        hidden = leave.sigmoid() * cell.tanh()
        return (cell, hidden), F.cross_entropy(self.output(hidden), node.label)


def build(run: Run) -> tuple[ChildSumCell, torch.optim.SGD, list[list[Node]]]:
    """The model, and a data set with new trees for every step."""
    cell = ChildSumCell(run.params.word_size, run.params.state_size).to(run.device)
    words = torch.randn(VOCABULARY, 1, run.params.word_size).to(run.device).unbind()
    labels = torch.arange(CLASSES, device=run.device).split(1)

    def random_tree() -> Node:
        nodes = [Node(random.choice(words), random.choice(labels)) for _ in range(run.params.nodes)]
        for index in range(1, len(nodes)):
            nodes[random.randrange(index)].children.append(nodes[index])
        return nodes[0]

    batches = [[random_tree() for _ in range(run.batch_size)] for _ in range(run.step_count)]
    return cell, sgd(cell), batches


def encode_onto_nodes(cell: ChildSumCell, node: Node) -> tuple[State, Tensor]:
    below = [encode_onto_nodes(cell, child) for child in node.children]
    state, loss = cell(node, [child_state for child_state, _ in below])
    node.state = state  # the data set now holds this node's graph
    return state, sum((child_loss for _, child_loss in below), loss)


def buggy(run: Run) -> Steps:
    cell, optimizer, batches = build(run)
    losses = []
    for trees in run.steps(batches):
        with run.phase("forward"):
            loss = torch.stack([encode_onto_nodes(cell, tree)[1] for tree in trees]).mean()
        if run.workload == "training":
            update(run, optimizer, loss)
        losses.append(loss)  # and so does this list
        yield loss


def encode(cell: ChildSumCell, node: Node) -> tuple[State, Tensor]:
    below = [encode(cell, child) for child in node.children]
    state, loss = cell(node, [child_state for child_state, _ in below])
    return state, sum((child_loss for _, child_loss in below), loss)


def fixed(run: Run) -> Steps:
    cell, optimizer, batches = build(run)
    losses = []
    for trees in run.steps(batches):
        with run.phase("forward"), torch.set_grad_enabled(run.workload == "training"):
            loss = torch.stack([encode(cell, tree)[1] for tree in trees]).mean()
        if run.workload == "training":
            update(run, optimizer, loss)
        losses.append(loss.detach())
        yield loss


def detach_only(run: Run) -> Steps:
    cell, optimizer, batches = build(run)
    losses = []
    for trees in run.steps(batches):
        with run.phase("forward"):
            loss = torch.stack([encode_onto_nodes(cell, tree)[1] for tree in trees]).mean()
        if run.workload == "training":
            update(run, optimizer, loss)
        losses.append(loss.detach())
        yield loss


def no_grad_only(run: Run) -> Steps:
    cell, optimizer, batches = build(run)
    losses = []
    for trees in run.steps(batches):
        if run.workload == "training":  # backward needs a graph, so that takes a pass of its own
            with run.phase("forward"):
                loss = torch.stack([encode_onto_nodes(cell, tree)[1] for tree in trees]).mean()
            update(run, optimizer, loss)
        with run.phase("forward"), torch.no_grad():
            loss = torch.stack([encode_onto_nodes(cell, tree)[1] for tree in trees]).mean()
        losses.append(loss)
        yield loss
