"""Names what runs under one of the user's lines: a library's functions, and a model's modules."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from types import CodeType

from pitfalls.capture.compat.library_table import MODULE_CALL, PLUMBING
from pitfalls.capture.user_code import library_of

Calls = tuple[str, ...]
"""Outermost first. A function ends in `()`, and a module comes after those that contain it."""

_TORCH = "torch."


@lru_cache(maxsize=4096)
def _name_of(file: str, function: str) -> str | None:
    is_plumbing = "<" in function or function.rpartition(".")[2] in PLUMBING
    library = None if is_plumbing or function == MODULE_CALL else library_of(file)
    return library and f"{library}.{function}()"


def _named(codes: Iterable[CodeType]) -> Iterator[str]:
    """How torch goes about a call is left out."""
    last = ""
    for code in codes:
        name = _name_of(code.co_filename, code.co_qualname)
        if name and name != last and not (name.startswith(_TORCH) and last.startswith(_TORCH)):
            yield (last := name)


def calls_in(codes: Sequence[CodeType], module: Calls = ()) -> Calls:
    """`codes` lie under the line, outermost first. `module` is the innermost one that runs."""
    at = [n for n, code in enumerate(codes) if code.co_qualname == MODULE_CALL]
    outer = (*_named(codes[: at[0]]), *module) if at else ()
    inner = tuple(_named(codes[at[-1] if at else 0 :]))
    return outer if all(x.startswith(_TORCH) for x in inner) else outer + inner
