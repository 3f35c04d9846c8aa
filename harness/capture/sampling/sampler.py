"""A thread that looks at the watched one's stack and at live memory, often at first and then less.

A timer signal would need no thread, but it interrupts the script's system calls and timers.
"""

import _thread
import os
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter, sleep

from pitfalls.capture.compat.stacks import CopiedFrame, has_gil, instructions_by_thread, stack_of
from pitfalls.capture.sampling.interpreter import GcPause, QuickSwitches, wake_on_time
from pitfalls.capture.sampling.memory_tracker import MemoryTracker
from pitfalls.capture.sampling.stack_samples import (
    StackSample,
    position_in_users_code,
    stack_sample_of,
    with_wait_named,
)
from pitfalls.store.records.time import WAITS, Part

_SHORTEST_PERIOD_S = 1.5e-3
_LONGEST_PERIOD_S = 40e-3
_LONGEST_SET_UP_PERIOD_S = 4e-3
_PERIOD_SHARE = 1 / 50
"""Of the time since a loop began."""
_CALM_PERIOD_SHARE = 1 / 10
_LONGEST_CALM_PERIOD_S = 80e-3
_LONG_JOB_PERIOD_SHARE = 1 / 100
_LONGEST_LONG_JOB_PERIOD_S = 1.0
_BUSY_SHARE = 0.85
_IDLE_LOOK_S = 300e-6
_STALE_S = 2e-3
_GOLDEN_RATIO = 0.6180339887
_STOP_WAIT_S = 1.0


@dataclass(slots=True)
class TimeTally:
    time_s: float = 0.0
    idle_s: float = 0.0
    samples: int = 0
    interpreted: int = 0

    @property
    def busy_s(self) -> float:
        return self.time_s - self.idle_s

    def add(self, other: "TimeTally") -> None:
        self.time_s += other.time_s
        self.idle_s += other.idle_s
        self.samples += other.samples
        self.interpreted += other.interpreted


Tallies = dict[StackSample, TimeTally]
Stretch = tuple[Part, int | None]
"""A part of the run, and the loop whose step came just before."""


def add_up(total: Tallies, more: Tallies) -> None:
    for sample, tally in more.items():
        total.setdefault(sample, TimeTally()).add(tally)


class Sampler:
    def __init__(
        self,
        tracker: MemoryTracker,
        position: Callable[[], tuple[int, int | None]],
        on_fault: Callable[[Exception], None],
        nesting: object,
    ) -> None:
        """`position` gives the steps so far, and the loop of the last one.

        `nesting` is local to each thread, and has the name of the module that runs in it.
        """
        self._nesting, self._nesting_of_thread = nesting, vars(nesting)
        self.by_loop: dict[int, Tallies] = {}
        """The samples that have been taken out so far."""
        self.loop_code_ids: set[int] = set()
        self.on_sample: Callable[[bool], None] = lambda _: None
        """Told whether it found a new peak."""
        self.pid = os.getpid()
        self.earliest_s = 0.0
        """On the monotonic clock. It does not start before."""
        self.obstacle: str | None = None
        self.is_calm = False
        """The time goes into torch's own work, of which more samples would tell little."""
        self.tracker, self._position, self._on_fault = tracker, position, on_fault
        self._stretches: dict[Stretch, Tallies] = {}
        self._open: Tallies = {}
        self._open_at: tuple[int, Stretch] = (0, ("set_up", None))
        self._settings: tuple[QuickSwitches, GcPause] | None = None
        self._thread = self._clock = 0
        self._last_position: tuple[int, int, bool] | None = None
        self._paced_from_s = self._last_s = self._last_cpu_s = 0.0
        self._alarm, self._running = _thread.allocate_lock(), _thread.allocate_lock()

    def start(self) -> None:
        """With `_thread`, so that `threading` does not list it."""
        if time.monotonic() < self.earliest_s:
            return
        self._thread, self._nesting_of_thread = _thread.get_ident(), vars(self._nesting)
        if hasattr(time, "pthread_getcpuclockid"):
            self._clock = time.pthread_getcpuclockid(self._thread)
        self._last_s, self._last_cpu_s = perf_counter(), self._cpu_s()
        self.hurry()
        if self._alarm.acquire(blocking=False):
            self.tracker.take_baseline()
            if not has_gil():
                self.obstacle = "another thread's stack cannot be read safely without the GIL"
                return
            self._settings = _, pause = QuickSwitches(), GcPause()
            pause.begin()
            try:
                _thread.start_new_thread(self._run, self._settings)
            except RuntimeError:  # the process may have no more threads
                self.obstacle = "no thread could be started to take samples"
                self.stop()

    def follow_this_thread(self) -> None:
        """The steps begin here. In a forked child, so does the sampling."""
        self.tracker.part = "first_step" if self.tracker.part == "set_up" else self.tracker.part
        self.start()

    def hurry(self) -> None:
        self._paced_from_s, self.is_calm = perf_counter(), False

    def stop(self) -> None:
        settings, self._settings = self._settings, None
        if settings is None:
            return
        if self.pid == os.getpid():
            self._alarm.release()
            if self._running.acquire(timeout=_STOP_WAIT_S):
                self._running.release()
        for setting in settings:
            setting.undo()

    def take(self, *, is_last: bool = False) -> dict[Stretch, Tallies]:
        """All that is new, but for the step under way."""
        with self.tracker.lock:
            self._turn_page()
            if is_last:
                part = self._open_at[1][0]
                self._close(("ending", None) if part == "steps" else (part, None))
            taken, self._stretches = self._stretches, {}
        for (_, loop), tallies in taken.items():
            if loop is not None:
                add_up(self.by_loop.setdefault(loop, {}), tallies)
        return taken

    def _turn_page(self) -> None:
        steps, loop = self._position()
        now: tuple[int, Stretch] = steps, ("steps" if steps else self.tracker.part, loop)
        if now != self._open_at:
            self._close(self._open_at[1])
            self._open_at, self.tracker.part = now, now[1][0]

    def _close(self, stretch: Stretch) -> None:
        if self._open:
            add_up(self._stretches.setdefault(stretch, {}), self._open)
            self._open = {}

    def _cpu_s(self) -> float:
        """Of the watched thread. macOS has no clock for it, so there of all threads but ours."""
        if self._clock:
            return time.clock_gettime(self._clock)
        return time.process_time() - time.thread_time()

    def _run(self, switches: QuickSwitches, pause: GcPause) -> None:
        with self._running:
            # A signal that the script has blocked must not find a taker here.
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            try:
                wake_on_time()
                self._keep_sampling(switches, pause)
            except Exception as error:
                self._on_fault(error)
            finally:
                switches.relax()
                pause.end()

    def _keep_sampling(self, switches: QuickSwitches, pause: GcPause) -> None:
        """The collector is paused at all times but for the wait, which makes no new object."""
        turn, wait_for_alarm = 0.0, self._alarm.acquire
        while self._settings is not None:
            turn = (turn + _GOLDEN_RATIO) % 1  # so that it keeps time with no loop
            wait = True, (0.5 + turn) * self._period_s()
            switches.quicken()
            pause.end()
            if wait_for_alarm(*wait):
                return
            try:
                pause.begin()
                is_idle = self._is_idle()
                switches.relax()
                self._sample(is_idle, switches)
            except (OSError, MemoryError):  # the thread has ended, or there is no room for us
                continue

    def _period_s(self) -> float:
        share, longest_s = _PERIOD_SHARE, _LONGEST_PERIOD_S
        paced_s = self._last_s - self._paced_from_s
        if self.tracker.part == "set_up" or self.tracker.is_climbing:
            longest_s = _LONGEST_SET_UP_PERIOD_S
        elif _LONG_JOB_PERIOD_SHARE * paced_s > _LONGEST_CALM_PERIOD_S:
            share, longest_s = _LONG_JOB_PERIOD_SHARE, _LONGEST_LONG_JOB_PERIOD_S
        elif self.is_calm:
            share, longest_s = _CALM_PERIOD_SHARE, _LONGEST_CALM_PERIOD_S
        return min(longest_s, max(_SHORTEST_PERIOD_S, share * paced_s))

    def _is_idle(self) -> bool:
        """Just now. Looked into only if the thread has been off its core since the last sample."""
        before_s, cpu_s = self._last_cpu_s, self._cpu_s()
        self._last_cpu_s = cpu_s
        if cpu_s - before_s > _BUSY_SHARE * (perf_counter() - self._last_s):
            return False
        started_s = perf_counter()
        sleep(_IDLE_LOOK_S)
        return self._cpu_s() - cpu_s < (perf_counter() - started_s) / 2

    def _look(self) -> tuple[list[CopiedFrame], StackSample | None]:
        stack, module = stack_of(self._thread), self._nesting_of_thread.get("module", ())
        return stack, stack_sample_of(stack, self.loop_code_ids, module) if stack else None

    def _sample(self, is_idle: bool, switches: QuickSwitches) -> None:
        started_s = perf_counter()
        stack, sample = self._look()
        if sample and sample.lines and self.tracker.device.can_wait:
            sample = with_wait_named(sample, stack, self.tracker.device.waiting_calls)
        position = position_in_users_code(stack[0]) if stack else None
        known = self._thread, _thread.get_ident()
        switches.note(
            [at for thread, at in instructions_by_thread().items() if thread not in known]
        )
        now_s = perf_counter()
        time_s, self._last_s = now_s - self._last_s, now_s
        before, self._last_position = self._last_position, position
        if sample is None or not self.tracker.lock.acquire(False):
            return
        try:
            self._turn_page()
            tally = self._open.get(sample) or self._open.setdefault(sample, TimeTally())
            tally.time_s += time_s
            tally.idle_s += time_s * is_idle
            tally.samples += 1
            if position and (position[2] or (before and before != position)):
                tally.interpreted += 1
            if perf_counter() - started_s > _STALE_S and sample.activity not in WAITS:
                sample = self._look()[1] or sample  # the script has gone on meanwhile
            self.on_sample(self.tracker.sample(sample))
        finally:
            self.tracker.lock.release()
