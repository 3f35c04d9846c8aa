"""TorchScript, fx, subclasses, modes and torch.func."""

import pickle
import warnings

import torch
from common import mlp, train
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

warnings.simplefilter("ignore")
ORIGINALS = [(owner, dict(vars(owner))) for owner in (torch, torch.Tensor, nn.functional)]
calls = []


class Loud(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        calls.append(function)
        return super().__torch_function__(function, types, args, kwargs)

    @property
    def grad_fn(self):
        raise AssertionError


class Wrapper(torch.Tensor):
    def __new__(cls, inner):
        return cls._make_wrapper_subclass(cls, inner.shape, dispatch_sizes_strides_policy="sizes")

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        calls.append(function)
        raise AssertionError


class Functions(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        calls.append(function)
        return function(*args, **(kwargs or {}))


class Operators(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        calls.append(function)
        return function(*args, **(kwargs or {}))


def joined(x: torch.Tensor) -> torch.Tensor:
    return torch.cat([x, x[x > 0].sum() * x]).sum()


odd = [Wrapper(torch.ones(2)), torch.eye(3).to_sparse(), torch.empty(3, device="meta")]
odd += [torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]), nn.LazyLinear(2)]
odd += [torch.ones(2).to_mkldnn()] if torch.backends.mkldnn.is_available() else []
spare, other = mlp(), torch.ones(4)


def scripts_and_traces(step, output):
    scalars = torch.tensor([output[0].sum(), output[1].sum()]).sum().item()
    scripted = torch.jit.script(joined)(output).item()
    nodes = len(torch.fx.symbolic_trace(spare).graph.nodes)
    traced = torch.jit.trace(spare, torch.ones(16)).code.count("\n") if step % 5 == 3 else 0
    rebound = [
        name
        for owner, before in ORIGINALS
        for name, value in before.items()
        if callable(value) and vars(owner).get(name) is not value
    ]
    return scalars, scripted, nodes, traced, rebound, len(pickle.dumps(torch.cat))


def subclasses(step, output):
    odd.append(output.detach().as_subclass(Loud) + 1)
    # Refused for a tensor that has a weak reference, or another owner.
    torch.utils.swap_tensors(other, torch.zeros(4))
    torch.utils.swap_tensors(spare[0].bias, nn.Parameter(torch.zeros(32)))
    handle = spare.register_forward_hook(print)
    handle.remove()
    return len(calls), handle.id


def transforms(step, output):
    def loss(weights, x):
        return torch.func.functional_call(spare, weights, (x,)).sum()

    weights = {name: x.detach() for name, x in spare.named_parameters()}
    per_sample = torch.func.vmap(torch.func.grad(loss), (None, 0))(weights, torch.ones(3, 16))
    return per_sample["0.weight"].sum().item()


def modes(step, output):
    return len(calls)


class Recomputed(nn.Sequential):
    def forward(self, x):
        with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, self.unpack):
            hidden = self[0](x)
        return checkpoint(self.head, hidden, use_reentrant=False)

    def unpack(self, x):
        calls.append("unpack")
        return x

    def head(self, x):
        calls.append("head")
        return self[2](x.tanh())


train(subclasses)
train(scripts_and_traces)
train(transforms)
train(modes, Recomputed(*mlp()))
train(modes, torch.jit.script(mlp()))
with Functions(), Operators():
    train(modes)
