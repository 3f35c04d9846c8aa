"""Walks from the script's variables to all that they hold, and keeps none of it.

Starting from variables, not from `gc.get_objects()`, is far cheaper and gives each item's path.
"""

import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.data import Dataset

from pitfalls.capture.compat.tensors import hooks_of, is_tensor, tensor_field
from pitfalls.capture.compat.torch_names import HOOK_TABLE_SUFFIX
from pitfalls.capture.compat.type_info import (
    CACHED_FUNCTION,
    VALUES,
    TypeInfo,
    library_names_of,
    type_info,
)
from pitfalls.capture.heap.links import ANY_ITEM, SAMPLE_SIZE, Link, links_of, spread
from pitfalls.capture.heap.scopes import Scope
from pitfalls.capture.heap.sizes import Size, array_bytes, is_array, size_of_item
from pitfalls.store.records.heap import Bound

QUICK_OBJECTS = 3_000
THOROUGH_OBJECTS = 30_000
_LEAST_OBJECTS_PER_SCOPE = 50
MOST_GRAPHS_KEPT = 64
_NESTED_SAMPLE_SIZE = 6
_LARGE_VALUE_BYTES = 1024
_CONSTANTS = frozenset(map(id, (type(None), bool, torch.dtype, torch.device, range)))
_STRING = id(str)
_NUMBERS = frozenset(map(id, (int, float)))

Key = tuple[str, str]
"""The function or module of the variable, and the path from there."""


@dataclass(slots=True, eq=False)
class Hop:
    """The last link of a path."""

    previous: "Hop | None"
    link: Link
    path: str
    weight: float
    bound: Bound | None = None
    sample: int | None = None
    """The id of the outermost sampled item that it is part of."""

    def from_root(self) -> "list[Hop]":
        hops, hop = [self], self.previous
        while hop is not None:
            hops.append(hop)
            hop = hop.previous
        return hops[::-1]


@dataclass(slots=True)
class Tally:
    """All that one path holds. Lives only as long as the snapshot, since it holds it too."""

    scope: Scope
    newest: Hop
    item: str
    count: float = 0.0
    visible_bytes: float = 0.0
    graphs: float = 0.0
    largest_bytes: int = 0
    storages: dict[int, tuple[Size, float]] = field(default_factory=dict)
    with_graph: list[Any] = field(default_factory=list)
    identities: set[tuple[int, int]] = field(default_factory=set)

    @property
    def size_bytes(self) -> float:
        return sum(size.size_bytes * weight for size, weight in self.storages.values())

    @property
    def bytes_by_memory(self) -> Counter[str]:
        found: Counter[str] = Counter()
        for size, weight in self.storages.values():
            found[size.memory] += round(size.size_bytes * weight)
        return found

    @property
    def main_memory(self) -> str:
        return self.bytes_by_memory.most_common(1)[0][0]

    @property
    def descriptors(self) -> float:
        return sum(size.descriptors * weight for size, weight in self.storages.values())

    @property
    def name(self) -> str | None:
        """Where the way to an object of the user's leads through a library, that is `self`."""
        name, is_inside = self.scope.prefix and self.scope.prefix + self.newest.path, False
        for hop in self.newest.from_root()[:-1]:
            kind = type_info(hop.link.child)
            if kind.is_users and is_inside and self.newest.path.startswith(hop.path):
                name, is_inside = "self" + self.newest.path.removeprefix(hop.path), False
            elif kind.base is object and not (kind.is_users or kind.derives_from(torch.nn.Module)):
                is_inside = is_inside or bool(library_names_of(kind.itself))
        return name or None

    @property
    def library(self) -> str | None:
        kinds = (type_info(hop.link.child) for hop in self.newest.from_root()[-2::-1])
        owner = next((x for x in kinds if x.base is object), None)
        names = library_names_of(owner.itself) if owner and not owner.is_users else []
        return names[0].partition(".")[0] if names else None

    def add(self, hop: Hop, size: Size) -> None:
        value, address = hop.link.child, id(size.storage)
        has_graph = is_tensor(value) and tensor_field(value, "is_leaf") is False
        self.count += hop.weight
        self.visible_bytes += size.visible_bytes * hop.weight
        # A storage that is met twice is shared, so it stands for no others.
        is_single = address in self.storages or hop.weight == 1
        self.storages[address] = size, 1.0 if is_single else hop.weight / size.sharers
        if has_graph:
            self.graphs += hop.weight
            if len(self.with_graph) < MOST_GRAPHS_KEPT:
                self.with_graph.append(value)
        else:
            self.identities.add((id(value), address))
        # Within an object written in C, one path leads to things of several types.
        is_main = size.item == self.item or size.descriptors or size.size_bytes > self.largest_bytes
        if has_graph or (is_main and not self.graphs):
            self.newest, self.item = hop, size.item
            self.largest_bytes = max(self.largest_bytes, size.size_bytes)


@dataclass
class Inventory:
    tallies: dict[Key, Tally] = field(default_factory=dict)
    entries: Counter[Key] = field(default_factory=Counter)
    """Of all the containers at a path together."""
    containers: Counter[Key] = field(default_factory=Counter)
    parameters: list[torch.Tensor] = field(default_factory=list)
    hook_paths: dict[int, str] = field(default_factory=dict)
    """The path of each hook table, by its id."""
    met: dict[int, Hop] = field(default_factory=dict)
    """By id. It holds each object, or a temporary's id could come up again."""

    def mean_length(self, key: Key) -> float:
        return round(self.entries[key] / max(1, self.containers[key]), 1)


def take_snapshot(scopes: Iterable[Scope], most_objects: int = THOROUGH_OBJECTS) -> Inventory:
    """Nearest objects first. Each scope may use half of what those before it have left."""
    inventory = Inventory()
    met = inventory.met
    for scope in scopes:
        roots = [
            Link(name, value, name)
            for name, value in scope.variables.items()
            if type(name) is str and name[:2] != "__"
        ]
        level = list(_hops(None, roots, met))
        room = max(_LEAST_OBJECTS_PER_SCOPE, most_objects // 2)
        while level and room:
            owners, level = _thinned(level, room // 2)[:room], []
            room, most_objects = room - len(owners), most_objects - len(owners)
            for hop in owners:
                if links := _visit(hop, scope, inventory):
                    level.extend(_hops(hop, links, met))
    return inventory


def _thinned(level: list[Hop], room: int) -> list[Hop]:
    """A few items stand for all. If cut off, nested lists would seem to shrink as they grow."""
    if len(level) <= room:
        return level
    groups: defaultdict[object, list[Hop]] = defaultdict(list)
    for hop in level:
        if ANY_ITEM in hop.path:
            # The fields of a record differ, and an even stride could miss one in every record.
            position = hop.link.key if hop.link.weight == 1 else None
            # One embedding can outweigh all other tensors, so none of those may stand for it.
            magnitude = array_bytes(hop.link.child).bit_length()
            groups[hop.path, id(type(hop.link.child)), position, magnitude].append(hop)
    dropped: set[Hop] = set()
    for group in groups.values():
        kept = [group[n] for n in spread(len(group), max(2, len(group) * room // len(level)))]
        if len(kept) < len(group):
            factor = sum(hop.weight for hop in group) / sum(hop.weight for hop in kept)
            for hop in kept:
                hop.weight, hop.sample = hop.weight * factor, hop.sample or id(hop.link.child)
            dropped.update(set(group).difference(kept))
    return [hop for hop in level if hop not in dropped]


def _hops(owner: Hop | None, links: list[Link], met: dict[int, Hop]) -> Iterator[Hop]:
    path, weight = (owner.path, owner.weight) if owner else ("", 1.0)
    bound = (_bound_of(owner.link.child) or owner.bound) if owner else None
    in_container = ANY_ITEM in path
    for link in links:
        kind_id = id(type(link.child))
        is_item = in_container or link.label == ANY_ITEM
        if kind_id in _CONSTANTS or (kind_id in _NUMBERS and not is_item):
            continue
        if kind_id == _STRING and not is_item and len(link.child) < _LARGE_VALUE_BYTES:
            continue
        sample = (owner and owner.sample) or (id(link.child) if link.weight > 1 else None)
        hop = Hop(owner, link, _extend(path, link.label), weight * link.weight, bound, sample)
        earlier = met.setdefault(id(link.child), hop)
        if earlier is hop or is_array(link.child) or type_info(link.child).base in VALUES:
            yield hop
        elif earlier.path == hop.path and (earlier.sample != sample or link.weight > 1):
            earlier.weight = 1.0  # every item refers to it, so it stands for no others


def _visit(hop: Hop, scope: Scope, inventory: Inventory) -> list[Link]:
    value, key = hop.link.child, (scope.name, hop.path)
    kind = type_info(value)
    if kind.base is torch.Tensor and _is_parameter(value, kind):
        inventory.parameters.append(value)
        if (hooks := hooks_of(value)) is not None:
            inventory.hook_paths[id(hooks)] = hop.path
        if kind.derives_from(torch.nn.Parameter) and ANY_ITEM not in hop.path:
            return []
    if hop.link.label.endswith(HOOK_TABLE_SUFFIX):
        inventory.hook_paths[id(value)] = hop.path
    is_value = kind.base in VALUES
    if is_value or is_array(value) or ANY_ITEM in hop.path:
        size = size_of_item(value, kind)
        if not is_value or ANY_ITEM in hop.path or size.size_bytes >= _LARGE_VALUE_BYTES:
            if key not in inventory.tallies:
                inventory.tallies[key] = Tally(scope, hop, size.item)
            inventory.tallies[key].add(hop, size)
    if is_value or (is_array(value) and not kind.dispatches):
        return []
    links = links_of(value, SAMPLE_SIZE if hop.weight == 1 else _NESTED_SAMPLE_SIZE)
    if entries := sum(link.weight for link in links if link.label == ANY_ITEM):
        inventory.entries[key] += round(entries) * round(hop.weight)
        inventory.containers[key] += round(hop.weight)
    return links


def _is_parameter(tensor: Any, kind: TypeInfo) -> bool:
    if kind.derives_from(torch.nn.Parameter):
        return True
    return bool(tensor_field(tensor, "requires_grad") and tensor_field(tensor, "is_leaf"))


def _bound_of(owner: Any) -> Bound | None:
    """What an owner's type says about how far its contents can grow."""
    kind = type_info(owner)
    if kind.base is deque:
        return None if vars(deque)["maxlen"].__get__(owner) is None else "capped"
    if kind.itself is CACHED_FUNCTION:
        return None if CACHED_FUNCTION.cache_info(owner).maxsize is None else "capped"
    if kind.derives_from(torch.optim.LBFGS):
        return "capped"
    if kind.itself is itertools.cycle:
        return "replayed"
    return "dataset" if kind.derives_from(Dataset) else None


def _extend(path: str, label: str) -> str:
    """Every depth of a tree or linked list gets one path: `.next.next` is `.next`."""
    path += label
    start = path.rfind(".")
    tail = path[start:]
    return path[:start] if start > 0 and path[:start].endswith(tail) else path
