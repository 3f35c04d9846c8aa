"""How much data a step takes in, by what its outermost modules are given."""

import weakref
from dataclasses import dataclass
from typing import Any

import torch

from pitfalls.capture.compat.tensors import is_tensor, version_of
from pitfalls.capture.compat.type_info import attributes_of, type_info
from pitfalls.capture.errors import tolerating
from pitfalls.capture.events import Collector
from pitfalls.capture.steps.call_sites import CallSite
from pitfalls.capture.stopwatch.queued import Number, can_compute_on, number_of

_MOST_DEPTH = 4
_MOST_FIELDS = 8
_COMPARED_FEATURES = 32


def data_in(value: Any, depth: int = _MOST_DEPTH) -> list[torch.Tensor]:
    """All the tensors of a list, or the first field of anything else that has some."""
    if is_tensor(value):
        is_plain = not type_info(value).dispatches and not value.is_nested
        return [value] if is_plain and value.dim() else []
    base = type_info(value).base
    if not depth or issubclass(type(value), torch.nn.Module):
        return []
    if base is list and list.__len__(value) and is_tensor(list.__getitem__(value, 0)):
        return [x for item in list.__iter__(value) for x in data_in(item, 0)]
    if base in (list, tuple):
        fields = base.__iter__(value)
    elif base in (dict, object):
        fields = iter(dict.values(value if base is dict else attributes_of(value)))
    else:
        return []
    found = (data_in(x, depth - 1) for x, _ in zip(fields, range(_MOST_FIELDS), strict=False))
    return next(filter(None, found), [])


def _samples_in(data: torch.Tensor) -> int:
    """A vector is one sample, unless it is of indices."""
    return 1 if data.dim() == 1 and data.is_floating_point() else len(data)


def _tokens_in(data: torch.Tensor) -> Number | None:
    """Of a batch of sequences. A run of equal positions counts once, and so padding hardly."""
    is_sequence = data.dim() == (3 if data.is_floating_point() else 2)
    if not is_sequence or data.layout != torch.strided or not can_compute_on(data):
        return None
    positions = data.detach().unsqueeze(-1).flatten(2)[..., :_COMPARED_FEATURES]
    return number_of((positions[:, 1:] != positions[:, :-1]).any(-1).sum()) + len(data)


@dataclass
class _Intake:
    """Of one module in one step."""

    calls: int = 0
    samples: int = 0
    input_values: int = 0
    tokens: Number | None = None
    is_fresh: bool = False
    """Not only what the step before was given too, such as constant prompts."""


class Work(Collector):
    def __init__(self) -> None:
        self._intakes: dict[tuple[int, bool], _Intake] = {}
        """By module, and by whether gradients were on."""
        self._seen: dict[tuple[int, bool, int], tuple[weakref.ref[Any], int | None]] = {}
        self._seen_before = dict(self._seen)
        self._backwards = 0

    def after_backward(self, site: CallSite, outputs: Any, time_s: float) -> None:
        self._backwards += 1

    def count(self, module: Any, inputs: tuple[Any, ...]) -> None:
        with tolerating(RuntimeError):  # as inside torch.func
            if tensors := data_in(inputs):
                self._count((id(module), torch.is_grad_enabled()), tensors)

    def _count(self, user: tuple[int, bool], tensors: list[torch.Tensor]) -> None:
        first, key = tensors[0], (*user, id(tensors[0]))
        is_repeated, is_constant = (
            key in seen and seen[key][0]() is first and seen[key][1] == version_of(first)
            for seen in (self._seen, self._seen_before)
        )
        if is_repeated:  # a second pass over the same batch is a cost, and no more work done
            return
        self._seen[key] = weakref.ref(first), version_of(first)
        intake = self._intakes.setdefault(user, _Intake())
        intake.calls += 1
        intake.is_fresh |= not is_constant
        intake.samples += sum(map(_samples_in, tensors))
        intake.input_values += sum(x.numel() for x in tensors)
        if len(tensors) == 1 and (tokens := _tokens_in(first)) is not None:
            intake.tokens = tokens + (0 if intake.tokens is None else intake.tokens)

    def _of(self, intakes: list[_Intake]) -> dict[str, Number]:
        if not intakes:
            return {}
        first = intakes[0]
        alike = (x for x in intakes if x.is_fresh == first.is_fresh and x.tokens is not None)
        tokens = next((x.tokens for x in alike), None)
        return {
            "samples": first.samples,
            "input_values": first.input_values,
            "calls_per_backward": first.calls / max(1, self._backwards),
            **({} if tokens is None else {"tokens": tokens}),
        }

    def take_training(self) -> dict[str, Number]:
        """By the first module that learns from fresh data."""
        users = sorted(self._intakes, key=lambda x: (not self._intakes[x].is_fresh, not x[1]))
        work = self._of([self._intakes[x] for x in users])
        self._intakes, self._backwards = {}, 0
        self._seen_before, self._seen = self._seen, {}
        return work

    def take_evaluation(self, module_id: int) -> dict[str, Number]:
        """What other modules took with gradients on may belong to a training step under way."""
        users = [x for x in self._intakes if x[0] == module_id or not x[1]]
        intakes = sorted((self._intakes.pop(x) for x in users), key=lambda x: not x.is_fresh)
        self._seen_before, self._seen = self._seen, {}
        return self._of(intakes)
