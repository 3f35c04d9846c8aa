"""Much that looks like a leak and is none."""

import functools
import random
from collections import deque

import torch
from torch import nn

random.seed(0)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 4))
teacher = nn.Linear(256, 4)
optimizer = torch.optim.AdamW(model.parameters())
data = torch.randn(64, 128, 256)
recent, queue, cache, floats, predictions, views = deque(maxlen=50), [], {}, [], [], []
best = None


@functools.cache
def noise(seed):
    return torch.full((128, 256), seed / 100)


for step in range(240):
    inputs = data[step % 64]
    key = random.randrange(16)
    if key not in cache:
        cache[key] = torch.randn(128, 256)
    logits = model(inputs + cache[key] + noise(step % 24))
    with torch.no_grad():
        targets = teacher(inputs).softmax(1)
    loss = nn.functional.cross_entropy(logits, targets)
    handle = logits.register_hook(lambda gradient: gradient.clamp(-1, 1))
    (loss / 4).backward()
    if step % 4 == 3:
        optimizer.step()
        optimizer.zero_grad()
    recent.append(inputs.clone())
    queue.append(inputs.clone())
    if len(queue) > 60:
        queue.pop(0)
    floats.append(loss.item())
    predictions.append(logits.argmax(1))
    views.append(inputs[0])
    if step % 40 == 39:
        best = {name: value.clone() for name, value in model.state_dict().items()}
        model.eval()
        with torch.no_grad():
            scores = [model(batch).mean() for batch in data[:12]]
        model.train()
print(floats[-1], float(torch.stack(scores).sum()))
