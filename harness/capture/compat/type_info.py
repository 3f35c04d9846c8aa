"""What can be known of a type without running any of its code, or its metaclass's."""

import array
import ctypes
import functools
import io
import logging
import os
import sys
import types
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from pitfalls.capture.compat.torch_names import MODULES, PARAMETERS
from pitfalls.capture.user_code import is_user_file, library_of

CACHED_FUNCTION = type(functools.cache(len))
_IMMUTABLE_TYPE_FLAG = 1 << 8
VALUES = (float, int, str, bytes, bytearray, complex, array.array, io.BytesIO, io.StringIO)
CONTAINERS = (dict, list, tuple, deque, set, frozenset)
# Each type is read as the first of these that it derives from.
_BASES: tuple[type, ...] = (
    *(torch.Tensor, np.ndarray, *CONTAINERS, *VALUES),
    *(types.FunctionType, types.GeneratorType, types.MethodType, types.ModuleType, type),
    *(logging.Logger, logging.Manager, types.CodeType),
)
_MOST_REMEMBERED = 4096
_generic_dict = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p)(
    ("PyObject_GenericGetDict", ctypes.pythonapi)
)
# The same for a module, without the cost of ctypes in every step.
_module_dict = vars(torch.nn.Module)["__dict__"].__get__


def _of_type(kind: type, name: str) -> Any:
    return vars(type)[name].__get__(kind)


@dataclass(frozen=True, slots=True)
class TypeInfo:
    itself: type
    name: str
    base: Any
    """One of `_BASES`, or `object`. Its methods are safe to call on an instance."""
    ancestors: frozenset[int]
    basic_bytes: int
    has_dict: bool
    slots: tuple[tuple[str, Any], ...]
    fields: tuple[str, ...]
    """A named tuple's."""
    is_native: bool
    """It holds things where only the cycle collector can see them."""
    is_users: bool
    is_ours: bool
    """Part of the watch, which a script can reach by `with watch() as name`, or by a hook."""
    dispatches: bool
    """A tensor subclass whose size may be worked out by its own code."""

    def derives_from(self, base: object) -> bool:
        return id(base) in self.ancestors


_known: dict[int, TypeInfo] = {}
_mortal_ids: list[int] = []


def type_info(value: Any) -> TypeInfo:
    return _known.get(id(type(value))) or _describe(type(value))


def _is_written_in_c(kind: type) -> bool:
    makes_itself = type(_of_type(kind, "__dict__").get("__new__")) is types.BuiltinFunctionType
    return makes_itself or bool(_of_type(kind, "__flags__") & _IMMUTABLE_TYPE_FLAG)


def _module_name(kind: type) -> str:
    name = _of_type(kind, "__dict__").get("__module__")
    return name if type(name) is str else ""


def _lives_with_its_library(kind: type) -> bool:
    if _of_type(kind, "__flags__") & _IMMUTABLE_TYPE_FLAG:
        return True
    name = _module_name(kind)
    module = sys.modules.get(name) if name != "__main__" else None
    if not issubclass(type(module), types.ModuleType) or is_users_module(module):
        return False
    return _generic_dict(id(module), None).get(_of_type(kind, "__name__")) is kind


def _describe(kind: type) -> TypeInfo:
    lineage = _of_type(kind, "__mro__")
    ancestors = frozenset(map(id, lineage))
    tables = [_of_type(base, "__dict__") for base in lineage]
    base = next((base for base in _BASES if id(base) in ancestors), object)
    fields = next((table["_fields"] for table in tables if "_fields" in table), ())
    if len(_known) >= _MOST_REMEMBERED:
        _known.clear()
    if not _lives_with_its_library(kind):
        _mortal_ids.append(id(kind))
    described = _known[id(kind)] = TypeInfo(
        kind,
        _of_type(kind, "__name__"),
        base,
        ancestors,
        basic_bytes=_of_type(kind, "__basicsize__"),
        has_dict=_of_type(kind, "__dictoffset__") != 0,
        slots=tuple(
            (name, member)
            for table in tables
            if "__slots__" in table
            for name, member in table.items()
            if type(member) is types.MemberDescriptorType
        ),
        fields=fields if base is tuple and type(fields) is tuple else (),
        is_native=base is object and any(map(_is_written_in_c, lineage[:-1])),
        is_users=is_users_class(kind),
        is_ours=_module_name(kind).startswith(("pitfalls.capture.", "pitfalls.diagnose.")),
        dispatches=base is torch.Tensor
        and any(
            "__torch_dispatch__" in table
            for table in tables[: list(map(id, lineage)).index(id(torch.Tensor))]
        ),
    )
    return described


def forget_types() -> None:
    """The memory of a class keeps it alive, so only those that would live anyway stay."""
    while _mortal_ids:
        _known.pop(_mortal_ids.pop(), None)


def attributes_of(value: Any) -> dict[Any, Any]:
    """The instance's own dict, past any `__getattribute__` or `__dict__` property. Not a copy."""
    found: dict[Any, Any] = _generic_dict(id(value), None) if type_info(value).has_dict else {}
    return found


def is_module_with_weights(module: torch.nn.Module) -> bool:
    if not issubclass(type(module), torch.nn.Module):  # it has only borrowed `__call__`
        return False
    attributes = _module_dict(module)
    for name in (MODULES, PARAMETERS):
        table = dict.get(attributes, name)
        # A TorchScript module's tables are no dicts, and have no size.
        if table is not None and (not issubclass(type(table), dict) or dict.__len__(table)):
            return True
    return False


def class_attributes(kind: type) -> dict[str, Any]:
    return dict(_of_type(kind, "__dict__"))


def library_names_of(kind: type) -> list[str]:
    """Its own and its ancestors', as in `transformers.Trainer`, without torch's and Python's."""
    found = []
    for ancestor in _of_type(kind, "__mro__"):
        file = attributes_of(sys.modules.get(_module_name(ancestor))).get("__file__")
        if type(file) is str and (library := library_of(file)) and library != "torch":
            found += [] if is_user_file(file) else [f"{library}.{_of_type(ancestor, '__name__')}"]
    return found


def is_users_class(kind: type) -> bool:
    return is_users_module(sys.modules.get(_module_name(kind)))


def is_users_module(module: Any) -> bool:
    if not issubclass(type(module), types.ModuleType):
        return False
    file = _generic_dict(id(module), None).get("__file__")
    # torch gives some of its generated modules a bare name as their file.
    return type(file) is str and os.path.isabs(file) and is_user_file(file)
