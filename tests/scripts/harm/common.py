"""A leaky loop, so that every instrument is at work while a script does something delicate."""

import hashlib

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)


def mlp():
    return nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 512))


def digest(*modules):
    weights = (x.detach().numpy().tobytes() for module in modules for x in module.parameters())
    return hashlib.sha256(b"".join(weights)).hexdigest()[:16]


def train(each_step, model=None, steps=14):
    """Each call is a loop of its own, with its own samples and traces."""
    model = model or mlp()
    optimizer = torch.optim.Adam(model.parameters())
    kept, total, said = [], 0, []
    for step in range(steps):
        output = model(torch.randn(64, 16))
        said.append(each_step(step, output))
        loss = output.square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        kept.append(output.detach())
        total = total + loss
    print(each_step.__name__, said, digest(model), flush=True)
