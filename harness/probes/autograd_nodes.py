"""Counts new autograd nodes without walking the graph, which can segfault on a deep one."""

import torch

from pitfalls.probes.base import Probe


def nodes_created() -> int | None:
    """Nodes made so far on this thread, or None if torch has dropped this private counter."""
    counter = getattr(torch.autograd, "_get_sequence_nr", None)
    return int(counter()) if counter else None


class AutogradNodes(Probe):
    def start_step(self) -> None:
        self._before = nodes_created()

    def read(self) -> int | None:
        after = nodes_created()
        return None if after is None or self._before is None else after - self._before


PROBE = AutogradNodes
