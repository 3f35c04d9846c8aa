"""Follows the user's lines for whoever listens, and gives way to any other trace function.

A torch function mode would be simpler, but it turns off fused paths and so changes the results.
"""

import sys
import threading
from collections import Counter
from collections.abc import Callable
from sys import gettrace, settrace
from threading import get_ident
from types import FrameType
from typing import Any, ClassVar, NamedTuple

from pitfalls.capture.compat.dynamo import hide_from_compiler
from pitfalls.capture.compat.frames import variables_of
from pitfalls.capture.compat.resizing import RESIZING, may_resize_here, resizes_in_place
from pitfalls.capture.errors import raise_if_scripts
from pitfalls.capture.patches import Undo, patch
from pitfalls.capture.user_code import Line, is_user_file, user_frames, user_line

LOOKS_PER_LINE = 8
"""A line that has run that often is passed over, until `refresh`."""
THOROUGH_LOOKS_PER_LINE = 1000
"""Enough for a loop over a large model's parameters."""
DEPTH_CHECK_EVERY = 16
_EVENTS_PER_LOOK = 30
"""What a look costs of the allowance of events."""


class Look(NamedTuple):
    """The state between two lines. It must not be kept, since it holds the script's values."""

    frame: FrameType
    variables: dict[str, Any]
    ran: Line | None
    """The line that made every change since the last look. None if several lines did."""
    event: str
    returned: Any = None


class Nesting(threading.local):
    """Calls inside a module or a backward are parts of a step, never its end."""

    depth = 0
    module: tuple[str, ...] = ()
    """The name of the innermost one that runs, after those of the modules that contain it."""
    names: ClassVar[dict[int, tuple[str, ...]]] = {}
    """By id, for all threads."""


Guard = Callable[..., None]
_active: "Tracer | None" = None


def is_deep() -> bool:
    """A trace or profile function needs room on the stack, which a recursion may need itself."""
    try:
        # Calls through C count towards the limit too, and have no frame.
        sys._getframe(sys.getrecursionlimit() // 3)
    except ValueError as error:
        raise_if_scripts(error)
        return False
    return True


def harm_of_tracing() -> str | None:
    """Of a profile function too."""
    if is_deep():
        return "the stack was too deep to trace"
    return RESIZING if may_resize_here() else None


def _on_call(frame: FrameType, event: str, argument: Any) -> Any:
    tracer = _active
    if tracer is None or tracer.thread != get_ident():
        _uninstall()  # the script saved this function and put it back, or the watch has moved
        return None
    tracer.events += 1
    tracer.calls += 1
    is_too_deep = tracer.calls % DEPTH_CHECK_EVERY == 0 and is_deep()
    if tracer.events > tracer.most_events or is_too_deep or resizes_in_place(frame.f_code):
        tracer.guard(tracer.stop)
    elif is_user_file(frame.f_code.co_filename):
        _on_event(frame, event, argument)
        return frame.f_trace or _on_event
    return None


def _on_event(frame: FrameType, event: str, argument: Any) -> None:
    """Every traced frame's trace function. Returning None leaves it in place."""
    if _active is not None and event != "exception" and gettrace() is _on_call:
        _active.on_event(frame, event, argument)


def _on_marked_event(frame: FrameType, event: str, argument: Any) -> None:
    _on_event(frame, event, argument)


for _function in (_on_call, _on_event, _on_marked_event):
    hide_from_compiler(_function.__code__, with_callees=True)


def _uninstall() -> None:
    if gettrace() is _on_call:
        settrace(None)


def mark_frame(frame: FrameType) -> bool:
    """True the first time. A frame cannot be weakly referenced, so the mark goes on the frame."""
    is_new = frame.f_trace is None or frame.f_trace is _on_event
    if is_new:
        frame.f_trace = _on_marked_event
    return is_new


def hiding(own: object) -> Callable[[Callable[[], Any]], Callable[[], Any]]:
    """For `sys.gettrace` and `sys.getprofile`, by which a script may look for a debugger."""
    return lambda original: lambda: None if (found := original()) is own else found


class Tracer:
    def __init__(self, guard: Guard, nesting: Nesting) -> None:
        """`guard(function, *arguments)` runs a listener out of the script's view."""
        self.guard, self.nesting = guard, nesting
        self.on_every_line: set[Callable[[Line | None], None]] = set()
        """Cheap listeners, told which line runs next."""
        self.on_look: dict[Callable[[Look], None], bool] = {}
        """For each listener, whether it needs the lines within the loop's own module call."""
        self.is_on = False
        self.line: Line | None = None
        self.thread = self.calls = self.events = self.most_events = self.looks = 0
        self.interruptions = 0
        """Goes up whenever lines may have run unseen."""
        self._runs: Counter[Line | None] = Counter()
        self._looks_per_line = LOOKS_PER_LINE
        self._looked = self._is_resting = False
        self._unhide: Undo = lambda: None

    @property
    def obstacle(self) -> str | None:
        """Why lines cannot be traced from here on."""
        if gettrace() is not None:
            return "a debugger or a coverage tool was tracing"
        if self.events >= self.most_events:
            return "the allowance for tracing lines was used up"
        return harm_of_tracing()

    @property
    def is_displaced(self) -> bool:
        return gettrace() is not None and gettrace() is not _on_call

    @property
    def is_tracing(self) -> bool:
        return _active is self and gettrace() is _on_call

    def listen(self, listener: Callable[[Look], None], *, in_models: bool = True) -> None:
        self.on_look[listener] = in_models

    def drop(self, listener: Callable[[Look], None]) -> None:
        self.on_look.pop(listener, None)

    def refresh(self) -> None:
        self._runs.clear()

    def set_thorough(self, is_thorough: bool) -> None:
        self._looks_per_line = THOROUGH_LOOKS_PER_LINE if is_thorough else LOOKS_PER_LINE

    def pause(self, *, is_models_return: bool = False) -> None:
        """While our own code runs, which would only cost time."""
        is_expected, self._is_resting = self._is_resting and is_models_return, False
        if _active is self and gettrace() is not _on_call and not is_expected:
            self.stop()
        _uninstall()

    def rests_in_model(self) -> bool:
        """In place of `resume`. Any trace function slows all Python code, torch's included."""
        is_needed = self.on_every_line or any(self.on_look.values())
        self._is_resting = self.is_on and bool(self.on_look) and not is_needed
        return self._is_resting

    def resume(self, frame: FrameType | None) -> None:
        """Traces from here on if anyone listens, and otherwise stops."""
        global _active
        if not (self.on_every_line or self.on_look) or self.obstacle:
            self.stop()
            return
        if _active is not self:
            _active, self._looked, self.thread = self, False, get_ident()
            self.is_on = True
            self._unhide = patch(sys, "gettrace", hiding(_on_call))
        self.line = None
        while frame is not None:
            if is_user_file(frame.f_code.co_filename):
                self.line = self.line or (frame.f_code.co_filename, frame.f_lineno)
                frame.f_trace = frame.f_trace or _on_event
            frame = frame.f_back
        settrace(_on_call)

    def stop_if_unwanted(self) -> None:
        if not (self.on_every_line or self.on_look):
            self.guard(self.stop)

    def stop(self) -> None:
        global _active
        if _active is not self:
            return
        _active, self.is_on = None, False
        self.interruptions += 1
        _uninstall()
        self._unhide()
        for outer in user_frames(sys._getframe()):
            if outer.f_trace is _on_event:
                outer.f_trace = None

    def on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        """Whatever has changed since the last event is the work of the line that ran then."""
        self.events += 1
        if self.events > self.most_events:
            self.guard(self.stop)
            return
        ran, runs = self.line, self._runs
        if event == "line":
            self.line = (frame.f_code.co_filename, frame.f_lineno)
            runs[self.line] += 1
        elif event == "return":
            self.line = user_line(frame.f_back)
        for listener in tuple(self.on_every_line):
            listener(self.line)
        looked, self._looked = self._looked, False
        if self.on_look and min(runs[ran], runs[self.line]) <= self._looks_per_line:
            self.guard(self._look, frame, ran if looked else None, event, argument)
        elif self.on_look and ran == self.line:  # a comprehension is still one line
            self._looked = looked

    def _look(self, frame: FrameType, ran: Line | None, event: str, argument: Any) -> None:
        look = Look(frame, variables_of(frame), ran, event, argument)
        for listener in self.on_look:
            listener(look)
        self._looked = True
        self.looks += 1
        self.events += _EVENTS_PER_LOOK
