"""Finds code that no trace or profile function may watch.

Python 3.11 then binds a method anew for each call, and `ndarray.resize` refuses an array with that
one more reference. It is a statement of its own, unlike the `resize` of an image.
"""

import dis
import sys
from functools import lru_cache
from itertools import pairwise
from types import CodeType

from pitfalls.capture.user_code import stack

RESIZING = "a trace would make ndarray.resize fail on Python 3.11"
_BINDS_ANEW = sys.version_info < (3, 12)


@lru_cache(maxsize=256)
def _has_statement(code: CodeType) -> bool:
    def start(x: dis.Instruction) -> object:
        return x.positions and (x.positions.lineno, x.positions.col_offset)

    every = list(dis.get_instructions(code))
    methods = {start(x) for x in every if (x.opname, x.argval) == ("LOAD_METHOD", "resize")}
    calls = (x for x, after in pairwise(every) if (x.opname, after.opname) == ("CALL", "POP_TOP"))
    return not methods.isdisjoint(map(start, calls))


def resizes_in_place(code: CodeType) -> bool:
    return _BINDS_ANEW and "resize" in code.co_names and _has_statement(code)


def may_resize_here() -> bool:
    return _BINDS_ANEW and any(resizes_in_place(x.f_code) for x in stack(sys._getframe()))
