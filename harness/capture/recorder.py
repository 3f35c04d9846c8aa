"""What a collector writes to: records, the locations in them, and gaps in the evidence."""

import ast
from collections.abc import Callable
from types import FrameType
from typing import Literal, overload

from pitfalls.capture.source_files import lines_of, shown_name, syntax_of
from pitfalls.capture.user_code import Line, user_lines
from pitfalls.store.records.coverage import Coverage, Source
from pitfalls.store.records.location import Location
from pitfalls.store.records.process import LoopDropped, Unseen
from pitfalls.store.records.writer import RecordingWriter


class Recorder:
    def __init__(self, writer: RecordingWriter, start_folder: str, is_kept: bool) -> None:
        """`is_kept`: the recording outlives the report."""
        self._writer, self._is_kept = writer, is_kept
        self.add, self.add_now, self.flush = writer.add, writer.write_now, writer.flush
        self._gaps: dict[Source, str] = {}
        self._reasons: dict[tuple[Source, int | None], str | None] = {}
        """By source and loop. None once it has been collected."""
        self._unseen: set[str] = set()
        self._start_folder = start_folder
        self._sources: dict[str, list[str]] = {}
        self._locations: dict[Line, Location] = {}

    @overload
    def locate(self, line: Line) -> Location: ...
    @overload
    def locate(self, line: None) -> None: ...
    def locate(self, line: Line | None) -> Location | None:
        """With its text, so that the recording outlives an edit of the script."""
        if line is not None and line not in self._locations:
            file, number = line
            code = "".join(self.source_of(file)[number - 1 : number]).strip()
            self._locations[line] = Location(shown_name(file, self._start_folder), number, code)
        return self._locations[line] if line else None

    def source_of(self, file: str) -> list[str]:
        if file not in self._sources:
            self._sources[file] = lines_of(file)
        return self._sources[file]

    def syntax_of(self, file: str) -> ast.Module | None:
        return syntax_of(self.source_of(file))

    def stack(self, frame: FrameType) -> list[Location]:
        return [self.locate(line) for line in user_lines(frame)]

    def keep_allocator_snapshot(self, content: Callable[[], bytes]) -> None:
        if self._is_kept:
            self._writer.replace_allocator_snapshot(content())

    def miss(self, source: Source, reason: str, loop: int | None = None) -> None:
        """A gap, unless the source is collected for the same loop, earlier or later."""
        if (source, loop) not in self._reasons:
            self._reasons[source, loop] = reason
            self._record_gaps()

    def lasting_gap(self, source: Source) -> str | None:
        """The reason, if it holds for every loop."""
        return self._reasons.get((source, None))

    def collect(self, source: Source, loop: int | None = None) -> None:
        self._reasons[source, loop] = None
        self._record_gaps()

    def drop_loop(self, loop: int) -> None:
        self.add(LoopDropped(loop))
        self._reasons = {key: x for key, x in self._reasons.items() if key[1] != loop}
        self._record_gaps()

    def _record_gaps(self) -> None:
        gaps = {source: x for (source, _), x in reversed(self._reasons.items()) if x}
        if gaps != self._gaps:
            self._gaps = gaps
            self.add(Coverage(gaps))

    def note_unseen(self, what: Literal["thread", "compiled", "lines"]) -> None:
        if what not in self._unseen:
            self._unseen.add(what)
            self.add(Unseen(what))
