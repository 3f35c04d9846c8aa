"""Reads the numbers in a tensor or an array, and digests them. On a CPU no operator runs."""

import ctypes
import zlib
from typing import Any, NamedTuple

import numpy as np
import torch

from pitfalls.capture.compat.device.allocators import WITH_OWN_MEMORY
from pitfalls.capture.compat.device.arrays import DeviceArray, obstacle_to_reading
from pitfalls.capture.compat.tensors import tensor_field
from pitfalls.capture.compat.type_info import CONTAINERS, type_info
from pitfalls.capture.errors import tolerating
from pitfalls.capture.heap.links import links_of, size_of

SAMPLE_SIZE = 4096
_QUICK_SAMPLE_SIZE = 128
_NUMPY_TYPES = {
    torch.float32: "f4",
    torch.float64: "f8",
    torch.float16: "f2",
    torch.bfloat16: "i2",
    torch.int64: "i8",
    torch.int32: "i4",
    torch.int16: "i2",
    torch.int8: "i1",
    torch.uint8: "u1",
    torch.bool: "?",
}
_SPREAD = np.sort(np.arange(SAMPLE_SIZE) * 0.6180339887 % 1)
_TELLING_LENGTH = 8
_MOST_DEPTH = 3
_DIGESTED_ITEMS = (32, 8, 4)


def is_plain_tensor(value: Any) -> bool:
    return type(value) is torch.Tensor or type(value) is torch.nn.Parameter


def values_of(value: Any) -> Any:
    """An array over the same memory, good only while `value` is kept. None if there is none.

    On an accelerator it is a `DeviceArray`, so cut out the part that is needed, and give that to
    `np.asarray`. Each such read waits for the device.
    """
    if type(value) is DeviceArray:
        return value
    if type(value) is np.ndarray:
        return value if value.dtype.kind in "biuf" else None
    if not is_plain_tensor(value):
        return None
    if value.dtype not in _NUMPY_TYPES or value.layout != torch.strided or value.is_nested:
        return None
    # It may have no storage, as under torch.func, or a sharded model may have freed it.
    with tolerating(RuntimeError, TypeError, ValueError):
        storage, item_bytes = value.untyped_storage(), value.itemsize
        if not value.is_cpu:
            can_read = value.device.type in WITH_OWN_MEMORY and not obstacle_to_reading()
            has_memory = can_read and storage.nbytes() and storage.data_ptr()
            return DeviceArray(value, _NUMPY_TYPES[value.dtype]) if has_memory else None
        if address := storage.data_ptr():
            memory = (ctypes.c_char * storage.nbytes()).from_address(address)
            strides = [item_bytes * stride for stride in value.stride()]
            offset_bytes = item_bytes * value.storage_offset()
            return np.ndarray(value.shape, _NUMPY_TYPES[value.dtype], memory, offset_bytes, strides)
    return None


def row_behind(tensor: Any) -> Any:
    """The values that follow a one-row view in its storage, in its shape, if there are any."""
    array = values_of(tensor)
    if array is None or (array.ndim > 1 and len(array) > 1):
        return None
    if type(array) is DeviceArray:
        return array.next_in_storage()
    offset_bytes = tensor.storage_offset() * array.itemsize + array.nbytes
    if not array.flags.c_contiguous or array.base is None:
        return None
    if offset_bytes + array.nbytes > len(array.base):
        return None
    return np.ndarray(array.shape, array.dtype, array.base, offset_bytes)


def sample_of(array: Any, size: int = SAMPLE_SIZE) -> Any:
    """A flat copy of up to about that many values, from all over."""
    if type(array) is DeviceArray:
        array = array.sample(size)
    if array.size <= size:
        return array.flatten()
    return array.flat[(_SPREAD[:: SAMPLE_SIZE // size] * array.size).astype(np.intp)]


class Digest(NamedTuple):
    """The same in every process for the same values."""

    checksum: int
    is_telling: bool
    """It would not come out the same by chance, as zeros or a small count would."""


def _checksum(*parts: object) -> int:
    return zlib.crc32(repr(parts).encode())


def digest_of(value: Any, depth: int = 0) -> Digest | None:
    """Of a sample of plain data. None if anything in it is of another sort."""
    kind = type(value)
    if kind is float or kind is np.float64 or kind is np.float32:
        return Digest(_checksum(float(value)), not float(value).is_integer())
    if kind is bool or value is None or (kind is int and value.bit_length() < 256):
        return Digest(_checksum(value), False)
    if kind is str or kind is bytes:
        sample = value[:: len(value) // SAMPLE_SIZE + 1]
        return Digest(_checksum(len(value), sample), len(value) > SAMPLE_SIZE)
    if (array := values_of(value)) is not None:
        sample = sample_of(array)
        checksum = _checksum(array.shape, zlib.crc32(sample))
        if len(sample) == 1:
            return Digest(checksum, not float(sample[0]).is_integer())
        return Digest(checksum, len(sample) > 1 and bool((sample != sample[0]).any()))
    if type_info(value).base not in CONTAINERS or depth >= _MOST_DEPTH:
        return None
    parts = [digest_of(x.child, depth + 1) for x in links_of(value, _DIGESTED_ITEMS[depth])]
    known = [part for part in parts if part]
    if len(known) < len(parts):
        return None
    is_telling = len(set(known)) >= _TELLING_LENGTH or any(part.is_telling for part in known)
    return Digest(_checksum(size_of(value), [part.checksum for part in known]), is_telling)


def is_cleared(weight: Any) -> bool:
    gradient = tensor_field(weight, "grad")
    if (values := values_of(gradient)) is None:
        return gradient is None
    if type(values) is DeviceArray:
        return not values.sample(_QUICK_SAMPLE_SIZE).any() and values.is_within(0)
    return not sample_of(values).any()
