"""Once in each loop, looks at the large holdings of a census: are they read, and are they dense?"""

import dis
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from types import CodeType, FrameType
from typing import Any

import numpy as np

from pitfalls.diagnose.capture.census import Inventory, Tally, loader_scopes, scopes_on, take_census
from pitfalls.diagnose.capture.kinds import kind_of
from pitfalls.diagnose.capture.kit import Instrument, Kit
from pitfalls.diagnose.capture.places import Line, user_frames
from pitfalls.diagnose.capture.redundancy import redundancy_of
from pitfalls.diagnose.capture.sizes import is_tensor, size_of_item
from pitfalls.diagnose.capture.source_files import is_ipythons
from pitfalls.diagnose.capture.steps import Loop
from pitfalls.diagnose.capture.values import values_of
from pitfalls.store.cost_records import DeadVariable, WideData

_LARGE_BYTES = 8 * 2**20
_MOST_LOOPS = 4
_MOST_VARIABLES = 2


def _mentions(instruction: dis.Instruction, action: str, name: str) -> bool:
    names = instruction.argval if type(instruction.argval) is tuple else (instruction.argval,)
    return action in instruction.opname and "CONST" not in instruction.opname and name in names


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
    instructions = list(dis.get_instructions(code))
    lines = {x.offset: x.positions.lineno or 0 for x in instructions if x.positions}
    jumps = (x for x in instructions if x.opcode in dis.hasjrel)
    heads = [lines[x.argval] for x in jumps if x.argval <= frame.f_lasti <= x.offset]
    first_line = min([frame.f_lineno or 0, *filter(None, heads)])
    if any(_mentions(x, "LOAD", name) and lines[x.offset] >= first_line for x in instructions):
        return True
    inner = (x.co_names if is_global else x.co_freevars for x in _nested_codes(code))
    return any(name in names for names in inner)


def _assigning_line(frame: FrameType, name: str) -> Line | None:
    stores = [
        x.positions.lineno
        for x in dis.get_instructions(frame.f_code)
        if x.offset < frame.f_lasti and _mentions(x, "STORE", name) and x.positions
    ]
    return (frame.f_code.co_filename, stores[-1] or 0) if stores else None


def _address(storage: Any) -> int:
    """An array and the tensor made from it have only this in common."""
    if type(storage) is np.ndarray:
        return int(storage.ctypes.data)
    return int(storage.data_ptr()) if kind_of(storage).name == "UntypedStorage" else id(storage)


def _frame_of(tally: Tally, frame: FrameType) -> FrameType | None:
    home = tally.scope.home
    for outer in user_frames(frame):
        if home is outer.f_code or (home is outer.f_globals and outer.f_code.co_name == "<module>"):
            return outer
    return None


def _variable_of(tally: Tally) -> str:
    return tally.newest.from_root()[0].path


class IdleMemory(Instrument):
    def __init__(self, kit: Kit) -> None:
        super().__init__(kit)
        kit.on_census.append(self._look)
        self._loops: set[Loop] = set()

    def _look(self, loop: Loop, frame: FrameType, inventory: Inventory) -> None:
        if loop in self._loops or len(self._loops) >= _MOST_LOOPS or loop.kind == "fetch":
            return
        self._loops.add(loop)
        if self.kit.ledger.level_bytes < _LARGE_BYTES:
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
        for key, size_bytes in sizes_bytes.most_common(_MOST_VARIABLES):
            home = _frame_of(groups[key][0], frame)
            if size_bytes >= _LARGE_BYTES and home and not may_read(home, key[1]):
                alone_bytes = self._held_alone_bytes(key, groups[key], frame)
                place = self.kit.place_or_none(_assigning_line(home, key[1]))
                if place and alone_bytes >= _LARGE_BYTES:
                    self.kit.record(DeadVariable(loop.number, place, key[1], alone_bytes))

    def _held_alone_bytes(self, key: tuple[str, str], own: list[Tally], frame: FrameType) -> int:
        """By a census without the variable, since a census meets each container only once."""
        scopes = [
            scope._replace(
                variables={n: x for n, x in scope.variables.items() if (scope.name, n) != key}
            )
            for scope in chain(scopes_on(frame), loader_scopes(list(self.kit.fetchers)))
        ]
        rest = take_census(scopes)
        weights = [*rest.parameters, *filter(is_tensor, self.kit.models.parameters().values())]
        shared = {_address(size_of_item(x, kind_of(x)).storage) for x in weights}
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
        home, name, size_bytes = _frame_of(tally, frame), _variable_of(tally), tally.size_bytes
        line = _assigning_line(home, name) if home and "." not in path else None
        place, needed_bytes = self.kit.place_or_none(line), round(found[1] * size_bytes)
        self.kit.record(WideData(found[0], place, path, round(size_bytes), needed_bytes))
