"""No module and no optimizer. A closure keeps the losses, and a dict keeps slices."""

import torch


def make_logger():
    entries = []

    def log(value):
        entries.append(value)  # <retained_graph log.<closure>.entries[*]

    return log


def train(log):
    weights = torch.randn(256, 256, requires_grad=True)
    first_rows = {}
    for step in range(30):
        hidden = torch.randn(256, 256) @ weights
        loss = hidden.tanh().square().mean()  # made
        loss.backward()
        with torch.no_grad():
            weights -= 0.01 * weights.grad
            weights.grad = None
        log(loss)
        first_rows[f"step_{step}"] = hidden.detach()[0]  # <pinned_storage first_rows[*]


train(make_logger())
