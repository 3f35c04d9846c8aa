"""Leaks whose line runs many times in each step, or has a loop within it."""

from collections import defaultdict

import torch


def rounded(value):
    return round(value, 3)


model = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(12)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
rows, scores, gradients = [], [], defaultdict(list)
for _ in range(40):
    output = model(torch.randn(64, 64))
    output.mean().backward()
    optimizer.step()
    values = output.flatten().tolist()
    rows.append([value + 1 for value in values])  # <growing_container rows[*][*]
    scores.append([bytes(4000) for x in values[:40] if rounded(x) < 99])  # <growing_container scores[*][*]
    for name, parameter in model.named_parameters():
        gradients[name].append(parameter.grad.clone())  # <growing_container gradients[*][*]
    optimizer.zero_grad()
