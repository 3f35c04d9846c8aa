"""What the evidence probes have in common."""

import importlib
from contextlib import AbstractContextManager, nullcontext

import torch


class Probe:
    """Gives a number per step, or several by column. Too costly to run beside the clock."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.count = 0

    def watching(self) -> AbstractContextManager[object]:
        """Held for the whole trial."""
        return nullcontext()

    def start_step(self) -> None:
        self.count = 0

    def read(self) -> float | dict[str, float | None] | None:
        return self.count


def load_probe(name: str, device: torch.device) -> Probe:
    probe: Probe = importlib.import_module(f"pitfalls.probes.{name}").PROBE(device)
    return probe
