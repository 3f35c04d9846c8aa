"""How one object holds another. Reads attributes and items without running any of their code."""

import gc
import math
import operator
import types
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from itertools import chain, compress, count, islice, pairwise, repeat
from typing import Any, NamedTuple

import torch

from pitfalls.capture.compat.frames import generator_variables
from pitfalls.capture.compat.torch_names import MODULE_TABLES
from pitfalls.capture.compat.type_info import (
    CACHED_FUNCTION,
    CONTAINERS,
    TypeInfo,
    attributes_of,
    class_attributes,
    is_users_class,
    is_users_module,
    type_info,
)
from pitfalls.capture.errors import tolerating
from pitfalls.capture.user_code import HARNESS_FOLDER, is_user_file

ANY_ITEM = "[*]"
SAMPLE_SIZE = 32
# Reading an item writes to its page, which a forked worker would then copy.
MOST_COPIED_ITEMS = 2048
_MOST_INDEXED_IN_DEQUE = 20_000
_MOST_NAMED_KEYS = 16
# An optimizer keeps the same things for each, and would be half of a snapshot.
_SAMPLED_PARAMETERS = 8
_SEQUENCES = (list, tuple, deque)
_HOLDS_NOTHING_IF_FALSE = frozenset(map(id, (dict, list, tuple, set, OrderedDict, types.NoneType)))
_SETTINGS = frozenset(map(id, (bool, int, float)))


class Link(NamedTuple):
    label: str
    """`.name`, `['key']`, `[*]`, or empty inside an object written in C."""
    child: Any
    key: str | int | None = None
    """The attribute, key or index that leads to it, if that is plain."""
    weight: float = 1.0
    """How many children this one stands for, in a sampled container."""


def size_of(owner: Any) -> int | None:
    """The length of a container, or None for anything else."""
    base = type_info(owner).base
    return base.__len__(owner) if base in CONTAINERS else None


def links_of(owner: Any, sample_size: int = SAMPLE_SIZE) -> list[Link]:
    # Another thread can shrink a container while it is being read.
    with tolerating(IndexError, RuntimeError):
        return list(_links(owner, type_info(owner), sample_size))
    return []


def _links(owner: Any, kind: TypeInfo, sample_size: int) -> Iterator[Link]:
    if kind.is_ours:
        return
    base = kind.base
    if base is dict:
        yield from _dict_links(owner, sample_size)
    elif kind.fields:
        pairs = zip(kind.fields, tuple.__iter__(owner), strict=False)
        yield from (Link(f".{name}", x, n) for n, (name, x) in enumerate(pairs))
    elif base in _SEQUENCES:
        yield from _sequence_links(owner, base, sample_size)
    elif base in (set, frozenset):
        first = list(islice(base.__iter__(owner), sample_size))
        yield from (Link(ANY_ITEM, x, None, base.__len__(owner) / len(first)) for x in first)
    elif base is types.FunctionType:
        yield from _function_links(owner)
    elif base is types.GeneratorType:
        yield from _named(generator_variables(owner).items())
    elif base is types.MethodType:
        yield Link(".__self__", owner.__self__)
    elif base is type and is_users_class(owner):
        yield from _named(class_attributes(owner).items())
    elif base is types.ModuleType and is_users_module(owner):
        yield from _named(list(attributes_of(owner).items()))
    if base is object or base is torch.Tensor or base in CONTAINERS:
        yield from _attribute_links(owner, kind)
    if kind.is_native:
        own = (kind.itself, attributes_of(owner))
        held = [x for x in gc.get_referents(owner) if x is not own[0] and x is not own[1]]
        if kind.itself is CACHED_FUNCTION and CACHED_FUNCTION.cache_info(owner).maxsize is None:
            table = next(x for x in held if type(x) is dict)
            yield Link(".<cache>", table)
            held = [x for x in held if x is not table]
        if len(held) > SAMPLE_SIZE:
            yield from (x._replace(key=None) for x in _sequence_links(held, list, sample_size))
        else:
            yield from (Link("", x) for x in held)


def _named(pairs: Iterable[tuple[Any, Any]]) -> list[Link]:
    return [
        Link(f"[{name}]" if name.isdigit() else f".{name}", value, name)
        for name, value in pairs
        # Each module has a dozen empty hook tables, which would be most of a snapshot.
        if (id(type(value)) not in _HOLDS_NOTHING_IF_FALSE or value)
        and type(name) is str
        and (name[:2] != "__" or type(value) is CACHED_FUNCTION)
    ]


def spread(length: int, sample_size: int) -> Iterable[int]:
    """Evenly spaced indices, with the first and the last."""
    if length <= sample_size:
        return range(length)
    # A stride that shares a factor with the length could meet every bias and no weight.
    # A slightly shorter one is best, since a longer one wraps round.
    even = (length - 1) / (sample_size - 1)
    strides = chain(range(int(even), int(0.9 * even), -1), count(math.ceil(even)))
    stride = next(x for x in strides if math.gcd(x, length) == 1)
    return sorted({n * stride % length for n in range(sample_size - 1)} | {length - 1})


def _sequence_links(owner: Any, base: Any, sample_size: int) -> Iterator[Link]:
    length, item_at = base.__len__(owner), base.__getitem__
    indices = list(spread(length, sample_size))
    if base is deque and length > _MOST_INDEXED_IN_DEQUE:  # its middle is reached link by link
        indices = [*range(sample_size // 2), *range(length - sample_size // 2, length)]
    if base is list and length > 1:
        sample = [item_at(owner, index) for index in indices]
        # A list made as `[None] * n` has only as many entries as have been filled in.
        filler = next((a for a, b in pairwise(sample) if a is b), owner)
        if filler is not owner or sample[-1] is None:
            filler = None if sample[-1] is None else filler
            is_filled = map(operator.is_not, list.__iter__(owner), repeat(filler))
            filled = list(compress(count(), is_filled))
            length, indices = len(filled), [filled[n] for n in spread(len(filled), sample_size)]
    return (Link(ANY_ITEM, item_at(owner, n), n, length / len(indices)) for n in indices)


def _dict_links(owner: dict[Any, Any], sample_size: int) -> Iterator[Link]:
    length, items = dict.__len__(owner), dict.items(owner)
    if length > MOST_COPIED_ITEMS:  # a dict has no middle to index
        half = sample_size // 2
        pairs = [*islice(items, half), *reversed(list(islice(reversed(items), half)))]
    else:
        pairs = list(items)
        # Keys with numbers in them, like `step_12`, are data rather than names.
        if length <= _MOST_NAMED_KEYS and all(
            type(key) is str and not any(map(str.isdigit, key)) for key, _ in pairs
        ):
            yield from (Link(f"[{key!r}]", value, key) for key, value in pairs)
            return
        pairs = [pair for pair in pairs if pair[1] is not None] or pairs
        if pairs and type(pairs[0][0]) is torch.nn.Parameter:
            sample_size = min(sample_size, _SAMPLED_PARAMETERS)
        length, pairs = len(pairs), [pairs[n] for n in spread(len(pairs), sample_size)]
    for key, value in pairs:
        is_plain = type(key) is str or type(key) is int
        yield Link(ANY_ITEM, value, key if is_plain else None, length / len(pairs))
        if not is_plain and not issubclass(type(key), torch.nn.Parameter):
            yield Link(".keys()[*]", key, None, length / len(pairs))


def _function_links(function: types.FunctionType) -> Iterator[Link]:
    file = function.__code__.co_filename
    if file.startswith(HARNESS_FOLDER):
        return
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with tolerating(ValueError):  # an empty cell
            yield Link(f".<closure>.{name}", cell.cell_contents, name)
    if not is_user_file(file):
        return
    if function.__defaults__:
        yield Link(".__defaults__", function.__defaults__)
    yield from _named(list(vars(function).items()))


def _attribute_links(owner: Any, kind: TypeInfo) -> Iterator[Link]:
    attributes = attributes_of(owner)
    if kind.derives_from(torch.nn.Module):
        pairs = [x for x in list(dict.items(attributes)) if id(type(x[1])) not in _SETTINGS]
        for link in _named(pairs):
            if link.key in MODULE_TABLES and issubclass(type(link.child), dict):
                yield from _named(list(dict.items(link.child)))
            else:
                yield link
    elif attributes is not owner:  # `self.__dict__ = self`
        yield from _named(list(dict.items(attributes)))
    for name, slot in kind.slots:
        with tolerating(AttributeError):
            yield from _named([(name, slot.__get__(owner))])


def child_at(owner: Any, label: str, key: str | int | None) -> Any:
    """The child that a link led to, or None. For `[*]` without such a key, the last."""
    kind = type_info(owner)
    if type(key) is int and kind.base in _SEQUENCES:
        with tolerating(IndexError):
            return kind.base.__getitem__(owner, key)
    elif kind.base is dict and label[:1] == "[" and key is not None:
        if dict.__contains__(owner, key) or label != ANY_ITEM:
            return dict.get(owner, key)
    elif label[:1] == "." and dict.__contains__(attributes_of(owner), key):
        return dict.get(attributes_of(owner), key)
    children = [link.child for link in links_of(owner, 8) if link.label == label]
    if not label:  # inside an object written in C, only a container can lead on
        children.sort(key=lambda child: size_of(child) or 0)
    return children[-1] if children else None
