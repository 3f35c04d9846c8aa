"""Times steps and their phases on the host and the device, without ever waiting for the device."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pitfalls.probes.device import Device, Event


@dataclass(frozen=True)
class HostClock:
    wall_s: Callable[[], float] = time.perf_counter
    cpu_s: Callable[[], float] = time.process_time


class Span:
    """A timed stretch of one step. `prefix` is empty for the step itself, or like `forward.`."""

    __slots__ = ("_timer", "cpu_s", "end_event", "prefix", "start_event", "wall_s")

    def __init__(self, timer: "StepTimer", prefix: str) -> None:
        self._timer = timer
        self.prefix = prefix

    def __enter__(self) -> None:
        self._timer.open_spans.append(self)
        self.start_event: Event | None = self._timer.device.mark()
        self.cpu_s = -self._timer.clock.cpu_s()
        self.wall_s = -self._timer.clock.wall_s()

    def __exit__(self, *_: object) -> None:
        self.wall_s += self._timer.clock.wall_s()
        self.cpu_s += self._timer.clock.cpu_s()
        self.end_event: Event | None = self._timer.device.mark()
        self._timer.open_spans.remove(self)
        self._timer.closed_spans.append(self)


class Interruption(Span):
    """The harness's own phase, which can fall inside one of the case's and is taken out of it."""

    __slots__ = ()

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        for span in self._timer.open_spans:
            if span.prefix:
                span.wall_s -= self.wall_s
                span.cpu_s -= self.cpu_s


class StepTimer:
    def __init__(self, device: Device, clock: HostClock) -> None:
        self.device = device
        self.clock = clock
        self.open_spans: list[Span] = []
        self.closed_spans: list[Span] = []
        self._step = Span(self, "")
        self._in_flight: deque[tuple[int, list[Span]]] = deque()

    def start_step(self) -> None:
        self.closed_spans = []
        self._step = Span(self, "")
        self._step.__enter__()

    def end_step(self, step: int) -> dict[str, float]:
        """The step's host times. Its device times follow from `device_times`."""
        self._step.__exit__()
        times: dict[str, float] = {}
        for span in self.closed_spans:
            _add(times, f"{span.prefix}wall_s", span.wall_s)
            _add(times, f"{span.prefix}cpu_s", span.cpu_s)
        if self._step.end_event is not None:
            self._in_flight.append((step, self.closed_spans))
        return times

    def device_times(self) -> Iterator[tuple[int, dict[str, float]]]:
        """Event times of the steps that the device has finished by now."""
        while self._in_flight:
            step, spans = self._in_flight[0]
            last_event = spans[-1].end_event
            if last_event is None or not last_event.query():
                return
            self._in_flight.popleft()
            times: dict[str, float] = {}
            for span in spans:
                if span.start_event is not None:
                    elapsed_ms = span.start_event.elapsed_time(span.end_event)
                    _add(times, f"{span.prefix}device_s", elapsed_ms / 1000)
            yield step, times


def _add(times: dict[str, float], column: str, duration_s: float) -> None:
    times[column] = round(times.get(column, 0.0) + duration_s, 7)
