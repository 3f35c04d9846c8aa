"""The variables from which a snapshot starts."""

import itertools
import re
import sys
import weakref
from collections.abc import Iterable, Iterator
from itertools import chain
from types import CodeType, FrameType
from typing import Any, NamedTuple

from pitfalls.capture.compat.frames import variables_of
from pitfalls.capture.compat.other_libraries import is_ipythons
from pitfalls.capture.compat.type_info import attributes_of, is_users_module, type_info
from pitfalls.capture.user_code import (
    Line,
    is_standard_file,
    is_torch_file,
    is_user_file,
    stack,
    user_line,
)

# Thousands of modules, which would take longer to rule out than a snapshot takes.
_LARGE_LIBRARIES = ("torch.", "sympy.", "numpy.", "scipy.", "pandas.", "triton.", "mpmath.")
_IPYTHONS_NAMES = re.compile(r"_\d*|_i+\d*|_[iod]h|In|Out|exit|quit|get_ipython")
_RUNNERS = ("/IPython/", "/ipykernel/", "/tornado/", "/traitlets/", "/_pytest/", "/pluggy/")


class Scope(NamedTuple):
    name: str
    home: "CodeType | dict[str, Any] | weakref.ref[Any]"
    """Where its variables can be found again: a function's code, a live dict, or an object."""
    variables: dict[str, Any]
    line: Line | None = None
    """The one that answers for all of it, where no line of the user's stores into it."""
    prefix: str = ""
    """What its variables' names need before them."""


_user_modules: dict[str, bool] = {}


def _module_scopes() -> Iterator[Scope]:
    modules = sys.modules.copy()
    for name in modules.keys() - _user_modules.keys():
        is_known = type(name) is not str or name.startswith(_LARGE_LIBRARIES)
        _user_modules[name] = not is_known and is_users_module(modules[name])
    for name in sorted(itertools.compress(_user_modules, _user_modules.values())):
        if name in modules and modules[name] is not modules.get("__main__"):
            yield Scope("", sys.modules, {name: modules[name]})


def _own_globals(home: dict[str, Any]) -> dict[str, Any]:
    """Without IPython's history, which would give `losses` the name `_`."""
    variables = dict.copy(home)
    if not is_ipythons(home):
        return variables
    return {n: x for n, x in variables.items() if not _IPYTHONS_NAMES.fullmatch(str(n))}


def _scopes_on(frame: FrameType | None) -> Iterator[Scope]:
    """Outermost first, so that an object keeps one path wherever the snapshot is taken from."""
    frames = list(stack(frame))[::-1]
    users = [outer for outer in frames if is_user_file(outer.f_code.co_filename)]
    # A spawned process runs the script under another name, and `runpy` in a dict of its own.
    homes = [attributes_of(sys.modules["__main__"]), *(outer.f_globals for outer in users)]
    for home in {id(home): home for home in homes[::-1]}.values():
        if home.get("__name__") in ("__main__", "__mp_main__"):
            yield Scope("__main__", home, _own_globals(home))
    functions = [outer for outer in frames if outer.f_code.co_name != "<module>"]
    libraries = [
        Scope(outer.f_code.co_qualname, outer.f_code, variables_of(outer), user_line(outer))
        for outer in functions
        if not any(is_ours(outer.f_code.co_filename) for is_ours in _NOT_A_LIBRARY)
    ]
    # In `Trainer().fit(Model())`, only the library's frames have a name for the user's object.
    for scope in libraries:
        own = {name: x for name, x in scope.variables.items() if type_info(x).is_users}
        yield scope._replace(variables=own, line=None)
    for outer in functions:
        if is_user_file(outer.f_code.co_filename):
            yield Scope(outer.f_code.co_qualname, outer.f_code, variables_of(outer))
    yield from _module_scopes()
    yield from libraries


def _is_runners(file: str) -> bool:
    """Its frames hold other tests, or other cells."""
    return any(part in file for part in _RUNNERS)


_NOT_A_LIBRARY = (is_user_file, is_standard_file, is_torch_file, _is_runners)


def _loader_scopes(fetchers: Iterable[Any]) -> Iterator[Scope]:
    """In a worker, and in `for batch in DataLoader(Photos())`, no variable has the data set."""
    for fetcher in fetchers:
        yield Scope("DataLoader", weakref.ref(fetcher), dict.copy(attributes_of(fetcher)))


def all_scopes(frame: FrameType, fetchers: Iterable[Any], in_worker: bool) -> Iterator[Scope]:
    """A forked worker still has its parent's frames, which are none of its business."""
    loaders = _loader_scopes(list(fetchers))
    return chain(loaders, _scopes_on(None)) if in_worker else chain(_scopes_on(frame), loaders)
