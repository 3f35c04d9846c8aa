"""Looks at the large arrays of the function in which the host's memory has just peaked."""

from functools import partial
from types import FrameType

from pitfalls.capture.compat.device import memory_of
from pitfalls.capture.compat.frames import variables_of
from pitfalls.capture.compat.pending_call import run_in_main_thread
from pitfalls.capture.compat.tensors import is_tensor
from pitfalls.capture.heap.redundancy import redundancy_of
from pitfalls.capture.heap.sizes import array_bytes
from pitfalls.capture.heap.values import values_of
from pitfalls.capture.recorder import Recorder
from pitfalls.capture.sampling.ledger import Ledger
from pitfalls.capture.tracing.bytecode import last_assignment, names_in
from pitfalls.capture.tracing.tracer import Guard
from pitfalls.capture.user_code import Line, user_frames
from pitfalls.store.records.memory import HOST, PeakArray, PeakArrays

_LEAST_PEAK_BYTES = 64 * 2**20
_RISE_RATIO = 1.1
_LARGE_SHARE = 0.1


class ArraysAtPeak:
    def __init__(self, recorder: Recorder, host: Ledger, guard: Guard) -> None:
        self._recorder, self._host, self._guard = recorder, host, guard
        self._next_bytes: float = _LEAST_PEAK_BYTES

    def close(self) -> None:
        run_in_main_thread(None)

    def on_new_peak(self) -> None:
        """In the sampler's thread."""
        peak = self._host.peak
        if peak and peak.size_bytes >= self._next_bytes and peak.when.sample.activity != "compile":
            self._next_bytes = _RISE_RATIO * peak.size_bytes
            for line in peak.when.sample.lines[:1]:
                run_in_main_thread(partial(self._guard, self._look, peak.size_bytes, line))

    def _look(self, peak_bytes: int, line: Line, interrupted: FrameType | None) -> None:
        frame = next(user_frames(interrupted), None)
        if frame is None or frame.f_code.co_filename != line[0]:
            return
        if not (read := names_in(frame.f_code, line[1])):  # the function has returned
            return
        arrays = []
        for name, value in variables_of(frame).items():
            size_bytes = array_bytes(value)
            if size_bytes < _LARGE_SHARE * peak_bytes or (
                is_tensor(value) and memory_of(value) != HOST
            ):
                continue
            if (values := values_of(value)) is not None:
                place = self._recorder.locate(last_assignment(frame, name))
                shape, redundancy = list(values.shape), redundancy_of(values)
                arrays.append(PeakArray(name, shape, size_bytes, place, name in read, redundancy))
        self._recorder.add(PeakArrays(peak_bytes, self._recorder.locate(line), arrays))
