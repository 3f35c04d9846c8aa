"""Unrolled loops of random length, whose lists of graphs a backward then consumes."""

import random

import torch
from torch import nn

random.seed(0)
torch.manual_seed(0)
cell, head, critic = nn.GRUCell(32, 128), nn.Linear(128, 3), nn.Linear(128, 1)
optimizers = [torch.optim.Adam([*cell.parameters(), *head.parameters()]), torch.optim.Adam(critic.parameters())]
state = torch.zeros(64, 128)
for _ in range(30):
    log_chances, states = [], []
    for _ in range(random.randint(10, 40)):
        state = cell(torch.randn(64, 32), state)
        choice = torch.distributions.Categorical(logits=head(state))
        log_chances.append(choice.log_prob(choice.sample()))
        states.append(state.detach())
    losses = [-torch.stack(log_chances).mean(), critic(torch.stack(states)).square().mean()]
    for optimizer, loss in zip(optimizers, losses, strict=True):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    state = state.detach()
print(state.sum().item())
