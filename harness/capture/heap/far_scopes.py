"""Holders that no variable of the script's leads to: hooks, libraries' globals, and threads.

They are costly to search, so that waits until memory climbs and nothing else holds it.
"""

import sys
import threading
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from itertools import compress
from typing import Any

from pitfalls.capture.compat.type_info import CACHED_FUNCTION, attributes_of, is_users_module
from pitfalls.capture.heap.scopes import Scope
from pitfalls.capture.user_code import Line
from pitfalls.store.records.heap import HOOK

_GROWING = frozenset(map(id, (list, dict, set, deque, defaultdict, OrderedDict, CACHED_FUNCTION)))
_MOST_SEARCHES = 6
_MOST_HOOK_TABLES = 4096


def _lengths() -> Iterator[tuple[tuple[str, str], int]]:
    """By module and name."""
    for name, module in sys.modules.copy().items():
        if type(name) is str and not name.startswith("pitfalls") and module is not sys:
            variables = dict.copy(attributes_of(module))
            can_grow = map(_GROWING.__contains__, map(id, map(type, variables.values())))
            for key, x in compress(variables.items(), can_grow):
                yield (name, key), x.cache_info().currsize if type(x) is CACHED_FUNCTION else len(x)


class FarScopes:
    def __init__(self) -> None:
        self._searches = 0
        self._lengths: dict[tuple[str, str], int] = {}
        self._grown: defaultdict[str, set[str]] = defaultdict(set)
        self._hooks: dict[Line, list[weakref.ref[Any]]] = {}

    @property
    def is_searched(self) -> bool:
        return self._searches > 0

    def search(self) -> None:
        """From its second time on, it knows which of the libraries' containers get longer."""
        self._searches += 1
        if self._searches <= _MOST_SEARCHES:
            before, self._lengths = self._lengths, dict(_lengths())
            for (module, name), length in self._lengths.items():
                has_grown = length > before.get((module, name), length)
                if has_grown and not is_users_module(sys.modules.get(module)):
                    self._grown[module].add(name)

    def add_hooks(self, line: Line, table: Any) -> None:
        """torch's dict of the hooks of one tensor, node or module."""
        tables = self._hooks.setdefault(line, [])
        if type(table) is OrderedDict and len(tables) < _MOST_HOOK_TABLES:
            tables.append(weakref.ref(table))

    def __iter__(self) -> Iterator[Scope]:
        if not self.is_searched:
            return
        for module, names in self._grown.items():
            home = attributes_of(sys.modules.get(module))
            yield Scope(module, home, {name: home.get(name) for name in names}, prefix=f"{module}.")
        yield Scope("threads", {}, {"<threads>": threading.enumerate()})
        for line, tables in list(self._hooks.items()):
            alive = {x: table for x in range(len(tables)) if (table := tables[x]()) is not None}
            tables[:] = [tables[x] for x in alive]
            yield Scope(f"hooks of line {line[1]}", {}, {HOOK: list(alive.values())}, line)
