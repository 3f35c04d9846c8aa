"""What a script can see of its GPU: the allocator's figures and history, and every wait."""

import os
import sys
import warnings

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

torch.manual_seed(0)
warnings.simplefilter("ignore", UserWarning)


def figures():
    stats = torch.cuda.memory_stats()
    return [stats[f"{x}.all.{y}"] for x in ("allocated_bytes", "reserved_bytes") for y in ("current", "peak")]


def train(each_step, bias=0.0):
    """It leaks, and with a low bias it has no gradients, so that every instrument is at work."""
    model = nn.Sequential(nn.Linear(1024, 1024), nn.ReLU()).cuda()
    nn.init.constant_(model[0].bias, bias)
    optimizer, kept, said = torch.optim.Adam(model.parameters()), [], []
    for step in range(12):
        output = model(torch.randn(64, 1024, device="cuda"))
        optimizer.zero_grad()
        (output - 1).square().mean().backward()
        optimizer.step()
        kept.append(output.detach())
        said.append(each_step(step))
    print(each_step.__name__, said, figures(), flush=True)


def peak_of_each_step(step):
    seen = figures()
    torch.cuda.reset_peak_memory_stats()
    return seen


def no_waits_allowed(step):
    torch.cuda.set_sync_debug_mode("error" if step < 11 else "default")
    return torch.cuda.get_sync_debug_mode()


def forks(step):
    """As a loader does. The child computes on the CPU."""
    if (pid := os.fork()) == 0:
        os._exit(int(torch.ones(3).sum()))
    return os.waitpid(pid, 0)[1]


class Operators(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        Operators.count += 1
        return function(*args, **(kwargs or {}))


def operators(step):
    return Operators.count


def lines_in(entries):
    return [[x["line"] for x in entry.get("frames", []) if x["filename"] == __file__] for entry in entries]


def own_history(step):
    if step == 3:
        torch.cuda.memory._record_memory_history(stacks="python")
    if step not in (2, 9):
        return None
    snapshot = torch.cuda.memory._snapshot()
    blocks = [x for segment in snapshot["segments"] for x in segment["blocks"]]
    trace = snapshot["device_traces"][0]
    regions = [sorted(lines_in(x)) for x in (snapshot["segments"], blocks)]
    # Sorted, since the weights of a graph that was walked can be freed in another order.
    entries = sorted(zip([(x["action"], x["size"]) for x in trace], lines_in(trace), strict=True))
    return torch._C._cuda_isHistoryEnabled(), regions, entries


for bias in (0.0, -100.0):
    if sys.argv[1] == "operators":
        with Operators():
            train(operators, bias)
    else:
        train(globals()[sys.argv[1]], bias)
