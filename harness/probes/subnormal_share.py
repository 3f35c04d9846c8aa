"""Finds subnormal floats among the gradients, and whether this CPU is slow on them."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from pitfalls.probes.base import Probe
from pitfalls.probes.internals import without_torch_function

# The integer type of the same width, and the bits of the fraction. float16 is left out: CPUs
# widen it before any arithmetic, so its subnormals cost nothing.
LAYOUTS = {
    torch.float32: (torch.int32, 23),
    torch.float64: (torch.int64, 52),
    torch.bfloat16: (torch.int16, 7),
}
# Small enough that the probe adds next to nothing to a trial under a memory budget.
_CHUNK_VALUES = 2**16


def subnormals_in(bits: Any, dtype: torch.dtype) -> int:
    """`bits` is a flat tensor or array of floats, viewed as integers.

    By bits, since with flushing on a comparison would read subnormals as zero.
    """
    integer, fraction_bits = LAYOUTS[dtype]
    count_nonzero = torch.count_nonzero if torch.is_tensor(bits) else np.count_nonzero
    subnormal = 0
    for start in range(0, len(bits), _CHUNK_VALUES):
        magnitude = bits[start : start + _CHUNK_VALUES] & torch.iinfo(integer).max
        subnormal += int(count_nonzero(magnitude))
        magnitude >>= fraction_bits
        subnormal -= int(count_nonzero(magnitude))
    return subnormal


def count_subnormals(tensors: Iterable[torch.Tensor]) -> tuple[int, int]:
    """The number of subnormal values, and of all values looked at."""
    subnormal = total = 0
    for tensor in tensors:
        if tensor.dtype in LAYOUTS and tensor.layout == torch.strided:
            bits = tensor.detach().reshape(-1).view(LAYOUTS[tensor.dtype][0])
            subnormal += subnormals_in(bits, tensor.dtype)
            total += tensor.numel()
    return subnormal, total


def measure_subnormal_slowdown() -> float:
    """How many times longer a matrix product takes on subnormal inputs than on normal ones."""
    weights = torch.full((128, 128), 0.5)
    inputs = {"normal": torch.full((128, 128), 1e-3), "subnormal": torch.full((128, 128), 1e-41)}
    best_s = dict.fromkeys(inputs, float("inf"))
    for _ in range(20):
        for kind, matrix in inputs.items():
            started_s = time.perf_counter()
            torch.mm(matrix, weights)
            best_s[kind] = min(best_s[kind], time.perf_counter() - started_s)
    return best_s["subnormal"] / best_s["normal"]


class SubnormalShare(Probe):
    """Looks at the gradients as each optimizer is about to use them."""

    _total = 0

    @contextmanager
    def watching(self) -> Iterator[None]:
        with register_optimizer_step_pre_hook(self._inspect):
            yield

    def _inspect(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        if self.device.type in ("lazy", "mps"):
            return  # lazy would run the step's graph again for each read, and MPS flushes them
        parameters = (
            parameter for group in optimizer.param_groups for parameter in group["params"]
        )
        with without_torch_function():  # these reads are the probe's, not the case's
            subnormal, total = count_subnormals(p.grad for p in parameters if p.grad is not None)
        self.count += subnormal
        self._total += total

    def start_step(self) -> None:
        self.count = self._total = 0

    def read(self) -> float | None:
        return self.count / self._total if self._total else None


PROBE = SubnormalShare
