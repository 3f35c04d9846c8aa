"""Once in each loop, looks at a snapshot's large holdings: are they read, and are they dense?"""

from collections import Counter
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

import numpy as np

from pitfalls.capture.compat.device.allocators import pinned_bytes
from pitfalls.capture.compat.device.arrays import is_pinned
from pitfalls.capture.compat.other_libraries import is_ipythons
from pitfalls.capture.compat.tensors import is_tensor
from pitfalls.capture.compat.type_info import type_info
from pitfalls.capture.events import Collector
from pitfalls.capture.heap.models import Models
from pitfalls.capture.heap.redundancy import redundancy_of
from pitfalls.capture.heap.scopes import all_scopes
from pitfalls.capture.heap.sizes import array_bytes, size_of_item
from pitfalls.capture.heap.snapshot import Inventory, Tally, take_snapshot
from pitfalls.capture.heap.values import values_of
from pitfalls.capture.recorder import Recorder
from pitfalls.capture.sampling.memory_tracker import MemoryTracker
from pitfalls.capture.steps.finder import Loop
from pitfalls.capture.tracing.bytecode import first_line_to_come, last_assignment, lines_loading
from pitfalls.capture.user_code import user_frames
from pitfalls.store.records.heap import DeadVariable, WideData
from pitfalls.store.records.location import Location
from pitfalls.store.records.memory import PinnedBlocks

_LARGE_BYTES = 8 * 2**20
_MOST_LOOPS = 4
_MOST_VARIABLES = 2


def _nested_codes(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield constant
            yield from _nested_codes(constant)


def may_read(frame: FrameType, name: str) -> bool:
    """From the head of the outermost loop that it is in, to its end, or in any inner function."""
    code = frame.f_code
    is_global = code.co_name == "<module>"
    if is_global and (is_ipythons(frame.f_globals) or code.co_filename.startswith("<")):
        return True  # the code that follows is compiled statement by statement
    if max(lines_loading(code, name), default=-1) >= first_line_to_come(frame):
        return True
    inner = (x.co_names if is_global else x.co_freevars for x in _nested_codes(code))
    return any(name in names for names in inner)


def _address(storage: Any) -> int:
    """An array and the tensor made from it have only this in common."""
    if type(storage) is np.ndarray:
        return int(storage.ctypes.data)
    return int(storage.data_ptr()) if type_info(storage).name == "UntypedStorage" else id(storage)


def _frame_of(tally: Tally, frame: FrameType) -> FrameType | None:
    home = tally.scope.home
    for outer in user_frames(frame):
        if home is outer.f_code or (home is outer.f_globals and outer.f_code.co_name == "<module>"):
            return outer
    return None


def _variable_of(tally: Tally) -> str:
    return tally.newest.from_root()[0].path


class IdleMemory(Collector):
    def __init__(self, recorder: Recorder, tracker: MemoryTracker, models: Models) -> None:
        self._recorder, self._tracker, self._models = recorder, tracker, models
        self._loops: set[Loop] = set()

    def on_snapshot(self, loop: Loop, frame: FrameType, inventory: Inventory) -> None:
        if loop in self._loops or len(self._loops) >= _MOST_LOOPS or loop.kind == "fetch":
            return
        self._loops.add(loop)
        if max(x.level_bytes for x in self._tracker.ledgers) < _LARGE_BYTES:
            return
        groups: dict[tuple[str, str], list[Tally]] = {}
        sizes_bytes: Counter[tuple[str, str]] = Counter()
        for (scope, path), tally in inventory.tallies.items():
            if tally.item in ("tensor", "array"):
                size_bytes, key = round(tally.size_bytes), (scope, _variable_of(tally))
                groups.setdefault(key, []).append(tally)
                sizes_bytes[key] += size_bytes
                if size_bytes >= _LARGE_BYTES:
                    self._look_at_values(path, tally, frame)
                    if is_pinned(tally.newest.link.child):
                        sizes = [(x.size_bytes, weight) for x, weight in tally.storages.values()]
                        self._note_pinned(self._assignment_of(path, tally, frame), path, sizes)
        if pinned_bytes() >= _LARGE_BYTES:  # as when a model is offloaded
            weights = filter(is_pinned, inventory.parameters)
            self._note_pinned(None, "weights", [(array_bytes(x), 1.0) for x in weights])
        for key, size_bytes in sizes_bytes.most_common(_MOST_VARIABLES):
            home = _frame_of(groups[key][0], frame)
            if size_bytes >= _LARGE_BYTES and home and not may_read(home, key[1]):
                alone_bytes = self._held_alone_bytes(key, groups[key], frame)
                place = self._recorder.locate(last_assignment(home, key[1]))
                if place and alone_bytes >= _LARGE_BYTES:
                    memory = max(groups[key], key=lambda x: x.size_bytes).main_memory
                    self._recorder.add(
                        DeadVariable(loop.number, place, key[1], alone_bytes, memory)
                    )

    def _held_alone_bytes(self, key: tuple[str, str], own: list[Tally], frame: FrameType) -> int:
        """By a snapshot without the variable, since a snapshot meets each container only once."""
        scopes = [
            scope._replace(
                variables={n: x for n, x in scope.variables.items() if (scope.name, n) != key}
            )
            for scope in all_scopes(frame, self._models.fetchers, in_worker=False)
        ]
        rest = take_snapshot(scopes)
        weights = [*rest.parameters, *filter(is_tensor, self._models.parameters().values())]
        shared = {_address(size_of_item(x, type_info(x)).storage) for x in weights}
        for tally in rest.tallies.values():
            shared.update(_address(size.storage) for size, _ in tally.storages.values())
        alone_bytes = 0.0
        for tally in own:
            addresses = (_address(size.storage) for size, _ in tally.storages.values())
            alone_bytes += tally.size_bytes * shared.isdisjoint(addresses)
        return round(alone_bytes)

    def _look_at_values(self, path: str, tally: Tally, frame: FrameType) -> None:
        array = values_of(tally.newest.link.child)
        is_view = not 0.5 <= tally.visible_bytes / tally.size_bytes <= 2
        if array is None or is_view or not (found := redundancy_of(array)):
            return
        size_bytes, place = round(tally.size_bytes), self._assignment_of(path, tally, frame)
        needed_bytes = round(found[1] * size_bytes)
        self._recorder.add(
            WideData(found[0], place, path, size_bytes, needed_bytes, tally.main_memory)
        )

    def _note_pinned(
        self, place: Location | None, holder: str, sizes: list[tuple[int, float]]
    ) -> None:
        """torch's allocator rounds each block up to a power of two, unless it is told not to."""
        size_bytes = round(sum(x * weight for x, weight in sizes))
        block_bytes = round(sum(2 ** (x - 1).bit_length() * weight for x, weight in sizes))
        if (block_bytes := min(block_bytes, pinned_bytes())) > size_bytes:
            self._recorder.add(PinnedBlocks(place, holder, size_bytes, block_bytes))

    def _assignment_of(self, path: str, tally: Tally, frame: FrameType) -> Location | None:
        home = _frame_of(tally, frame)
        line = last_assignment(home, _variable_of(tally)) if home and "." not in path else None
        return self._recorder.locate(line)
