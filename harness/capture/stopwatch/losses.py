"""A step's loss, and a place for values that only a wait would bring to the host."""

from collections import defaultdict
from typing import Any

import torch

from pitfalls.capture.errors import tolerating
from pitfalls.capture.events import Collector
from pitfalls.capture.steps.call_sites import CallSite
from pitfalls.probes.device import ValueStore

_STEPS_IN_A_STORE = 4096

Number = float | torch.Tensor
"""A tensor only while it is on an accelerator."""


def number_of(scalar: torch.Tensor) -> Number:
    return scalar.item() if scalar.is_cpu else scalar.detach().reshape(())


class Losses(Collector):
    """A step's loss is the sum of the numbers that its backward passes began from."""

    def __init__(self) -> None:
        self._sum: Number | None = None

    def after_backward(self, site: CallSite, outputs: Any, time_s: float) -> None:
        for loss in outputs:
            if type(loss) is not torch.Tensor or loss.numel() != 1 or not loss.is_floating_point():
                continue
            with tolerating(RuntimeError):  # as inside torch.func, where it has no value of its own
                if loss.is_cpu or loss.is_cuda:
                    self._sum = number_of(loss) + (0 if self._sum is None else self._sum)

    def take(self) -> dict[str, Number]:
        total, self._sum = self._sum, None
        return {} if total is None else {"loss": total}


class DeviceValues:
    def __init__(self) -> None:
        self._stores: defaultdict[tuple[str, int], ValueStore] = defaultdict(
            lambda: ValueStore(_STEPS_IN_A_STORE)
        )

    def keep(self, step: int, values: dict[str, Number]) -> dict[str, float]:
        """Returns those that are on the host already."""
        store, place = divmod(step, _STEPS_IN_A_STORE)
        for name, value in values.items():
            if isinstance(value, torch.Tensor):  # to a store, NaN is a step with no value
                finite_or_not = value.float().nan_to_num(torch.inf, torch.inf, -torch.inf)
                self._stores[name, store].put(place, finite_or_not)
        return {name: x for name, x in values.items() if not isinstance(x, torch.Tensor)}

    def read(self) -> dict[str, dict[int, float]]:
        found: defaultdict[str, dict[int, float]] = defaultdict(dict)
        for (name, store), values in self._stores.items():
            found[name] |= {store * _STEPS_IN_A_STORE + n: x for n, x in values.read().items()}
        return dict(found)
