"""The large collections that a line is about to read, found through its variables."""

import dis
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FrameType
from typing import Any

import numpy as np

from pitfalls.diagnose.capture.kinds import attributes_of, kind_of
from pitfalls.diagnose.capture.links import child_at, links_of, size_of
from pitfalls.diagnose.capture.sizes import array_bytes, is_array, is_tensor, tensor_field
from pitfalls.diagnose.capture.values import digest_of
from pitfalls.store.cost_records import Operand

_LEAST_LENGTH = 16
_VARIABLE_LOADS = ("LOAD_FAST", "LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_SUBSCRIPTS = ("BINARY_SUBSCR", "STORE_SUBSCR", "BINARY_SLICE", "STORE_SLICE")
_WALKS = ("keys", "values", "items")
_TABLES = ("DataFrame", "Series")
# What reads no element.
_DESCRIPTIONS = frozenset({"shape", "size", "dtype", "device", "ndim", "append", "get"})


@lru_cache(maxsize=64)
def _by_line(code: CodeType) -> defaultdict[int | None, list[dis.Instruction]]:
    found: defaultdict[int | None, list[dis.Instruction]] = defaultdict(list)
    for instruction in dis.get_instructions(code):
        found[instruction.positions.lineno if instruction.positions else None].append(instruction)
    return found


def _chains(frame: FrameType) -> Iterator[tuple[list[str], bool, bool]]:
    """Each variable with its attributes, whether it is read whole, and whether by `in`."""
    # A `for` line comes round again without what made its iterator.
    own = [x for x in _by_line(frame.f_code)[frame.f_lineno] if x.offset >= frame.f_lasti]
    indexed = {
        x.positions.col_offset
        for before, x in pairwise(own)
        if x.positions and (x.opname in _SUBSCRIPTS or x.argrepr == "[]")
        # A string picks a whole column.
        if before.opname != "LOAD_CONST" or type(before.argval) is not str
    }
    for index, load in enumerate(own):
        if not load.opname.startswith(_VARIABLE_LOADS) or not load.positions:
            continue
        names = [load.argval[-1] if type(load.argval) is tuple else load.argval]
        for following in own[index + 1 :]:
            if following.opname not in _ATTRIBUTE_LOADS:
                break
            names.append(following.argval)
        is_counted = index > 0 and own[index - 1].argval == "len"
        is_indexed = load.positions.col_offset in indexed
        is_whole = not (is_counted or is_indexed or names[-1] in _DESCRIPTIONS)
        next_few = own[index + len(names) :][:4]
        yield names, is_whole, any(x.opname == "CONTAINS_OP" for x in next_few)


def _table_rows(table: Any) -> int:
    """Of a pandas object, from the arrays inside it."""
    level, longest = [attributes_of(table).get("_mgr")], 0
    for _ in range(4):
        level = [link.child for owner in level for link in links_of(owner, 4)][:64]
        lengths = (x.shape[-1] for x in level if type(x) is np.ndarray and x.ndim)
        longest = max(longest, *lengths, 0)
    return longest


def _described(name: str, value: Any, is_whole: bool, method: str) -> Operand | None:
    kind = kind_of(value)
    if is_array(value) and array_bytes(value):
        if is_tensor(value):
            dtype = tensor_field(value, "dtype")
            is_float = dtype.is_floating_point
        else:
            dtype = vars(np.ndarray)["dtype"].__get__(value)
            is_float = dtype.kind == "f"
        length = array_bytes(value) // dtype.itemsize
        return Operand(name, "floats" if is_float else "array", length, is_whole)
    if kind.name in _TABLES:
        return Operand(name, "table", _table_rows(value), is_whole)
    # Finding something in a dict or a set takes no search.
    is_walked = kind.base not in (dict, set, frozenset) or method in _WALKS
    if is_walked and (length := size_of(value) or 0):
        has_arrays = any(is_array(link.child) for link in links_of(value, 2))
        return Operand(name, "arrays" if has_arrays else "objects", length, is_whole)
    return None


def operands_of(frame: FrameType, variables: dict[str, Any]) -> dict[Operand, object]:
    """Each with what tells it from another. A new array can get an old one's address."""
    found: dict[Operand, object] = {}
    for names, is_whole, is_searched in _chains(frame):
        value = variables.get(names[0], dict.get(frame.f_globals, names[0]))
        used = 1
        while used < len(names) and (child := child_at(value, f".{names[used]}", None)) is not None:
            value, used = child, used + 1
        operand = _described(".".join(names[:used]), value, is_whole, names[-1])
        if operand and (operand.length >= _LEAST_LENGTH or operand.sort == "arrays"):
            identity = id(value), is_array(value) and digest_of(value)
            found[replace(operand, is_searched=is_searched)] = identity
    return found
