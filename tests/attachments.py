"""What a watch may attach to, for tests that it lets go of all of it."""

import gc
import sys

import torch


def attachable():
    optim = sys.modules["torch.optim.optimizer"]
    owners = (
        *(sys, gc, torch, torch.Tensor, torch.nn.Module, torch.autograd, torch.optim.Optimizer),
        *(torch.autograd.profiler, torch.autograd.profiler_legacy, torch.autograd.detect_anomaly),
        *(torch.autograd.set_detect_anomaly, torch.utils.hooks.RemovableHandle),
        *(torch.utils.data.dataloader._DatasetKind, torch._C),
        *(torch.amp.GradScaler, torch.cuda.CUDAGraph),
    )
    functions = [{name: x for name, x in vars(owner).items() if callable(x)} for owner in owners]
    tools = sys.gettrace(), sys.getprofile(), torch.autograd._profiler_enabled(), gc.isenabled()
    return functions, tools, dict(optim._global_optimizer_post_hooks)
