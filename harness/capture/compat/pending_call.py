"""Lets the sampler's thread have the main one run a function, between two of its instructions.

Only a thread can safely read its own frames. This works as a signal would, but breaks into no
system call. Python is given `PyObject_IsTrue` and not a ctypes callback, which would swallow
what the script's signal handlers raise meanwhile.
"""

import ctypes
import sys
from collections.abc import Callable
from types import FrameType

from pitfalls.capture.compat.dynamo import hide_from_compiler

_add_pending_call = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object)(
    ("Py_AddPendingCall", ctypes.pythonapi)
)
_IS_TRUE = ctypes.cast(ctypes.pythonapi["PyObject_IsTrue"], ctypes.c_void_p)


class _Pending:
    work: Callable[[FrameType | None], None] | None = None

    def __bool__(self) -> bool:
        work, self.work = self.work, None
        if work is not None:
            work(sys._getframe().f_back)
        return False  # which Python takes for success


_pending = _Pending()  # Python's queue holds no reference to it
hide_from_compiler(_Pending.__bool__.__code__, with_callees=True)


def run_in_main_thread(work: Callable[[FrameType | None], None] | None) -> None:
    """It gets the frame that it breaks into, and replaces any that still waits."""
    is_queued, _pending.work = _pending.work is not None, work
    if work is not None and not is_queued:
        _add_pending_call(_IS_TRUE, _pending)
