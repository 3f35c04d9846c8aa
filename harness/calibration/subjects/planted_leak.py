"""A leak of a known size, and a loop that does nothing at all."""

import ctypes

import torch

from pitfalls.api import Run, Steps

LARGEST_RAW_BYTES = 16 * 1024


def buggy(run: Run) -> Steps:
    size_bytes, malloc = run.params.size_bytes, ctypes.CDLL(None).malloc
    kept = []
    for _ in run.steps():
        if size_bytes <= LARGEST_RAW_BYTES:  # a tensor's own bookkeeping would add several percent
            malloc(size_bytes)
        else:
            kept.append(torch.ones(size_bytes, dtype=torch.uint8))
        yield None


def fixed(run: Run) -> Steps:
    for step in run.steps():
        with run.phase("nothing"):
            run.record("number", step)
        yield torch.zeros(())
