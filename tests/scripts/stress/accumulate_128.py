import random

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
random.seed(0)

model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
optimizer = torch.optim.AdamW(model.parameters())
for step in range(30):
    for _ in range(128):
        loss = nn.functional.cross_entropy(model(torch.randn(4, 64)), torch.randint(10, (4,))) / 128
        loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print("update", step)
