"""Walks from the script's variables to every tensor and array that they hold.

Starting from variables, not from `gc.get_objects()`, is far cheaper and gives each tensor's path.
"""

import functools
import itertools
import sys
import types
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from pitfalls.diagnose.locations import is_user_file, read_locals, stack, user_frames
from pitfalls.diagnose.paths import PLAIN, is_users, links_of

MAX_OBJECTS_PER_SCOPE = 40_000
_FEW = 8

HolderKey = tuple[str, str]
"""The function or module of the variable, and the path from there."""


class Hop(NamedTuple):
    """The last link of a path: `owner` holds `child` under `label`."""

    previous: "Hop | None"
    owner: Any
    label: str
    child: Any

    def from_root(self) -> "list[Hop]":
        hops, hop = [self], self.previous
        while hop is not None:
            hops.append(hop)
            hop = hop.previous
        return hops[::-1]


@dataclass
class Holding:
    """All that one path holds. Lives only as long as the census, since it holds it too."""

    first: Any
    newest: Hop
    count: float = 0.0
    graph_count: float = 0.0
    visible_bytes: float = 0.0
    storages: dict[int, tuple[int, float]] = field(default_factory=dict)
    with_graph: list[torch.Tensor] = field(default_factory=list)

    @property
    def storage_bytes(self) -> float:
        return sum(size_bytes * weight for size_bytes, weight in self.storages.values())

    def add(self, hop: Hop, weight: float) -> None:
        value = hop.child
        address, storage_bytes, visible_bytes = _storage_of(value)
        has_graph = _is_tensor(value) and value.requires_grad and not value.is_leaf
        self.count += weight
        self.visible_bytes += visible_bytes * weight
        # A storage met twice is shared, so it stands for no others.
        self.storages[address] = (storage_bytes, 1.0 if address in self.storages else weight)
        if has_graph:
            self.graph_count += weight
            if len(self.with_graph) < _FEW:
                self.with_graph.append(value)
        if has_graph or not self.graph_count:
            self.newest = hop

    @property
    def is_capped(self) -> bool:
        return any(
            type(hop.owner) is deque and hop.owner.maxlen is not None
            for hop in self.newest.from_root()
        )

    @property
    def is_replayed(self) -> bool:
        return any(type(hop.owner) is itertools.cycle for hop in self.newest.from_root())


@dataclass
class Census:
    holdings: dict[HolderKey, Holding] = field(default_factory=dict)
    parameters: list[torch.Tensor] = field(default_factory=list)
    hook_paths: dict[int, str] = field(default_factory=dict)
    """The path of each hook table, by its id."""


def _is_tensor(value: Any) -> bool:
    return issubclass(type(value), torch.Tensor)


def _storage_of(value: Any) -> tuple[int, int, int]:
    """The storage's address and size, and the size of the part in view."""
    try:
        owner = value
        while type(owner) is np.ndarray and (
            type(owner.base) is np.ndarray or _is_tensor(owner.base)
        ):
            owner = owner.base
        if not _is_tensor(owner):
            return id(owner), owner.nbytes, value.nbytes
        storage = owner.untyped_storage()
        return storage.data_ptr(), storage.nbytes(), value.nbytes
    except (RuntimeError, NotImplementedError, TypeError, ValueError):  # sparse, lazy or traced
        return 0, 0, 0


_user_modules: dict[str, bool] = {}
_is_users_type: Callable[[Any], bool] = functools.lru_cache(maxsize=4096)(is_users)


def _scopes(frame: types.FrameType | None) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """Outermost first, so that an object keeps one path wherever the census is taken from."""
    main = sys.modules["__main__"]
    variables = dict(vars(main))
    # In `Trainer().fit(Model())`, only the library's frames have a name for the user's object.
    for outer in reversed(list(stack(frame))):
        if not is_user_file(outer.f_code.co_filename):
            for name, value in read_locals(outer).items():
                if _is_users_type(type(value)):
                    variables.setdefault(name, value)
    yield "__main__", vars(main), variables
    for outer in reversed(list(user_frames(frame))):
        if outer.f_code.co_name != "<module>":
            yield outer.f_code.co_qualname, outer, read_locals(outer)
    for name in sys.modules.keys() - _user_modules.keys():
        _user_modules[name] = is_users(sys.modules[name]) if sys.modules.get(name) else False
    for name in sorted(itertools.compress(_user_modules, _user_modules.values())):
        if name in sys.modules and sys.modules[name] is not main:
            yield "", sys.modules, {name: sys.modules[name]}


def take_census(frame: types.FrameType | None) -> Census:
    census = Census()
    visited: dict[int, Any] = {}  # holds each object, or a temporary's id could come up again
    for scope, owner, variables in _scopes(frame):
        queue = deque(
            (Hop(None, owner, name, value), name, 1.0)
            for name, value in variables.items()
            if type(value) not in PLAIN and not name.startswith("__")
        )
        for _ in range(MAX_OBJECTS_PER_SCOPE):
            if not queue:
                break
            hop, path, weight = queue.popleft()
            value = hop.child
            if (
                _is_tensor(value)
                and value.requires_grad
                and value.is_leaf
                and id(value) not in visited
            ):
                visited[id(value)] = value
                census.parameters.append(value)
                if value._backward_hooks:
                    census.hook_paths[id(value._backward_hooks)] = path
            if issubclass(type(value), torch.nn.Parameter):
                continue
            if _is_tensor(value) or type(value) is np.ndarray:
                if (scope, path) not in census.holdings:
                    census.holdings[scope, path] = Holding(value, hop)
                census.holdings[scope, path].add(hop, weight)
            elif id(value) not in visited:
                visited[id(value)] = value
                if hop.label.endswith("_hooks"):
                    census.hook_paths[id(value)] = path
                queue.extend(
                    (
                        Hop(hop, value, link.label, link.child),
                        _extend(path, link.label),
                        weight * link.weight,
                    )
                    for link in links_of(value)
                    if type(link.child) not in PLAIN
                )
    return census


def _extend(path: str, label: str) -> str:
    """Every depth of a tree or linked list gets one path: `.next.next` is `.next`."""
    path += label
    start = path.rfind(".")
    tail = path[start:]
    return path[:start] if start > 0 and path[:start].endswith(tail) else path
