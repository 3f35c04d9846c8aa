"""Leaks that are no tensors, or that lengthen nothing, or that grow only once an epoch."""

import copy
import os

import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset


class Photos(Dataset):
    def __init__(self):
        self.decoded = [None] * 5000

    def __len__(self):
        return len(self.decoded)

    def __getitem__(self, index):
        self.decoded[index] = Image.new("RGB", (128, 128))  # <growing_container dataset.decoded[*]
        return torch.randn(8)


model, large = torch.nn.Linear(8, 2000), torch.nn.Linear(1000, 1000)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
frames, logged, logs, checkpoints = [], [], [], []
for step, inputs in enumerate(DataLoader(Photos(), 4, sampler=range(400))):
    output = model(inputs)
    output.mean().backward()
    optimizer.step()
    frames.append(bytearray(200_000))  # <growing_container frames[*]
    logged.append(output.tolist())  # <growing_container logged[*][*][*]
    logs.append(open(os.devnull))  # noqa: SIM115  # <open_descriptors logs[*]
    if step % 20 == 15:
        checkpoints.append(copy.deepcopy(large.state_dict()))  # <growing_container checkpoints[*]['weight']
