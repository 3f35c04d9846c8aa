"""Accumulates gradients on two ranks with Accelerate."""
import torch
from accelerate import Accelerator, debug_launcher
from torch import nn


def train():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    accelerator = Accelerator(cpu=True)
    model = nn.Sequential(*(nn.Linear(512, 512) for _ in range(8)))
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.01))
    for number in range(1, 161):
        accelerator.backward(model(torch.randn(4, 512)).square().mean())
        if number % 8 == 0:
            optimizer.step()
            optimizer.zero_grad()


if __name__ == "__main__":
    debug_launcher(train, num_processes=2)
