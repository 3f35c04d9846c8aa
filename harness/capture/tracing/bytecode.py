"""Which variables and attributes each line loads and stores, read from its bytecode."""

import dis
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise, takewhile
from types import CodeType, FrameType
from typing import NamedTuple

from pitfalls.capture.user_code import Line

_VARIABLE_LOADS = ("LOAD_FAST", "LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_SUBSCRIPTS = ("BINARY_SUBSCR", "STORE_SUBSCR", "BINARY_SLICE", "STORE_SLICE")
_FILLERS = ("PRECALL", "PUSH_NULL", "EXTENDED_ARG")
_ADDING = frozenset({"append", "appendleft", "extend", "add", "insert", "update", "write", "put"})


class Load(NamedTuple):
    names: tuple[str, ...]
    """A chain of attributes, as in `self.history.items`."""
    offset: int
    is_variable: bool
    """Its first name is one, and no attribute of some result."""
    is_counted: bool = False
    is_indexed: bool = False
    is_searched: bool = False

    @property
    def read_names(self) -> set[str]:
        """Adding to a container, or asking for its length, does not read it."""
        owners = {name for name, attribute in pairwise(self.names) if attribute not in _ADDING}
        return owners if self.is_counted else owners | {self.names[-1]}


def _names(instruction: dis.Instruction, action: str) -> tuple[str, ...]:
    """From Python 3.13 on, one instruction can load or store two variables."""
    names = instruction.argval if type(instruction.argval) is tuple else (instruction.argval,)
    is_wanted = action in instruction.opname and "CONST" not in instruction.opname
    return tuple(x for x in names if type(x) is str) if is_wanted else ()


@lru_cache(maxsize=256)
def _by_line(code: CodeType) -> dict[int, list[tuple[dis.Instruction, int]]]:
    """With the column at which each one's expression begins."""
    found: dict[int, list[tuple[dis.Instruction, int]]] = {}
    for x in dis.get_instructions(code):
        if x.positions and x.opname not in _FILLERS:
            found.setdefault(x.positions.lineno or 0, []).append((x, x.positions.col_offset or 0))
    return found


def _loads(line: list[tuple[dis.Instruction, int]]) -> Iterator[Load]:
    own = [x for x, _ in line]
    indexed = {
        column
        for (before, _), (x, column) in pairwise(line)
        if x.opname in _SUBSCRIPTS or x.argrepr == "[]"
        # A string picks a whole column.
        if before.opname != "LOAD_CONST" or type(before.argval) is not str
    }
    end = 0
    for start, (load, column) in enumerate(line):
        if start < end or not (names := _names(load, "LOAD")):
            continue
        is_indexed = column in indexed
        if names[1:]:  # the pair has only the column of its first name
            yield Load(names[:1], load.offset, is_variable=True, is_indexed=is_indexed)
            is_indexed = any(
                column < x < later for x in indexed for _, later in line[start + 1 :][:1]
            )
        attributes = list(takewhile(lambda x: x.opname in _ATTRIBUTE_LOADS, own[start + 1 :]))
        end = start + 1 + len(attributes)
        is_only_argument = any((x.opname, x.arg) == ("CALL", 1) for x in own[end : end + 1])
        yield Load(
            (names[-1], *(x.argval for x in attributes)),
            load.offset,
            is_variable=any(name in load.opname for name in _VARIABLE_LOADS),
            is_counted=is_only_argument and own[start - 1].argval == "len",
            is_indexed=is_indexed,
            is_searched=any(x.opname == "CONTAINS_OP" for x in own[end : end + 4]),
        )


@lru_cache(maxsize=256)
def loads_by_line(code: CodeType) -> dict[int, list[Load]]:
    return {number: list(_loads(line)) for number, line in _by_line(code).items()}


def lines_loading(code: CodeType, name: str, *, only_reads: bool = False) -> list[int]:
    return [
        number
        for number, loads in loads_by_line(code).items()
        if any(name in (x.read_names if only_reads else x.names) for x in loads)
    ]


def names_in(code: CodeType, line: int) -> set[str]:
    """The variables and attributes that it loads or stores."""
    own = _by_line(code).get(line, ())
    return {name for x, _ in own for action in ("LOAD", "STORE") for name in _names(x, action)}


def last_assignment(frame: FrameType, name: str) -> Line | None:
    """Of those above the instruction at which the frame stands."""
    every = ((x, number) for number, line in _by_line(frame.f_code).items() for x, _ in line)
    lines = {
        x.offset: n for x, n in every if x.offset < frame.f_lasti and name in _names(x, "STORE")
    }
    return (frame.f_code.co_filename, lines[max(lines)]) if lines else None


def _loops_over(jump: dis.Instruction, frame: FrameType) -> bool:
    return jump.opcode in dis.hasjrel and jump.argval <= frame.f_lasti <= jump.offset


def first_line_to_come(frame: FrameType) -> int:
    """The head of the outermost loop that the frame is in, or else its own line."""
    every = list(dis.get_instructions(frame.f_code))
    lines = {x.offset: x.positions.lineno for x in every if x.positions}
    ends = ((lines[x.argval] or 0, lines[x.offset]) for x in every if _loops_over(x, frame))
    # From Python 3.12 on, an exception's handler lies at the end, and jumps back to a later line.
    heads = (head for head, own in ends if head and (own is None or head <= own))
    return min([frame.f_lineno or 0, *heads])


def is_in_comprehension(frames: Iterable[FrameType]) -> bool:
    """The innermost loop fills a list or dict that no variable has yet."""
    for frame in frames:
        for before, x in pairwise(dis.get_instructions(frame.f_code)):
            if _loops_over(x, frame):
                return before.opname in ("LIST_APPEND", "MAP_ADD")
    return False
