"""Ever higher peaks, at which the function's arrays are read, under signals that raise."""

import signal
import sys

import numpy as np
import torch
from common import digest, mlp

raised = caught = 0


def on_alarm(number, frame):
    global raised
    while frame and frame.f_code is not peak.__code__:
        frame = frame.f_back
    if frame:
        raised += 1
        raise TimeoutError


def peak(rows):
    table, inputs = np.ones((rows, 2**17)), torch.ones(rows, 2**17, requires_grad=True)
    for _ in range(8):
        table.sum()
    table.resize(1)  # which refuses if anything else refers to it
    return sys.getrefcount(inputs), inputs._version


torch.manual_seed(0)
model, seen, kept = mlp(), set(), []
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
signal.signal(signal.SIGALRM, on_alarm)
for step in range(14):
    model(torch.randn(64, 16)).mean().backward()
    optimizer.step()
    kept.append(torch.ones(100_000))
    signal.setitimer(signal.ITIMER_REAL, step % 2 * 0.005 * step)
    try:
        seen.add(peak(round(48 * 1.14**step)))
    except TimeoutError:
        caught += 1
signal.setitimer(signal.ITIMER_REAL, 0)
print("alarms lost:", raised - caught, seen, digest(model))
