"""How one object holds another. Reads attributes and items without running any of their code."""

import functools
import gc
import itertools
import logging
import os
import sys
import types
from collections import OrderedDict, deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from pitfalls.diagnose.locations import is_user_file, read_locals

SAMPLE_SIZE = 32
ANY_ITEM = "[*]"
_MOST_NAMED_KEYS = 16
_MODULE_TABLES = ("_parameters", "_buffers", "_modules")
_OPAQUE = (
    logging.Logger,
    logging.Manager,
    types.CodeType,
    types.FrameType,
    types.BuiltinFunctionType,
)
_SEQUENCES = (list, tuple, deque, set, frozenset)
_CACHED_FUNCTION = type(functools.cache(len))
PLAIN = frozenset(
    {int, float, bool, str, bytes, complex, type(None), torch.dtype, torch.device, range}
)
_COMMON_CONTAINERS = frozenset({dict, list, tuple, set, OrderedDict})


class Link(NamedTuple):
    label: str
    """`.name`, `['key']` or `[*]`."""
    child: Any
    weight: float = 1.0
    """How many children this one stands for, in a sampled container."""


def size_of(owner: Any) -> int | None:
    """The length of a container, or None for anything else."""
    kind = type(owner)
    base: Any = next((base for base in (*_SEQUENCES, dict) if issubclass(kind, base)), None)
    return base.__len__(owner) if base else None


def links_of(owner: Any) -> Iterator[Link]:
    kind = type(owner)
    if issubclass(kind, _OPAQUE):
        return
    if issubclass(kind, dict):
        yield from _dict_links(owner)
    elif issubclass(kind, tuple) and hasattr(kind, "_fields"):
        yield from map(Link, (f".{name}" for name in kind._fields), tuple.__iter__(owner))
    elif issubclass(kind, _SEQUENCES):
        base: Any = next(base for base in _SEQUENCES if issubclass(kind, base))
        yield from _sampled(list(base.__iter__(owner)) if kind not in (list, tuple) else owner)
    elif kind is types.FunctionType:
        yield from _function_links(owner)
        return
    elif kind is types.GeneratorType:
        if owner.gi_frame is not None and not owner.gi_running:
            yield from (Link(f".{name}", x) for name, x in read_locals(owner.gi_frame).items())
        return
    elif issubclass(kind, type | types.ModuleType):
        if is_users(owner):
            yield from (
                Link(f".{name}", x) for name, x in list(vars(owner).items()) if name[:2] != "__"
            )
        return
    elif kind is types.MethodType:
        yield Link(".__self__", owner.__self__)
        return
    elif (
        kind.__module__ in ("itertools", "builtins")
        or kind is _CACHED_FUNCTION
        or kind is functools.partial
    ):
        # Written in C, with no attributes to read. The collector knows what they hold.
        held = gc.get_referents(owner)
        yield from _sampled(held) if kind is _CACHED_FUNCTION else (Link("", x) for x in held)
        return
    if kind.__module__ != "builtins":
        yield from _attribute_links(owner)


def is_users(owner: type | types.ModuleType) -> bool:
    module = sys.modules.get(owner.__module__) if issubclass(type(owner), type) else owner
    with suppress(AttributeError, TypeError):
        file = object.__getattribute__(module, "__dict__").get("__file__")
        # torch gives some of its generated modules a bare name as their file.
        return isinstance(file, str) and os.path.isabs(file) and is_user_file(file)
    return False


def _sampled(items: Any) -> Iterator[Link]:
    """Evenly spaced items, from the first to the last."""
    count = len(items)
    if count <= SAMPLE_SIZE:
        return (Link(ANY_ITEM, item) for item in tuple(items))
    indices = (n * (count - 1) // (SAMPLE_SIZE - 1) for n in range(SAMPLE_SIZE))
    return (Link(ANY_ITEM, items[index], count / SAMPLE_SIZE) for index in indices)


def _dict_links(owner: dict[Any, Any]) -> Iterator[Link]:
    if dict.__len__(owner) <= _MOST_NAMED_KEYS:
        items = list(dict.items(owner))
        # Keys with numbers in them, like `step_12`, are data rather than names.
        if all(type(key) is str and not any(map(str.isdigit, key[-2:])) for key, _ in items):
            return (Link(f"[{key!r}]", value) for key, value in items)
    return _sampled(list(dict.values(owner)))


def _function_links(function: types.FunctionType) -> Iterator[Link]:
    if not is_user_file(function.__code__.co_filename):
        return
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # an empty cell
            yield Link(f".<closure>.{name}", cell.cell_contents)
    yield Link(".__defaults__", function.__defaults__)
    yield from (Link(f".{name}", value) for name, value in list(vars(function).items()))


def _attribute_links(owner: Any) -> Iterator[Link]:
    kind: Any = type(owner)
    attributes: dict[str, Any] = {}
    with suppress(AttributeError, TypeError):
        attributes = dict(object.__getattribute__(owner, "__dict__"))
    if issubclass(kind, torch.nn.Module):
        attributes |= itertools.chain(
            *(attributes.pop(name, {}).items() for name in _MODULE_TABLES)
        )
    for name, slot in _slots(kind):
        with suppress(AttributeError):
            attributes[name] = slot.__get__(owner)
    for name, value in attributes.items():
        if type(value) not in PLAIN and not _is_empty(value):
            yield Link(f"[{name}]" if str(name).isdigit() else f".{name}", value)


def _is_empty(value: Any) -> bool:
    """Each module has a dozen empty hook tables, which would be most of a census."""
    return type(value) in _COMMON_CONTAINERS and not value


@functools.lru_cache(maxsize=1024)
def _slots(kind: type) -> tuple[tuple[str, Any], ...]:
    return tuple(
        (name, member)
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if type(member) is types.MemberDescriptorType
    )


def child_at(owner: Any, label: str) -> Any:
    """The child under a label, or None. For `[*]`, the last."""
    found = None
    for link in links_of(owner):
        if link.label == label:
            found = link.child
    return found
