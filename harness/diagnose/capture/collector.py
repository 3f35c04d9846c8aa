"""Times calls of `gc.collect()`.

`gc.callbacks` would need no patch, but Python drops what a signal handler raises inside one.
"""

import gc
import sys
from collections.abc import Callable
from time import perf_counter
from types import FrameType
from typing import Any

from pitfalls.diagnose.capture.patches import Undo, patch

listeners: list[Callable[[FrameType, float], None]] = []


def _timed(original: Callable[..., int]) -> Callable[..., int]:
    def collect(*args: Any, **kwargs: Any) -> int:
        started_s = perf_counter()
        freed = original(*args, **kwargs)
        caller = sys._getframe().f_back  # none under atexit
        for listener in listeners if caller else ():
            listener(sys._getframe(1), perf_counter() - started_s)
        return freed

    return collect


def attach() -> Undo:
    return patch(gc, "collect", _timed)
