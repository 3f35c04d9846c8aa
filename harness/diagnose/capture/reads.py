"""Which variables and attributes a line loads when it runs."""

import dis
from collections import defaultdict
from functools import lru_cache
from types import CodeType

_ADDING = frozenset({"append", "appendleft", "extend", "add", "insert", "update", "write", "put"})


def _as_tuple(argument: object) -> tuple[object, ...]:
    """From Python 3.13 on, one instruction can load two variables."""
    return argument if type(argument) is tuple else (argument,)


@lru_cache(maxsize=256)
def names_by_line(code: CodeType, *, only_reads: bool) -> defaultdict[int | None, set[str]]:
    """With `only_reads`, adding to a container or asking for its length does not count."""
    loads = [
        (instruction.positions.lineno if instruction.positions else None, name, instruction.opname)
        for instruction in dis.get_instructions(code)
        if "LOAD_" in instruction.opname and instruction.opname != "LOAD_CONST"
        for name in _as_tuple(instruction.argval)
        if type(name) is str
    ]
    found: defaultdict[int | None, set[str]] = defaultdict(set)
    start = 0  # of the current chain of attributes, as in `self.history.items`
    for index, (line, name, opname) in enumerate(loads):
        start = start if opname in ("LOAD_ATTR", "LOAD_METHOD") else index
        is_counted = start > 0 and loads[start - 1][1] == "len"
        is_added_to = any(x in _ADDING for _, x, _ in loads[index + 1 : index + 2])
        if not (only_reads and (is_counted or is_added_to)):
            found[line].add(name)
    return found
