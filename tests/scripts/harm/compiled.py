"""The same graphs, and as many of them, from torch.compile."""

import gc

import torch
from common import digest, mlp, train

graphs = []


def backend(graph, inputs):
    graphs.append(len(graph.graph.nodes))
    return graph.forward


def count(step, output):
    return len(graphs)


late = torch.compile(lambda x: torch.cat([x, x]).sum(), backend=backend, fullgraph=True)


def compiles_late(step, output):
    return late(output.detach()).item() if step >= 3 else None


train(compiles_late)
train(count, torch.compile(mlp(), backend=backend, fullgraph=True))
model = mlp()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)


@torch.compile(backend=backend)
def whole_step(x):
    loss = model(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    gc.collect(0)
    return loss


losses = [whole_step(torch.randn(64, 16)) for _ in range(12)]
print(graphs, digest(model))
