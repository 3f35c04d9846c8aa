"""How few bytes would hold the values of a large array, going by a sample of them."""

from typing import Any, Literal

import numpy as np

from pitfalls.capture.heap.values import SAMPLE_SIZE, sample_of

_BYTE_LEVELS = range(16, 257)
_LEAST_REPEATS = 1.5
_SAMPLED_ROWS = 16
_LONGEST_ROW = 2**17
_MOST_FILLED_SHARE = 0.03
_SPARSE_ENTRY_BYTES = 20
_LEAST_OVERLAPS = 4
_LONGEST_HOP = 32

Redundancy = tuple[Literal["data", "zeros", "windows"], float]
"""Its sort, and the share of the bytes that is needed."""


def _zeros(array: Any) -> Redundancy | None:
    rows = np.asarray(array[:: len(array) // _SAMPLED_ROWS])
    filled = [np.count_nonzero(row) / row.size for row in rows]
    # A buffer that is still filling has rows with nothing in them.
    if np.count_nonzero(filled) < 0.75 * len(rows) or np.mean(filled) > _MOST_FILLED_SHARE:
        return None
    return "zeros", min(1.0, float(np.mean(filled)) * _SPARSE_ENTRY_BYTES / array.itemsize)


def _windows(array: Any) -> Redundancy | None:
    pairs = [np.asarray(array[start : start + 2]) for start in (0, len(array) // 2)]
    if any(np.array_equal(*pair) for pair in pairs):
        return None
    for hop in range(1, min(_LONGEST_HOP, array.shape[1] // _LEAST_OVERLAPS) + 1):
        if all(np.array_equal(first[hop:], second[:-hop]) for first, second in pairs):
            return "windows", hop / array.shape[1]
    return None


def redundancy_of(array: Any) -> Redundancy | None:
    has_rows = array.ndim >= 2 and len(array) >= _SAMPLED_ROWS and 0 < array[0].size <= _LONGEST_ROW
    if has_rows and (found := _zeros(array) or _windows(array)):
        return found
    if array.itemsize == 1 or array.size < SAMPLE_SIZE // 2:
        return None
    sample = sample_of(array)
    levels = len(set(sample.tolist()))
    # A few values among zeros are few levels too, but they do not repeat.
    is_narrow = levels in _BYTE_LEVELS and np.count_nonzero(sample) > _LEAST_REPEATS * levels
    return ("data", 1 / array.itemsize) if is_narrow else None
