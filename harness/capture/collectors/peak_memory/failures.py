"""What an error says of an allocation that failed."""

import re
from itertools import takewhile
from math import prod
from types import FrameType
from typing import NamedTuple

import numpy as np

from pitfalls.capture.compat.torch_names import RUN_BACKWARD
from pitfalls.capture.sampling.library_calls import calls_in
from pitfalls.capture.sampling.stack_samples import StackSample
from pitfalls.capture.user_code import is_user_file, stack, user_lines
from pitfalls.store.records.time import Phase
from pitfalls.units import parse_size_bytes

_SIZE = r"(\d+(?:\.\d+)? ?(?:[KMGT]iB)?)"
_FAILURES = re.compile(r"can't allocate memory|out of memory|not enough memory|bad_alloc", re.I)
_REQUEST = re.compile(f"tried to allocate {_SIZE}", re.I)
_UNUSED = re.compile(f"{_SIZE}(?:bytes)? is reserved by PyTorch but unallocated")
_DEVICE = re.compile(r"(?:CUDA|HIP|XPU|MPS)\b.* out of memory(?:.*?\bGPU (\d+))?")


class Failure(NamedTuple):
    error: BaseException
    requested_bytes: int | None
    is_on_device: bool = False
    device_index: int | None = None
    unused_bytes: int | None = None


def _size_bytes(pattern: re.Pattern[str], message: str) -> int | None:
    return parse_size_bytes(found[1]) if (found := pattern.search(message)) else None


def _failure_of(error: BaseException) -> Failure | None:
    arguments = vars(BaseException)["args"].__get__(error)
    if issubclass(type(error), MemoryError):
        is_numpys = len(arguments) == 2 and issubclass(type(arguments[1]), np.dtype)
        return Failure(error, prod(arguments[0]) * arguments[1].itemsize if is_numpys else None)
    message = arguments[0] if arguments and type(arguments[0]) is str else ""
    if not issubclass(type(error), RuntimeError) or not _FAILURES.search(message):
        return None
    device = _DEVICE.search(message)
    index = int(device[1]) if device and device[1] else None
    requested_bytes, unused_bytes = (_size_bytes(x, message) for x in (_REQUEST, _UNUSED))
    return Failure(error, requested_bytes, bool(device), index, unused_bytes)


def failure_behind(error: BaseException | None) -> Failure | None:
    for _ in range(4):  # a launcher's own error comes on top
        if error is None:
            break
        if failure := _failure_of(error):
            return failure
        error = vars(BaseException)["__context__"].__get__(error)
    return None


def sample_at(error: BaseException, frame: FrameType | None) -> StackSample:
    lines, entry = list(user_lines(frame))[::-1], error.__traceback__
    under = [
        *takewhile(lambda x: not is_user_file(x.co_filename), (x.f_code for x in stack(frame)))
    ]
    under.reverse()
    phase: Phase = "other"
    while entry is not None:
        code = entry.tb_frame.f_code
        under.append(code)
        if is_user_file(code.co_filename):
            under.clear()
            lines.append((code.co_filename, entry.tb_lineno))
        phase = "backward" if code.co_name == RUN_BACKWARD else phase
        entry = entry.tb_next
    return StackSample(tuple(lines[::-1]), phase, None, calls_in(under))
