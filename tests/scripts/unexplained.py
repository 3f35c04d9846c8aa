"""A large leak that nothing holds, as when an extension forgets a reference, and a named one."""

import ctypes

import torch

model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
scores = []
for _ in range(40):
    model(torch.randn(4, 8)).sum().backward()
    optimizer.step()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(bytearray(2_000_000)))  # <unexplained_growth
    scores.append(torch.ones(20_000))  # <growing_container scores[*]
