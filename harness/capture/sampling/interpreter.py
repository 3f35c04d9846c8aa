"""The two settings of Python that the sampler changes. The script is shown its own values."""

import ctypes
import gc
import sys
from gc import get_threshold, set_threshold
from sys import getswitchinterval, setswitchinterval

from pitfalls.capture.patches import Undo, patch

# Values that no script chooses, so that a setting itself says whose it is.
_QUICK_INTERVAL_S = 3e-6
_UNREACHED = (2**31 - 2,)
_ROUNDING_S = 1e-7
"""Python cuts an interval to whole microseconds."""
_PR_SET_TIMERSLACK = 29


def wake_on_time() -> None:
    """For this thread alone. Linux lets a wait for the GIL run 50 µs over.

    By then a short operator has dropped the GIL and taken it back, which starts the wait anew. So
    nearly all samples would fall into the longest operator.
    """
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_TIMERSLACK, *map(ctypes.c_ulong, (1, 0, 0, 0)))


class GcPause:
    """A collection during a sample would run the script's finalizers in our thread.

    It raises the threshold, since the script can run in the middle of a sample, and
    `gc.disable()` would then be mixed up with its own calls.
    """

    def __init__(self) -> None:
        self._scripts: tuple[int, ...] = get_threshold()[:1]
        self._unhide: Undo = patch(gc, "get_threshold", lambda _: lambda: self._shown())

    def _shown(self) -> tuple[int, ...]:
        now = get_threshold()
        return self._scripts + now[1:] if now[:1] == _UNREACHED else now

    def begin(self) -> None:
        self._scripts = self._shown()[:1]
        set_threshold(*_UNREACHED)

    def end(self) -> None:
        if get_threshold()[:1] == _UNREACHED:  # one that the script has set meanwhile stays
            set_threshold(*self._scripts)

    def undo(self) -> None:
        self.end()
        self._unhide()


class QuickSwitches:
    """Python code gives up the GIL after 5 ms, by when the stack is at a later line.

    So the wait is shortened, except while that would slow down threads of the script's own.
    """

    def __init__(self) -> None:
        self._scripts_s = getswitchinterval()
        self._positions: list[int] = []
        self._busy_share = 0.0
        self._unhide: Undo = patch(sys, "getswitchinterval", lambda _: lambda: self._shown_s())

    def _shown_s(self) -> float:
        now_s = getswitchinterval()
        return self._scripts_s if abs(now_s - _QUICK_INTERVAL_S) < _ROUNDING_S else now_s

    def note(self, positions: list[int]) -> None:
        """The instruction at which each of the script's other threads stands."""
        self._busy_share += 0.1 * ((positions != self._positions) - self._busy_share)
        self._positions = positions

    def relax(self) -> None:
        """For the length of a sample, which the script's thread would keep breaking into."""
        if abs(getswitchinterval() - _QUICK_INTERVAL_S) < _ROUNDING_S:
            setswitchinterval(self._scripts_s + _ROUNDING_S)

    def quicken(self) -> None:
        # An interval that the script has set meanwhile stays.
        if self._busy_share < 0.5 and getswitchinterval() == self._scripts_s > _QUICK_INTERVAL_S:
            setswitchinterval(_QUICK_INTERVAL_S + _ROUNDING_S)

    def undo(self) -> None:
        self.relax()
        self._unhide()
