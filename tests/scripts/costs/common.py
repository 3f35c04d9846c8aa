"""What the scripts here share. Each runs as `script.py FUNCTION [faulty]`."""

import sys

import torch
from torch import nn


def mlp(inputs, width=64, outputs=4):
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, outputs))


def updater(*models):
    optimizer = torch.optim.SGD([x for model in models for x in model.parameters()], lr=1e-3)

    def update(loss):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return update


def play(functions):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    function = functions[sys.argv[1]]
    function(*["faulty" in sys.argv][: function.__code__.co_argcount])
