"""Owns every attachment to a process, keeps the probes out of the script's view, and undoes all."""

import gc
import math
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from multiprocessing.util import Finalize
from time import monotonic
from types import FrameType
from typing import Any, ClassVar, Concatenate, ParamSpec, TypeVar

from pitfalls.capture.attachments import attach
from pitfalls.capture.compat.dynamo import hide_from_compiler
from pitfalls.capture.compat.gaps import known_gaps
from pitfalls.capture.compat.stacks import instructions_by_thread
from pitfalls.capture.compat.type_info import forget_types
from pitfalls.capture.context import CaptureContext
from pitfalls.capture.dispatcher import Dispatcher
from pitfalls.capture.errors import describe, raise_if_scripts, tolerating
from pitfalls.capture.events import Collector, ModuleCall
from pitfalls.capture.recorder import Recorder
from pitfalls.capture.sampling.stack_samples import forget_roles
from pitfalls.capture.steps.call_sites import forget_sites
from pitfalls.capture.steps.limit import StepLimit, stop_script
from pitfalls.capture.stopwatch import Stopwatch
from pitfalls.capture.tracing.tracer import Nesting, Tracer
from pitfalls.capture.user_code import forget_main, stack
from pitfalls.probes.memory import LiveMemory
from pitfalls.probes.torch_function import without_torch_function
from pitfalls.store.records.process import EVALUATION_GRACE_S, Fault, Stopped
from pitfalls.store.records.writer import RecordingWriter

# After this many events in other threads with none in the watched one, the watch moves.
_MOST_MISSED_EVENTS = 200
_Details = ParamSpec("_Details")
_Result = TypeVar("_Result")
_Handler = Callable[[], ModuleCall | None]


@dataclass(frozen=True)
class Settings:
    folder: str
    start_folder: str
    step_limit: int = 0
    watches_from_s: float = 0
    stops_at_s: float = math.inf
    """Both on the monotonic clock, which all processes share."""
    grace_s: float = EVALUATION_GRACE_S
    only_times: bool = False
    """For a comparison: no collectors, and no samples."""
    written_since_ns: int = 0
    """For a comparison: the set-up's files are noted if they are newer."""
    is_kept: bool = False
    """The folder outlives the report."""
    is_for_block: bool = False
    """It starts in a process that is under way, and is over once its folder has gone."""


def _event(
    handle: Callable[Concatenate["Session", Dispatcher, _Details], _Result],
) -> Callable[Concatenate["Session", _Details], _Result | None]:
    """For what the attachments call. It does nothing once the watch has ended."""

    def notify(
        self: "Session", /, *details: _Details.args, **named: _Details.kwargs
    ) -> _Result | None:
        try:
            return handle(self, self._dispatcher, *details, **named) if self._dispatcher else None
        except RecursionError as error:
            if error.__traceback__ and error.__traceback__.tb_next:
                raise_if_scripts(error)
            return None

    hide_from_compiler(notify.__code__, with_callees=True)
    return notify


class Session:
    """Watches one thread at a time: the one that trains, or else the one that is busy."""

    attached: "ClassVar[Session | None]" = None

    def __init__(self, settings: Settings, writer: RecordingWriter) -> None:
        self.nesting = Nesting()
        self.settings = settings
        self._memory = LiveMemory()
        self._dispatcher: Dispatcher | None = None
        self._is_busy = self._has_paused_gc = self._is_paused = False
        self._attach(writer)

    def _attach(self, writer: RecordingWriter) -> None:
        with ExitStack() as attachments:
            attach(self, attachments)
            dispatcher = self._begin(writer)
            if not self.settings.only_times:
                dispatcher.context.sampler.start()
            Session.attached = self
            attachments.callback(setattr, Session, "attached", None)
            self._attachments = attachments.pop_all()

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _begin(self, writer: RecordingWriter) -> Dispatcher:
        self._writer = writer
        self._thread: int | None = None
        self._thread_trains = self._has_stopped = False
        self._missed_events = 0
        settings, tracer = self.settings, Tracer(self.guard, self.nesting)
        recorder = Recorder(writer, settings.start_folder, settings.is_kept)
        self._note_known_gaps(recorder)
        self._is_waiting = monotonic() < settings.watches_from_s
        joins_late = settings.is_for_block or self._is_waiting
        context = CaptureContext(recorder, tracer, self._memory, joins_late)
        context.sampler.earliest_s = settings.watches_from_s
        limit = StepLimit(
            settings.step_limit,
            settings.stops_at_s,
            settings.grace_s,
            settings.folder,
            context.finder,
            context.models.optimized,
        )
        if settings.only_times:
            self._dispatcher = Stopwatch(
                context, limit, writer.created_s, settings.written_since_ns
            )
        else:
            self._dispatcher = Dispatcher(context, context.collectors(), limit)
        return self._dispatcher

    def _note_known_gaps(self, recorder: Recorder) -> None:
        for source, reason in known_gaps(self._memory.live_source):
            recorder.miss(source, reason)

    def awaits_backward(self) -> bool:
        return self._dispatcher is not None and bool(
            self._dispatcher.context.scheduler.awaiting_backward
        )

    def _record_last_figures(self, error: BaseException | None) -> None:
        if self._dispatcher is not None and not self._has_stopped:
            dispatcher = self._dispatcher
            self.guard(dispatcher.on_process_end, error)
            self.guard(dispatcher.record_step_counts)  # a child is never closed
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
        if self._dispatcher is not None and not self._has_stopped:
            self.guard(self._dispatcher.collectors.on_script_end)
        self._end()

    def _end(self) -> None:
        dispatcher, self._dispatcher = self._dispatcher, None
        with self._attachments, tolerating(Exception):
            if dispatcher is not None:
                dispatcher.close()
        forget_types()
        forget_sites()
        with tolerating(OSError):
            self._writer.flush()
        with tolerating(OSError):
            self._writer.mark_if_cut()

    def begin_anew_in_child(self) -> None:
        if self._has_paused_gc:  # another thread forked while ours was measuring
            gc.enable()
        self._is_busy = self._has_paused_gc = False
        if self._dispatcher is not None:
            self._dispatcher.close()  # into the parent's writer, which is never flushed from here
            self._begin(RecordingWriter(self.settings.folder))
            with tolerating(OSError):
                self._writer.flush()

    def guard(self, work: Callable[..., _Result], *arguments: Any) -> _Result | None:
        """Runs a probe unseen by the script's modes and by `gc`. Its errors stay ours."""
        if self._is_busy or self._dispatcher is None:
            return None
        try:
            self._is_busy = True
            self._has_paused_gc = gc.isenabled()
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
            collects, self._is_busy = self._has_paused_gc, False
            self._has_paused_gc = False
            if collects:
                gc.enable()
        return None

    def announce(
        self,
        event: Callable[[Collector], Callable[_Details, None]],
        /,
        *details: _Details.args,
        **_: _Details.kwargs,
    ) -> None:
        self._announce(event, details)

    @_event
    def _announce(self, to: Dispatcher, event: Callable[[Collector], Any], details: Any) -> None:
        self.guard(event(to.collectors), *details)

    def before_own_history(self) -> None:
        if self._dispatcher is not None:
            self.guard(self._dispatcher.context.tracker.explain_devices)
            self.guard(self._dispatcher.context.tracker.devices.history.make_way)

    def after_own_snapshot(self, snapshot: Any) -> None:
        if self._dispatcher is not None:
            self.guard(self._dispatcher.context.tracker.devices.history.remove_ours, snapshot)

    @_event
    def before_forward(
        self, to: Dispatcher, frame: FrameType, module: Any, args: Any, kwargs: Any
    ) -> ModuleCall | None:
        if threading.get_ident() == self._thread and (
            to.passes((id(module), id(frame.f_code), frame.f_lasti), is_forward=True)
            or to.is_inner_call(frame)
        ):
            return None
        if self._is_beside_watched_thread():
            to.count_call_elsewhere(frame, module)
            return None
        return self._in_step(to, partial(to.before_forward, frame, module, args, kwargs), frame)

    @_event
    def after_forward(
        self, to: Dispatcher, frame: FrameType, call: ModuleCall, module: Any, output: Any
    ) -> None:
        self._in_step(
            to, partial(to.after_forward, frame, call, module, output), frame, ends_call=True
        )

    @_event
    def before_backward(
        self, to: Dispatcher, frame: FrameType, outputs: Any, fills_all: bool
    ) -> None:
        self._in_step(to, partial(to.before_backward, frame, outputs, fills_all), frame)

    @_event
    def after_backward(
        self, to: Dispatcher, frame: FrameType, outputs: Any, time_s: float, is_retained: bool
    ) -> None:
        if threading.get_ident() != self._thread or not to.passes("backward"):
            handle = partial(to.after_backward, frame, outputs, time_s, is_retained)
            self._in_step(to, handle, frame, trains=True)

    @_event
    def after_optimizer(self, to: Dispatcher, frame: FrameType, optimizer: Any) -> None:
        event = id(optimizer), id(frame.f_code), frame.f_lasti
        if threading.get_ident() != self._thread or not to.passes(event):
            self._in_step(to, partial(to.after_optimizer, frame, optimizer), frame, trains=True)

    @_event
    def after_fetch(self, to: Dispatcher, frame: FrameType, batch: Any) -> None:
        self._in_step(to, partial(to.after_fetch, frame, batch), frame)

    def _is_beside_watched_thread(self) -> bool:
        """As in a server's pool, where each thread makes the same calls."""
        if self._thread in (None, threading.get_ident()) or self._thread_trains:
            return False
        self._missed_events += 1
        is_alive = self._is_busy or self._thread in instructions_by_thread()
        return is_alive and self._missed_events < _MOST_MISSED_EVENTS

    def _in_step(
        self,
        dispatcher: Dispatcher,
        handle: _Handler,
        frame: FrameType,
        trains: bool = False,
        ends_call: bool = False,
    ) -> ModuleCall | None:
        if self._is_waiting:
            if monotonic() < self.settings.watches_from_s:
                return None
            self._is_waiting = False
        call = self.guard(self._handle, dispatcher, handle, frame, trains, ends_call)
        if dispatcher.is_at_limit and threading.get_ident() == self._thread:
            was_told = self._has_stopped
            self.guard(self._note_stop, dispatcher)
            stop_script(was_told=was_told)
        return call

    def _handle(
        self,
        dispatcher: Dispatcher,
        handle: _Handler,
        frame: FrameType,
        trains: bool,
        ends_call: bool,
    ) -> ModuleCall | None:
        if threading.get_ident() != self._thread and not self._moves_here(
            dispatcher, frame, trains
        ):
            return None
        self._missed_events = 0
        self._thread_trains |= trains
        tracer = dispatcher.context.tracer
        if tracer.is_on:
            tracer.pause(is_models_return=ends_call)
        result = handle()
        if self._writer.has_pending:
            with dispatcher.context.budgets.steps, tolerating(OSError):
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

    def _moves_here(self, dispatcher: Dispatcher, frame: FrameType, trains: bool) -> bool:
        if self._thread is None:
            forget_main()
            forget_roles()
            self._note_known_gaps(dispatcher.context.recorder)  # a library may have patched torch
            dispatcher.context.metrics.on_first_step_begun()
            if multiprocessing.parent_process():  # such a process runs no `atexit` handler
                Finalize(None, self._record_at_exit, exitpriority=0)
        elif not _was_started_by_python(frame):
            return False  # autograd's own thread, in the middle of a backward
        elif self._thread in sys._current_frames():
            self._missed_events += 1
            if self._missed_events < _MOST_MISSED_EVENTS and (self._thread_trains or not trains):
                if trains:
                    dispatcher.context.recorder.note_unseen("thread")
                return False
        self._thread, self._thread_trains = threading.get_ident(), False
        dispatcher.follow_this_thread()
        return True

    def _note_stop(self, dispatcher: Dispatcher) -> None:
        if not self._has_stopped:
            self._has_stopped = True
            dispatcher.on_process_end(None)
            dispatcher.close()
            self._writer.add(Stopped())
            with tolerating(OSError):
                self._writer.flush()
                is_main_thread = threading.get_ident() == threading.main_thread().ident
                self._writer.announce_stop(os.getpid() if is_main_thread else None)


def _was_started_by_python(frame: FrameType) -> bool:
    if threading.get_ident() == threading.main_thread().ident:
        return True
    return any(outer.f_code.co_filename == threading.__file__ for outer in stack(frame))


def _before_fork() -> None:
    if Session.attached:
        Session.attached.announce(lambda to: to.before_fork)


def _after_fork() -> None:
    """Python cannot take a fork handler back, so there is one for all sessions."""
    if Session.attached:
        Session.attached.begin_anew_in_child()


for _method in (Session.announce, Session.awaits_backward):
    hide_from_compiler(_method.__code__, with_callees=True)
os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
