"""Sums the proportional set size of the worker and its children.

RSS counts a shared page in full in every process, so it cannot see one being copied.
"""

from contextlib import suppress

import psutil
import torch

from pitfalls.probes.base import Probe


def tree_pss_bytes() -> int | None:
    if not psutil.LINUX:
        return None
    root = psutil.Process()
    total_bytes = 0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total_bytes += process.memory_full_info().pss
    return total_bytes


class TreePss(Probe):
    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._idle_bytes = tree_pss_bytes()

    def read(self) -> int | None:
        now_bytes = tree_pss_bytes()
        return (
            None if now_bytes is None or self._idle_bytes is None else now_bytes - self._idle_bytes
        )


PROBE = TreePss
