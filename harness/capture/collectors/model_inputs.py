"""Looks at what the first calls from each line give a module, and at the type of its weights."""

from dataclasses import dataclass, replace
from types import FrameType
from typing import Any

import numpy as np
import torch

from pitfalls.capture.compat.device import memory_of
from pitfalls.capture.compat.tensors import is_tensor, tensor_field
from pitfalls.capture.compat.type_info import type_info
from pitfalls.capture.events import Collector, ModuleCall
from pitfalls.capture.heap.links import links_of
from pitfalls.capture.heap.models import tensors_of
from pitfalls.capture.heap.sizes import array_bytes
from pitfalls.capture.heap.values import Digest, digest_of, row_behind, sample_of, values_of
from pitfalls.capture.recorder import Recorder
from pitfalls.capture.scheduler import Scheduler
from pitfalls.capture.steps.finder import StepFinder
from pitfalls.capture.user_code import Line, user_line
from pitfalls.store.records.data import ModelInput, SameStructure
from pitfalls.store.records.heap import WideData

_LEAST_POSITIONS = 16
_MOST_COMPARED = 3
_LEAST_SAME_CALLS = 4
_MOST_READ_VALUES = 2**18


def padding_share(array: Any) -> float:
    """Along the second axis of a batch of sequences."""
    if array.ndim not in (2, 3) or array.shape[1] < _LEAST_POSITIONS or not array.size:
        return 0.0
    if array.ndim == 3:
        array = array[:, :, :: array.shape[2] // 4 + 1]
    filler = np.asarray(array[0, -1])
    # Two rows rule out nearly all that is no padding, and are quick to fetch from a device.
    if not all((np.asarray(rows[:, -1]) == filler).all() for rows in (array[:2], array)):
        return 0.0
    array = np.asarray(array[:: array.size // _MOST_READ_VALUES + 1])
    is_used = (array != filler).any(axis=(0, *range(2, array.ndim)))
    used = np.flatnonzero(is_used)
    return float(1 - (used[-1] + 1) / len(is_used)) if len(used) else 0.0


def extends(array: Any, shape: tuple[int, ...], digest: object) -> bool:
    """It is longer along one axis, and begins with the array of that shape and digest."""
    if array.ndim != len(shape):
        return False
    changes = [
        now - before for now, before in zip(array.shape, shape, strict=True) if now != before
    ]
    is_longer = len(changes) == 1 and changes[0] > 0
    return is_longer and digest is not None and digest_of(array[tuple(map(slice, shape))]) == digest


def _structure_of(value: Any) -> object:
    """What tells indices, a sparse tensor or an object from another. None for any other input."""
    if is_tensor(value) and tensor_field(value, "layout") is torch.strided:
        return None if tensor_field(value, "dtype").is_floating_point else digest_of(value)
    if is_tensor(value) or type_info(value).has_dict:
        # A new one can lie at a freed one's address, and seldom with all its parts at theirs.
        return id(value), [id(x.child) for x in links_of(value)]
    return None


@dataclass
class _Seen:
    shapes: list[tuple[int, ...]]
    digests: list[Digest | None]
    whole: Digest | None
    result: Digest | None = None
    next_row: Digest | None = None


class ModelInputs(Collector):
    def __init__(self, recorder: Recorder, finder: StepFinder, scheduler: Scheduler) -> None:
        self._recorder, self._finder, self._scheduler = recorder, finder, scheduler
        self._last: dict[object, _Seen] = {}
        self._pending: tuple[_Seen, ModelInput] | None = None
        self._structures: dict[object, tuple[list[object], int]] = {}
        self._weighed: set[int] = set()
        self._doubled_at: Line | None = None

    def to_double(self, frame: FrameType, arguments: tuple[Any, ...]) -> None:
        self._doubled_at = user_line(frame)

    def before_call(
        self, frame: FrameType, call: ModuleCall, module: Any, inputs: list[Any]
    ) -> None:
        if id(module) not in self._weighed:
            self._weighed.add(id(module))
            self._look_at_weights(module, call.site.line)
        key, self._pending = (call.site.key, id(module)), None
        self._compare_structure(frame, key, inputs)
        tensors = [x for x in inputs if is_tensor(x)][:_MOST_COMPARED]
        if not tensors or any(values_of(x) is None for x in tensors):
            return
        last = self._last.get(key, _Seen([], [], None))
        now = self._last[key] = _Seen(
            [tuple(x.shape) for x in tensors],
            [x if x and x.is_telling else None for x in map(digest_of, tensors)],
            digest_of(inputs),
            last.result,
            digest_of(behind) if (behind := row_behind(tensors[0])) is not None else None,
        )
        pairs = zip(tensors, last.shapes, last.digests, strict=False)
        longer = next((x for x, shape, old in pairs if extends(values_of(x), shape, old)), None)
        self._scheduler.wants_log |= longer is not None
        shown = tensors[0] if longer is None else longer
        # Features that a model has computed are no padded data.
        padding = padding_share(values_of(shown)) if tensor_field(shown, "is_leaf") else None
        self._pending = (
            now,
            ModelInput(
                self._recorder.stack(frame),
                list(shown.shape),
                padding,
                longer is not None,
                self._finder.loop.number if self._finder.loop else None,
                now.whole != last.whole if now.whole and last.whole else None,
                is_next_row=len(inputs) == 1
                and now.digests[0] is not None
                and now.digests[0] == last.next_row,
            ),
        )

    def _compare_structure(self, frame: FrameType, key: object, inputs: list[Any]) -> None:
        now = [mark for x in inputs[:_MOST_COMPARED] if (mark := _structure_of(x)) is not None]
        before, calls = self._structures.get(key, (now, 0))
        self._structures[key] = now, calls + 1 if now and now == before else 0
        if self._structures[key][1] == _LEAST_SAME_CALLS:
            self._recorder.add(SameStructure(self._recorder.stack(frame)))

    def after_call(self, frame: FrameType, call: ModuleCall, output: Any) -> None:
        pending, self._pending = self._pending, None
        if pending is None:
            return
        seen, record = pending
        if record.has_changed is False:
            before, seen.result = seen.result, digest_of(output)
            is_same = before is not None and before.is_telling and before == seen.result
            record = replace(record, repeats_last=is_same)
        self._recorder.add(record)

    def _look_at_weights(self, module: Any, line: Line | None) -> None:
        weights = filter(is_tensor, tensors_of(module))
        wide = [x for x in weights if tensor_field(x, "dtype") is torch.float64]
        if not wide or (array := values_of(largest := max(wide, key=array_bytes))) is None:
            return
        sample = sample_of(array)
        with np.errstate(all="ignore"):
            was_converted = sample.any() and (sample.astype(np.float32) == sample).all()
        if was_converted:
            size_bytes = sum(map(array_bytes, wide))
            place = self._recorder.locate(self._doubled_at or line)
            self._recorder.add(
                WideData("weights", place, None, size_bytes, size_bytes // 2, memory_of(largest))
            )
