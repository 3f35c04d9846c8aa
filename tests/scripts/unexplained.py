"""A large leak that only a library holds, beside a small one that has a name."""

import logging

import torch

model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
logging.frames, scores = [], []
for _ in range(40):
    model(torch.randn(4, 8)).sum().backward()
    optimizer.step()
    logging.frames.append(bytearray(2_000_000))  # <unexplained_growth
    scores.append(torch.ones(20_000))  # <growing_container scores[*]
