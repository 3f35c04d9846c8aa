"""Takes signals over for a while."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType

INTERRUPTED_EXIT_CODE = 130
_PR_SET_PDEATHSIG = 1


@contextmanager
def handling(
    signals: Iterable[signal.Signals],
    handler: Callable[[int, FrameType | None], object] | signal.Handlers,
) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        signals = ()  # no other thread gets any
    previous = {number: signal.signal(number, handler) for number in signals}
    try:
        yield
    finally:
        for number, old_handler in previous.items():
            signal.signal(number, old_handler)


def stop_signals() -> list[signal.Signals]:
    """Ctrl-C, `kill`, and a terminal that closes, unless under `nohup`."""
    hears_hangup = signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([signal.SIGHUP] if hears_hangup else [])]


def exiting_on_ctrl_c() -> AbstractContextManager[None]:
    """For imports, which turn a KeyboardInterrupt into other errors, or print it and go on."""
    is_heard = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    return handling([signal.SIGINT] if is_heard else [], lambda *_: os._exit(INTERRUPTED_EXIT_CODE))


def end_with_parent() -> None:
    """Has Linux kill this process when its parent dies."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
