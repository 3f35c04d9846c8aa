"""The private fields of autograd's nodes."""

import math
from collections.abc import Iterator
from types import GetSetDescriptorType
from typing import Any

from pitfalls.capture.compat.torch_names import SAVED_TENSOR_DATA, torch_name


def node_number(node: Any) -> int | None:
    """An autograd node's place in the order of creation."""
    read = getattr(node, "_sequence_nr", None)
    return read() if read else None


def can_read_saved_tensors() -> bool:
    return torch_name(SAVED_TENSOR_DATA) is not None


def saved_tensors(node: Any) -> Iterator[Any]:
    """As they are stored, so that no unpack hook runs and nothing is recomputed."""
    for base in type(node).__mro__:
        for name, getter in vars(base).items():
            if name.startswith("_raw_saved_") and type(getter) is GetSetDescriptorType:
                try:
                    saved = getter.__get__(node)
                except RuntimeError:  # a backward has freed them
                    continue
                for one in saved if type(saved) is tuple else (saved,):
                    yield None if one is None else one.data


def saved_tensor(node: Any, name: str) -> Any:
    """One of `saved_tensors`, by the name of the operator's argument."""
    try:
        return getattr(getattr(node, f"_raw_saved_{name}", None), "data", None)
    except RuntimeError:
        return None


def incoming_size(node: Any, index: int) -> tuple[int, int]:
    """The elements of the gradient that a node gets at that input, and each one's bytes."""
    described = node._input_metadata[index]
    return int(math.prod(described.shape)), int(described.dtype.itemsize)


def saved_setting(node: Any, name: str) -> Any:
    """An argument of the operator that is no tensor."""
    return getattr(node, f"_saved_{name}")
