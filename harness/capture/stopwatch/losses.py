"""A step's loss."""

import weakref
from types import FrameType
from typing import Any

import torch

from pitfalls.capture.compat.device.arrays import unseen
from pitfalls.capture.compat.other_libraries import scale_of
from pitfalls.capture.errors import tolerating
from pitfalls.capture.events import Collector
from pitfalls.capture.steps.call_sites import CallSite
from pitfalls.capture.stopwatch.queued import Number, can_compute_on, number_of


class Losses(Collector):
    """The sum of the numbers that its backward passes began from, without a scaler's factor."""

    def __init__(self) -> None:
        self._sum: Number | None = None
        self._scaler: weakref.ref[Any] | None = None

    def scale_loss(self, frame: FrameType, arguments: tuple[Any, ...]) -> None:
        self._scaler = weakref.ref(arguments[0])

    def after_backward(self, site: CallSite, outputs: Any, time_s: float) -> None:
        scaler, self._scaler = self._scaler and self._scaler(), None
        for loss in outputs:
            if type(loss) is not torch.Tensor or loss.numel() != 1 or not loss.is_floating_point():
                continue
            # An error comes inside torch.func, where it has no value of its own.
            with tolerating(RuntimeError), unseen():
                if can_compute_on(loss):
                    number = number_of(loss)
                    if (scale := scale_of(scaler)) is not None:
                        number = number / number_of(scale)
                    self._sum = number + (0 if self._sum is None else self._sum)

    def take(self) -> dict[str, Number]:
        total, self._sum = self._sum, None
        return {} if total is None else {"loss": total}
