"""A training script whose steps take PASSES equal passes, so 10 in place of 8 adds up to 25%."""

import torch
from torch import nn

PASSES = 8

torch.manual_seed(0)
torch.set_num_threads(1)
model = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU())
inputs, labels = torch.randn(96, 256), torch.randint(256, (96,))
for _ in range(50):
    losses = [nn.functional.cross_entropy(model(inputs + n), labels) for n in range(PASSES)]
    torch.stack(losses).mean().backward()
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(weight.grad, alpha=-0.01)  # type: ignore[arg-type]
    model.zero_grad()
