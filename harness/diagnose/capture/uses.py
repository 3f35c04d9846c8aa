"""Whether any line reads what a prediction loop collects."""

from dataclasses import dataclass
from types import CodeType, FrameType

from pitfalls.diagnose.capture.census import Key
from pitfalls.diagnose.capture.kit import Kit
from pitfalls.diagnose.capture.places import Line, user_frames
from pitfalls.diagnose.capture.reads import names_by_line
from pitfalls.diagnose.capture.steps import Loop
from pitfalls.diagnose.capture.tracer import Look
from pitfalls.store.recording import Use

_FULLY_TRACED_STEPS = 2


@dataclass
class Unread:
    key: Key
    name: str
    line: Line
    """The one that stores the items."""
    loop: Loop
    interruptions: int
    is_stored_by_name: bool
    steps: int = 0
    may_be_read_in_model: bool = False

    def is_read_in(self, code: CodeType, after_line: int = 0) -> bool:
        return any(
            self.name in names and (number or 0) > after_line
            for number, names in names_by_line(code, only_reads=True).items()
            if (code.co_filename, number) != self.line
        )


class Uses:
    """A trace slows all Python code, so after a few steps it covers only what is still in doubt."""

    def __init__(self, kit: Kit) -> None:
        self._kit = kit
        self._unread: list[Unread] = []
        self._just_read: list[Unread] = []

    def await_read(self, unread: Unread) -> None:
        self._unread.append(unread)
        self._kit.tracer.refresh()
        self._kit.tracer.listen(self._on_look)

    def on_step(self, loop: Loop, frame: FrameType) -> None:
        for unread in self._just_read:
            if unread.loop is loop:
                self._kit.record(Use(*unread.key, "in_loop"))
        self._just_read.clear()
        if loop.kind == "training":
            self._unread.clear()
        for unread in tuple(self._unread):
            unread.steps += 1
            if unread.steps == _FULLY_TRACED_STEPS and any(
                unread.is_read_in(outer.f_code, outer.f_lineno) for outer in user_frames(frame)
            ):
                self._unread.remove(unread)
                self._kit.record(Use(*unread.key, "ahead"))
        self._kit.tracer.drop(self._on_look)
        if self._unread:
            needs_model = any(
                x.may_be_read_in_model or x.steps < _FULLY_TRACED_STEPS or x.loop is not loop
                for x in self._unread
            )
            self._kit.tracer.listen(self._on_look, in_models=needs_model)

    def _on_look(self, look: Look) -> None:
        if not self._unread:
            return
        kit, code = self._kit, look.frame.f_code
        reads = names_by_line(code, only_reads=True)[look.frame.f_lineno]
        for unread in tuple(self._unread):
            if look.event == "call" and kit.nesting.depth:
                unread.may_be_read_in_model |= unread.is_read_in(code)
            elif look.event == "line" and unread.name in reads and unread.line != kit.tracer.line:
                self._unread.remove(unread)
                self._just_read.append(unread)
                kit.record(Use(*unread.key, "afterwards"))

    def on_script_end(self) -> None:
        tracer = self._kit.tracer
        for unread in self._unread:
            saw_all = unread.interruptions == tracer.interruptions and tracer.is_tracing
            if unread.is_stored_by_name and saw_all:
                self._kit.record(Use(*unread.key, "never"))

    def close(self) -> None:
        self._unread.clear()
        self._kit.tracer.drop(self._on_look)
