"""Host memory: live bytes, resident bytes, and the peak since the last reset."""

import ctypes
import os
from collections.abc import Callable
from contextlib import suppress

import torch

from pitfalls.probes.footprint import footprint_bytes
from pitfalls.probes.process_status import process_status_bytes

_M_MMAP_THRESHOLD = -3


class _Mallinfo2(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in (
            *("arena", "ordblks", "smblks", "hblks", "hblkhd"),
            *("usmblks", "fsmblks", "uordblks", "fordblks", "keepcost"),
        )
    )


def _heap_reader() -> Callable[[], int] | None:
    """glibc's count of allocated bytes, if it exists and torch allocates through it."""
    try:
        mallinfo2 = ctypes.PyDLL(None).mallinfo2  # keeps the GIL, so no thread moves on meanwhile
    except (AttributeError, OSError, TypeError):
        return None
    mallinfo2.restype = _Mallinfo2

    def heap_bytes() -> int:
        info = mallinfo2()
        return int(info.uordblks + info.hblkhd)

    # Below glibc's mmap threshold, because freeing a larger block would move that threshold.
    test_bytes = 96 * 1024
    before_bytes = heap_bytes()
    tensor = torch.empty(test_bytes, dtype=torch.uint8, device="cpu")
    return heap_bytes if heap_bytes() - before_bytes >= tensor.nbytes // 2 else None


def return_freed_memory() -> None:
    """Make glibc hand each freed block of 128 KiB or more straight back to the system.

    By default it keeps blocks of up to 32 MiB, so a resident peak depends on the heap's history.
    """
    with suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 128 * 1024)


def resident_and_peak_bytes() -> tuple[int, int | None]:
    status = process_status_bytes()
    if "RssFile" not in status:
        if size_bytes := footprint_bytes(os.getpid()):
            return size_bytes, None
        import psutil  # only here, so that a watched script on Linux never has it imported

        return psutil.Process().memory_info().rss, None
    # Library code is paged in as it first runs, and is no memory of the case's.
    code_bytes = status["RssFile"]
    return status["VmRSS"] - code_bytes, status["VmHWM"] - code_bytes


class LiveMemory:
    """Reads the host's allocated bytes, and changes nothing in the process."""

    def __init__(self) -> None:
        self._heap_bytes = _heap_reader()
        self.live_source = "mallinfo2" if self._heap_bytes else "rss"

    def live_bytes(self) -> int:
        """Not counted from idle."""
        return self._heap_bytes() if self._heap_bytes else resident_and_peak_bytes()[0]


class HostMemory(LiveMemory):
    """Reads host memory above what the process held when this was made."""

    def __init__(self) -> None:
        super().__init__()
        self._peak_resets = False
        self.reset_peak()
        self.idle_resident_bytes, _ = resident_and_peak_bytes()
        self._idle_live_bytes = self.live_bytes()

    def reset_peak(self) -> None:
        with suppress(OSError):
            descriptor = os.open("/proc/self/clear_refs", os.O_WRONLY)
            try:
                self._peak_resets = os.write(descriptor, b"5") == 1
            finally:
                os.close(descriptor)

    def read(self) -> dict[str, int | None]:
        live_bytes = self.live_bytes()
        resident_bytes, peak_bytes = resident_and_peak_bytes()
        peak_bytes = peak_bytes if self._peak_resets else None
        return {
            "live_bytes": live_bytes - self._idle_live_bytes,
            "resident_bytes": resident_bytes - self.idle_resident_bytes,
            "peak_resident_bytes": peak_bytes and peak_bytes - self.idle_resident_bytes,
        }
