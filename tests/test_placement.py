"""Every variant on fake CUDA tensors, which raise when a CPU tensor meets a CUDA one."""

import gc
from contextlib import contextmanager, nullcontext
from unittest import mock

import pytest
import torch
from plain_run import PlainRun, variant_of
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils.data import BatchSampler, DataLoader, IterableDataset
from torchvision import transforms

from pitfalls.catalogue.discovery import built_in_cases

VARIANTS = [
    (case, workload, variant)
    for case in built_in_cases().values()
    for workload in case.spec.workloads
    for variant in case.spec.variants
]


def move_module(module, convert, recurse=True):
    for part in module.modules():
        for name, parameter in part._parameters.items():
            if parameter is not None:
                moved = convert(parameter.detach())
                part._parameters[name] = torch.nn.Parameter(moved, parameter.requires_grad)
        for name, buffer in part._buffers.items():
            part._buffers[name] = None if buffer is None else convert(buffer)
    return module


def made_up_values(tensor):
    return 1 if tensor.dim() == 0 else [made_up_values(tensor[0])] * min(len(tensor), 64)


def batches_without_workers(loader):
    """Fake tensors cannot be pinned, sent between processes or made into pictures."""
    if isinstance(loader.sampler, BatchSampler):
        return iter([loader.dataset[: loader.sampler.batch_size]] * 4)
    size = loader.batch_size or len(loader.batch_sampler[0])
    if isinstance(loader.dataset, IterableDataset):
        batch = loader.collate_fn([next(iter(loader.dataset))] * size)
    elif hasattr(loader.dataset, "image_size"):
        batch = torch.zeros(size, *loader.dataset.image_size), torch.zeros(size, dtype=torch.long)
    else:
        batch = loader.collate_fn([loader.dataset[0]] * size)
    return iter([batch] * 4)


class NoDdp(torch.nn.Sequential):
    no_sync = nullcontext

    def __init__(self, module, **_):
        super().__init__(module)


def in_memory_files():
    saved = []

    def load(_, map_location):
        return {name: tensor.to(map_location) for name, tensor in saved[0].items()}

    return mock.patch.multiple(torch, save=lambda state, _: saved.append(state), load=load)


@contextmanager
def fake_cuda():
    """What needs real values, a real driver or other ranks is replaced."""
    with (
        FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv()),
        mock.patch.multiple(
            FakeTensor,
            backward=lambda *_, **__: None,
            item=lambda _: 1.0,
            tolist=made_up_values,
            __bool__=lambda _: True,
            numpy=lambda tensor: tensor,
            __format__=lambda *_: "",
            create=True,
        ),
        in_memory_files(),
        mock.patch("resource.setrlimit"),
        mock.patch.object(torch.distributed, "all_reduce"),
        mock.patch.object(torch.nn.Module, "compile"),
        mock.patch("pitfalls.cases._ddp.DistributedDataParallel", NoDdp),
        mock.patch("pitfalls.cases.ddp_buffer_broadcast.DistributedDataParallel", NoDdp),
        mock.patch.object(torch.nn.Module, "_apply", move_module),
        mock.patch.object(DataLoader, "__iter__", batches_without_workers),
        mock.patch.object(torch.nn.GRUCell, "forward", lambda cell, x, h: x + h * cell.bias_hh[0]),
        mock.patch.object(torch, "compile", lambda model, **_: model),
        mock.patch.object(transforms.Normalize, "forward", lambda _, images: images),
        mock.patch.object(torch.backends.mha, "get_fastpath_enabled", lambda: False),
        mock.patch.object(torch, "set_flush_denormal"),
        mock.patch.object(torch.autograd, "set_detect_anomaly"),
        mock.patch.multiple(gc, freeze=mock.DEFAULT, collect=mock.DEFAULT),
    ):
        yield


@pytest.mark.parametrize(
    ("case", "workload", "variant"), VARIANTS, ids=lambda value: getattr(value, "name", value)
)
def test_variant_keeps_its_tensors_on_the_device(case, workload, variant):
    spec = case.checked_spec(case.raw, "smoke", "cuda")
    run = PlainRun(spec, workload, steps=2, device="cuda:0")
    run.batch_size = 2
    for name in {"length", "nodes", "rows", "time_steps"} & set(spec.params):
        setattr(run.params, name, 3)
    steps = variant_of(case.name, variant)
    with fake_cuda():
        losses = list(steps(run))
    assert len(losses) == 2
    assert isinstance(losses[-1], int) or losses[-1].device.type == "cuda"


def test_a_tensor_left_on_the_cpu_is_caught():
    with fake_cuda(), pytest.raises(RuntimeError, match=r"(?i)device"):
        torch.nn.Linear(2, 2).to("cuda:0")(torch.zeros(3, 2))
