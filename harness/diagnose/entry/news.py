"""Judges a job while it runs, and says each new finding once."""

import sys
from contextlib import suppress
from time import monotonic, process_time

from pitfalls.diagnose.entry.conclusion import conclude
from pitfalls.diagnose.render.wording import news_line
from pitfalls.store.diagnosis_folder import DiagnosisFolder, Launch

_SHORTEST_GAP_S = 4.0
_LONGEST_GAP_S = 60.0
_GAP_SHARE = 0.25
"""Of the time so far."""
_MOST_CORE_SHARE = 0.005


class News:
    def __init__(self, folder: DiagnosisFolder, launch: Launch, start_folder: str) -> None:
        self._folder, self._launch, self._start_folder = folder, launch, start_folder
        self._started_s = monotonic() + launch.unwatched_s
        self._due_s = self._started_s + _SHORTEST_GAP_S
        self._last: set[object] = set()
        self._said: set[object] = set()

    def look_if_due(self) -> None:
        """A finding must be there twice in a row, since a warm-up can look like one."""
        if monotonic() < self._due_s:
            return
        before_s = process_time()
        diagnosis = conclude(self._folder, self._launch, self._start_folder)
        found = {(x.kind, x.location or x.holder): x for x in diagnosis.findings}
        for key in (x for x in found if x in self._last and x not in self._said):
            self._said.add(key)
            with suppress(OSError):  # its reader has gone, and the job goes on
                print(news_line(found[key], diagnosis.steps), file=sys.stderr, flush=True)
        self._last = set(found)
        gap_s = min(_LONGEST_GAP_S, _GAP_SHARE * (monotonic() - self._started_s))
        affordable_s = (process_time() - before_s) / _MOST_CORE_SHARE
        is_confirming = not self._last <= self._said
        gap_s = _SHORTEST_GAP_S if is_confirming else max(_SHORTEST_GAP_S, gap_s, affordable_s)
        self._due_s = monotonic() + gap_s
