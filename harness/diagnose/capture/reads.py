"""Which variables and attributes a line loads when it runs."""

import dis
from collections import defaultdict
from functools import lru_cache
from itertools import pairwise
from types import CodeType

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_FILLERS = ("PRECALL", "PUSH_NULL", "EXTENDED_ARG")
_ADDING = frozenset({"append", "appendleft", "extend", "add", "insert", "update", "write", "put"})


def _as_tuple(argument: object) -> tuple[object, ...]:
    """From Python 3.13 on, one instruction can load two variables."""
    return argument if type(argument) is tuple else (argument,)


@lru_cache(maxsize=256)
def names_by_line(code: CodeType, *, only_reads: bool) -> defaultdict[int | None, set[str]]:
    """With `only_reads`, adding to a container or asking for its length does not count."""
    instructions = [x for x in dis.get_instructions(code) if x.opname not in _FILLERS]
    found: defaultdict[int | None, set[str]] = defaultdict(set)
    start = 0  # of the current chain of attributes, as in `self.history.items`
    for index, (load, following) in enumerate(pairwise(instructions)):
        start = start if load.opname in _ATTRIBUTE_LOADS else index
        if "LOAD_" not in load.opname or load.opname == "LOAD_CONST" or not load.positions:
            continue
        is_only_argument = following.opname == "CALL" and following.arg == 1
        is_counted = is_only_argument and instructions[start - 1].argval == "len"
        is_added_to = following.opname in _ATTRIBUTE_LOADS and following.argval in _ADDING
        if not (only_reads and (is_counted or is_added_to)):
            found[load.positions.lineno].update(x for x in _as_tuple(load.argval) if type(x) is str)
    return found
