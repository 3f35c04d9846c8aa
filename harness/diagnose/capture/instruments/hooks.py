"""Follows the size of each table of hooks that the script adds to."""

from dataclasses import dataclass
from types import FrameType
from typing import Any

from pitfalls.diagnose.capture.kit import Instrument, Kit
from pitfalls.diagnose.capture.links import size_of
from pitfalls.diagnose.capture.places import Line, user_line
from pitfalls.diagnose.capture.steps import Loop
from pitfalls.store.recording import Hooks


@dataclass
class _Table:
    size: int
    last_step: int
    rising_steps: int = 0


class HookTables(Instrument):
    def __init__(self, kit: Kit) -> None:
        super().__init__(kit)
        self._tables: dict[int, dict[Line | None, _Table]] = {}
        self._recorded: dict[Line | None, Hooks] = {}

    def new_hook(self, frame: FrameType, arguments: tuple[Any, ...]) -> None:
        """The arguments are the handle and torch's dict of hooks, just before one more goes in."""
        if len(arguments) < 2:
            return
        table_id, size = id(arguments[1]), (size_of(arguments[1]) or 0) + 1
        if size == 1:  # such as a hook on a new activation, or one that was removed again
            self._tables.pop(table_id, None)
            return
        by_line, line = self._tables.setdefault(table_id, {}), user_line(frame)
        table = by_line.get(line)
        if table is None or size <= table.size:
            by_line[line] = _Table(size, self.kit.steps)
        else:
            table.rising_steps += self.kit.steps > table.last_step
            table.size, table.last_step = size, self.kit.steps

    def on_step(self, loop: Loop, frame: FrameType) -> None:
        rising: dict[Line | None, dict[int, _Table]] = {line: {} for line in self._recorded}
        for table_id, by_line in self._tables.items():
            for line, table in by_line.items():
                if table.rising_steps:
                    rising.setdefault(line, {})[table_id] = table
        for line, tables in rising.items():
            hooks = Hooks(
                self.kit.place_or_none(line),
                sum(table.size for table in tables.values()),
                max((table.rising_steps for table in tables.values()), default=0),
                next(filter(None, map(self.kit.hook_paths.get, tables)), None),
            )
            if hooks != self._recorded.get(line):
                self._recorded[line] = hooks
                self.kit.record(hooks)
