"""Prints all that diagnose must leave alone."""

import os
import sys
import weakref

os.environ["OMP_NUM_THREADS"] = "1"
import torch

torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
optimizer = torch.optim.Adam(layer.parameters())
kept = []


def step():
    inputs = torch.randn(4, 9, 32)
    scratch = torch.ones(3)
    alive = weakref.ref(scratch)
    optimizer.zero_grad()
    layer.train()(inputs).square().mean().backward()
    optimizer.step()
    with torch.no_grad():  # takes a fused path, which a torch function mode would switch off
        output = layer.eval()(inputs)
    kept.append(output[0, 0].clone())
    del scratch
    return output.double().sum().item().hex(), alive() is None


def drops_a_list_while_it_is_traced(length):
    batch = []
    for _ in range(length):
        step()
        batch.append(torch.ones(1))
    alive = weakref.ref(batch[0])
    del batch
    return alive() is None


if __name__ == "__main__":
    print(sys.argv, sys.path[0], __file__, torch.get_num_threads())
    print([drops_a_list_while_it_is_traced(length) for length in (4, 5, 6)])
    print([step() for _ in range(16)], torch.rand(1).item())
