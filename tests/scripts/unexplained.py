"""A leak that is no tensor."""

import torch

model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
frames = []
for _ in range(40):
    model(torch.randn(4, 8)).sum().backward()
    optimizer.step()
    frames.append(bytearray(500_000))
# <unexplained_growth
