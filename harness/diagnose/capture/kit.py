"""What the instruments of one process share, and what an instrument is."""

import os
from collections.abc import Callable
from importlib.util import decode_source
from types import FrameType
from typing import Any, Self
from weakref import WeakSet

from pitfalls.diagnose.capture.errors import tolerating
from pitfalls.diagnose.capture.events import Nesting
from pitfalls.diagnose.capture.graphs import GraphWalker
from pitfalls.diagnose.capture.places import Line
from pitfalls.diagnose.capture.schedule import Schedule
from pitfalls.diagnose.capture.sites import Site
from pitfalls.diagnose.capture.steps import Loop, StepFinder
from pitfalls.diagnose.capture.tracer import Guard, Tracer
from pitfalls.diagnose.capture.vitals import Vitals
from pitfalls.probes.memory import LiveMemory
from pitfalls.store.recording import LoopDropped, Place, Record


class Kit:
    def __init__(
        self,
        record: Callable[[Record], None],
        guard: Guard,
        nesting: Nesting,
        memory: LiveMemory,
        start_folder: str,
    ) -> None:
        self.record = record
        self.guard = guard
        self.nesting = nesting
        self.schedule = Schedule()
        self.tracer = Tracer(guard)
        self.walker = GraphWalker()
        self.finder = StepFinder(self.walker, lambda loop: record(LoopDropped(loop.number)))
        self.steps = 0
        """Of all loops together, those that were later dropped included."""
        self.loop: Loop | None = None
        self.vitals = Vitals(memory)
        self.fetchers: WeakSet[Any] = WeakSet()
        """What reads the data set, for each loader that is running in this process."""
        self.hook_paths: dict[int, str] = {}
        self.on_accelerator = False
        self.nodes_per_backward = 0
        self.on_parameters: Callable[[list[Any]], None] = lambda _: None
        self._start_folder = os.path.join(start_folder, "")
        self._sources: dict[str, list[str]] = {}

    def place(self, line: Line) -> Place:
        """With its text, so that the recording outlives an edit of the script."""
        file, number = line
        if file not in self._sources:
            self._sources[file] = []
            with tolerating(OSError, SyntaxError, ValueError), open(file, "rb") as source:
                self._sources[file] = decode_source(source.read()).split("\n")
        code = "".join(self._sources[file][number - 1 : number]).strip()
        return Place(os.path.normpath(file).removeprefix(self._start_folder), number, code)

    def place_or_none(self, line: Line | None) -> Place | None:
        return self.place(line) if line else None


class Instrument:
    """Gets the script's events, always out of the script's view. On exit it undoes what it did."""

    needs_next_step = False
    """The next step must reach it, even if such steps are too quick to record them all."""

    def __init__(self, kit: Kit) -> None:
        self.kit = kit

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def before_step_ends(self, loop: Loop) -> None:
        """Before anything is measured."""

    def on_step(self, loop: Loop, frame: FrameType) -> None:
        pass

    def on_script_end(self) -> None:
        """Not after `os._exit`, a kill or --steps."""

    def after_backward(self, site: Site, outputs: Any, time_s: float) -> None:
        pass

    def after_optimizer(self, optimizer: Any) -> None:
        pass

    def after_collection(self, frame: FrameType, time_s: float) -> None:
        pass

    def new_hook(self, frame: FrameType, arguments: tuple[Any, ...]) -> None:
        pass

    def set_anomaly(self, frame: FrameType, arguments: tuple[Any, ...]) -> None:
        pass

    def own_profiler(self, frame: FrameType, arguments: tuple[Any, ...]) -> None:
        pass
