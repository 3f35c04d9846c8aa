"""Owns every attachment to a process, keeps the probes out of the script's view, and undoes all."""

import gc
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from multiprocessing.util import Finalize
from types import FrameType
from typing import Any, ClassVar

from pitfalls.diagnose.capture import events
from pitfalls.diagnose.capture.errors import (
    StepLimitReached,
    describe,
    raise_if_scripts,
    tolerating,
)
from pitfalls.diagnose.capture.kinds import forget_kinds
from pitfalls.diagnose.capture.kit import Kit
from pitfalls.diagnose.capture.places import forget_main, stack
from pitfalls.diagnose.capture.sites import forget_sites
from pitfalls.diagnose.capture.spots import forget_roles
from pitfalls.diagnose.capture.stopwatch import Stopwatch
from pitfalls.diagnose.capture.watch import Watch
from pitfalls.probes.internals import without_torch_function
from pitfalls.probes.memory import LiveMemory
from pitfalls.store.recording import Fault, RecordingWriter, Stopped

_TRAINING_EVENTS = ("after_backward", "after_optimizer")
_STEP_EVENTS = frozenset(
    {"before_forward", "after_forward", "before_backward", "after_fetch", *_TRAINING_EVENTS}
)
_ROUTINE_EVENTS = frozenset({"before_forward", *_TRAINING_EVENTS})
# After this many events in other threads with none in the watched one, the watch moves.
_MOST_MISSED_EVENTS = 200


@dataclass(frozen=True)
class Settings:
    folder: str
    start_folder: str
    step_limit: int = 0
    only_times: bool = False
    """For a comparison: no instruments, and no samples."""
    is_for_block: bool = False
    """It starts in a process that is under way, and is over once its folder has gone."""


class Session:
    """Watches one thread at a time: the one that trains, or else the one that is busy."""

    attached: "ClassVar[Session | None]" = None

    def __init__(self, settings: Settings, writer: RecordingWriter) -> None:
        self.nesting = events.Nesting()
        self.settings = settings
        self._memory = LiveMemory()
        self._watch: Watch | None = None
        self._is_busy = self._has_paused_collector = self._is_paused = False
        self._attach(writer)

    def _attach(self, writer: RecordingWriter) -> None:
        with ExitStack() as attachments:
            events.attach(self, attachments)
            watch = self._begin(writer)
            if not self.settings.only_times:
                watch.kit.sampler.start()
            Session.attached = self
            attachments.callback(setattr, Session, "attached", None)
            self._attachments = attachments.pop_all()

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _begin(self, writer: RecordingWriter) -> Watch:
        self._writer = writer
        self._thread: int | None = None
        self._thread_trains = self._has_stopped = False
        self._missed_events = 0
        settings, memory = self.settings, self._memory
        is_late = settings.is_for_block
        kit = Kit(writer, self.guard, self.nesting, memory, settings.start_folder, is_late)
        self._watch = (Stopwatch if settings.only_times else Watch)(kit, settings.step_limit)
        return self._watch

    def awaits_backward(self) -> bool:
        return self._watch is not None and bool(self._watch.kit.awaiting_backward)

    def _record_last_figures(self, error: BaseException | None) -> None:
        if self._watch is not None and not self._has_stopped:
            self.guard(self._watch.on_process_end, error)
            with tolerating(OSError):
                self._writer.flush()

    def _record_at_exit(self) -> None:
        # Python keeps an uncaught error for the handlers that run at exit.
        self._record_last_figures(sys.exception() or vars(sys).get("last_value"))

    def detach(self, error: BaseException | None = None) -> None:
        """In the middle of the script. `error` is what ended the part that was watched."""
        self._is_paused = False
        self._record_last_figures(error)
        self._end()

    def pause(self) -> None:
        """Makes way for another session."""
        self.detach()
        self._is_paused = True

    def resume(self) -> None:
        """Into a new recording."""
        if self._is_paused:
            self._is_paused = False
            self._attach(RecordingWriter(self.settings.folder))

    def close(self) -> None:
        """At the script's end."""
        self._record_at_exit()
        if self._watch is not None and not self._has_stopped:
            for instrument in self._watch.instruments:
                self.guard(instrument.on_script_end)
        self._end()

    def _end(self) -> None:
        watch, self._watch = self._watch, None
        with self._attachments, tolerating(Exception):
            if watch is not None:
                watch.close()
        forget_kinds()
        forget_sites()
        with tolerating(OSError):
            self._writer.flush()
        with tolerating(OSError):
            self._writer.mark_if_cut()

    def begin_anew_in_child(self) -> None:
        if self._has_paused_collector:  # another thread forked while ours was measuring
            gc.enable()
        self._is_busy = self._has_paused_collector = False
        if self._watch is not None:
            self._watch.close()  # into the parent's writer, which is never flushed from here
            self._begin(RecordingWriter(self.settings.folder))
            with tolerating(OSError):
                self._writer.flush()

    def guard(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """Runs a probe unseen by the script's modes and collector. Its errors stay ours."""
        if self._is_busy or self._watch is None:
            return None
        try:
            self._is_busy = True
            self._has_paused_collector = gc.isenabled()
            gc.disable()
            with without_torch_function():
                return work(*arguments)
        except (RecursionError, MemoryError) as error:  # the script has left no room for us
            raise_if_scripts(error)
        except Exception as error:
            raise_if_scripts(error)
            self._writer.add(Fault(describe(error)))
            self._end()
        finally:
            collects, self._is_busy = self._has_paused_collector, False
            self._has_paused_collector = False
            if collects:
                gc.enable()
        return None

    def notify(self, event: str, frame: FrameType, *details: Any) -> Any:
        watch = self._watch
        if watch is None:
            return None
        try:
            is_watched = threading.get_ident() == self._thread
            if (
                is_watched
                and event in _ROUTINE_EVENTS
                and watch.is_routine(event, frame, details[0])
            ):
                return None
            if is_watched and event == "before_forward" and watch.kit.finder.is_routine(frame):
                return None
            result = self.guard(self._handle, watch, event, frame, details)
        except RecursionError as error:
            if error.__traceback__ and error.__traceback__.tb_next:
                raise_if_scripts(error)
            return None
        if watch.is_at_limit and event in _STEP_EVENTS and threading.get_ident() == self._thread:
            self.guard(self._note_stop, watch)
            raise StepLimitReached
        return result

    def _handle(self, watch: Watch, event: str, frame: FrameType, details: tuple[Any, ...]) -> Any:
        if event not in _STEP_EVENTS:
            for receiver in [watch] if hasattr(watch, event) else watch.instruments:
                getattr(receiver, event)(frame, *details)
            return None
        if threading.get_ident() != self._thread and not self._moves_here(watch, event, frame):
            return None
        self._missed_events = 0
        self._thread_trains |= event in _TRAINING_EVENTS
        tracer = watch.kit.tracer
        if tracer.is_on:
            tracer.pause(is_models_return=event == "after_forward")
        result = getattr(watch, event)(frame, *details)
        if self._writer.has_pending:
            with watch.kit.schedule.steps, tolerating(OSError):
                self._writer.flush()
            if self._writer.has_pending and self._has_outlived_block():
                self._end()
                return None
        is_wanted = tracer.is_on or tracer.on_look or tracer.on_every_line
        begins_step = result is not None and result.loop is not None
        if is_wanted and not (begins_step and tracer.rests_in_model()):
            tracer.resume(frame)
        return result

    def _has_outlived_block(self) -> bool:
        """As a loader's persistent workers do."""
        return self.settings.is_for_block and not os.path.isdir(self.settings.folder)

    def _moves_here(self, watch: Watch, event: str, frame: FrameType) -> bool:
        if self._thread is None:
            forget_main()
            forget_roles()
            watch.kit.vitals.on_first_step_begun()
            if multiprocessing.parent_process():  # such a process runs no `atexit` handler
                Finalize(None, self._record_at_exit, exitpriority=0)
        elif not _was_started_by_python(frame):
            return False  # autograd's own thread, in the middle of a backward
        elif self._thread in sys._current_frames():
            self._missed_events += 1
            trains = event in _TRAINING_EVENTS
            if self._missed_events < _MOST_MISSED_EVENTS and (self._thread_trains or not trains):
                if trains:
                    watch.note_unseen("thread")
                return False
        self._thread, self._thread_trains = threading.get_ident(), False
        watch.follow_this_thread()
        return True

    def _note_stop(self, watch: Watch) -> None:
        if not self._has_stopped:
            self._has_stopped = True
            watch.on_process_end(None)
            watch.close()
            self._writer.add(Stopped())
            with tolerating(OSError):
                self._writer.flush()
                is_main_thread = threading.get_ident() == threading.main_thread().ident
                self._writer.announce_stop(os.getpid() if is_main_thread else None)


def _was_started_by_python(frame: FrameType) -> bool:
    if threading.get_ident() == threading.main_thread().ident:
        return True
    return any(outer.f_code.co_filename == threading.__file__ for outer in stack(frame))


def _after_fork() -> None:
    """Python cannot take a fork handler back, so there is one for all sessions."""
    if Session.attached:
        Session.attached.begin_anew_in_child()


os.register_at_fork(after_in_child=_after_fork)
