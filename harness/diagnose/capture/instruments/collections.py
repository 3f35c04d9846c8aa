"""Counts the script's calls of `gc.collect()`."""

from types import FrameType

from pitfalls.diagnose.capture.kit import Instrument, Kit
from pitfalls.diagnose.capture.places import Line, is_standard_file, is_torch_file, stack, user_line
from pitfalls.store.recording import Collections


class CollectorCalls(Instrument):
    def __init__(self, kit: Kit) -> None:
        super().__init__(kit)
        self._totals: dict[tuple[int, Line | None], tuple[int, float]] = {}

    def after_collection(self, frame: FrameType, time_s: float) -> None:
        files = (outer.f_code.co_filename for outer in stack(frame))
        caller = next((file for file in files if not is_standard_file(file)), None)
        if self.kit.loop is None or caller is None or is_torch_file(caller):
            return
        key = loop, line = self.kit.loop.number, user_line(frame)
        calls, total_s = self._totals.get(key, (0, 0.0))
        self._totals[key] = calls + 1, total_s + time_s
        self.kit.record(Collections(loop, self.kit.place_or_none(line), *self._totals[key]))
