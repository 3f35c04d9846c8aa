"""A flat script. Comments in the form `<kind holder` mark what diagnose must find."""

import gc
import itertools

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
torch.autograd.set_detect_anomaly(True)  # <anomaly_mode
model = nn.Sequential(nn.Linear(512, 64), nn.ReLU(), nn.Linear(64, 4))
optimizer = torch.optim.Adam(model.parameters())
loader = DataLoader(TensorDataset(torch.randn(2560, 512), torch.randint(4, (2560,))), 64)
batches = itertools.cycle(loader)
running = 0
seen = torch.empty(0, 64)
for step in range(24):
    inputs, labels = next(batches)  # <growing_container batches[*][*]
    model[1].register_forward_hook(lambda *_: None)  # <hook_pileup model[1]._forward_hooks
    loss = nn.functional.cross_entropy(model(inputs), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    running += loss  # <retained_graph running
    seen = torch.cat([seen, inputs[:, :64]])  # <quadratic_copy seen
    if step % 2:
        gc.collect()  # <gc_per_step
print(running.item())
