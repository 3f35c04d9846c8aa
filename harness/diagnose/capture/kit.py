"""What the instruments of one process share, and what an instrument is."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any, Self
from weakref import WeakSet

from pitfalls.diagnose.capture.census import Inventory
from pitfalls.diagnose.capture.errors import describe, tolerating
from pitfalls.diagnose.capture.events import Nesting
from pitfalls.diagnose.capture.graphs import Graph, GraphWalker
from pitfalls.diagnose.capture.ledger import Ledger
from pitfalls.diagnose.capture.models import Models
from pitfalls.diagnose.capture.operator_log import LoggedStep
from pitfalls.diagnose.capture.places import Line, user_frames
from pitfalls.diagnose.capture.sampler import Sampler, Tallies
from pitfalls.diagnose.capture.schedule import Schedule
from pitfalls.diagnose.capture.sites import Site
from pitfalls.diagnose.capture.source_files import lines_of, shown_name
from pitfalls.diagnose.capture.steps import Loop, StepFinder
from pitfalls.diagnose.capture.tracer import Guard, Tracer
from pitfalls.diagnose.capture.vitals import Vitals
from pitfalls.probes.memory import LiveMemory
from pitfalls.store.place import Place
from pitfalls.store.recording import Fault, LoopDropped, RecordingWriter

_TORCHS_PHASES = ("backward", "optimizer")
_TORCHS_WORK = ("layer", "import", "compile", "workers", "worker_wait", "device_wait")
_LEAST_SAMPLES = 5
_COSTLY_SHARE = 0.2
_LINE_SHARE = 0.1


class Kit:
    def __init__(
        self,
        writer: RecordingWriter,
        guard: Guard,
        nesting: Nesting,
        memory: LiveMemory,
        start_folder: str,
        joins_late: bool = False,
    ) -> None:
        self.record = record = writer.add
        self.record_now = writer.write_now
        self.flush = writer.flush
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
        self.has_retained_graph = False
        """A backward has left its graph for another."""
        self.batch_bytes = 0
        self.on_census: list[Callable[[Loop, FrameType, Inventory], None]] = []
        self.models = Models()
        self.ledger = Ledger(memory, joins_late)
        self.sampler = Sampler(self.ledger, self._position, self._record_fault)
        self.profiles: dict[int, Tallies] = {}
        """Each loop's samples so far."""
        self.awaiting_backward: set[object] = set()
        """The instruments that need to hear of a backward before it runs."""
        self.logged_step: LoggedStep | None = None
        """While a step's operators are being logged."""
        self.wants_log = False
        """An instrument has seen something that only a step's operators can settle."""
        self._start_folder = start_folder
        self._sources: dict[str, list[str]] = {}
        self._places: dict[Line, Place] = {}

    def _position(self) -> tuple[int, int | None]:
        return self.steps, self.loop.number if self.loop else None

    def _record_fault(self, error: Exception) -> None:
        with tolerating(OSError):
            self.record_now(Fault(describe(error)))

    def costly_lines(self, loop: Loop) -> set[Line]:
        """The lines on the way to the loop's time outside of torch's layers, if that is much.

        A wait does not count, since a closer look at it would show nothing.
        """
        tallies = self.profiles.get(loop.number, {})
        total_s = sum(tally.busy_s for tally in tallies.values())
        own = {
            spot: tally
            for spot, tally in tallies.items()
            if spot.lines and spot.phase not in _TORCHS_PHASES and spot.activity not in _TORCHS_WORK
            if tally.idle_s < tally.busy_s
        }
        own_s = sum(x.busy_s for x in own.values())
        # Late samples stand for much time each, so a few of them are no evidence.
        samples = sum(x.samples * x.busy_s / x.time_s for x in own.values())
        least_samples = max(_LEAST_SAMPLES, _LINE_SHARE * sum(x.samples for x in tallies.values()))
        if samples < least_samples or own_s < _COSTLY_SHARE * total_s:
            return set()
        times_s: defaultdict[Line, float] = defaultdict(float)
        for spot, tally in own.items():
            for line in set(spot.lines):
                times_s[line] += tally.busy_s
        return {line for line, time_s in times_s.items() if time_s >= _LINE_SHARE * total_s}

    def place(self, line: Line) -> Place:
        """With its text, so that the recording outlives an edit of the script."""
        if line in self._places:
            return self._places[line]
        file, number = line
        if file not in self._sources:
            self._sources[file] = lines_of(file)
        code = "".join(self._sources[file][number - 1 : number]).strip()
        shown = shown_name(file, self._start_folder)
        return self._places.setdefault(line, Place(shown, number, code))

    def stack(self, frame: FrameType) -> list[Place]:
        return [self.place((x.f_code.co_filename, x.f_lineno or 0)) for x in user_frames(frame)]

    def place_or_none(self, line: Line | None) -> Place | None:
        return self.place(line) if line else None


@dataclass(slots=True)
class Call:
    """An outermost module call whose return is to be announced. Not to be kept beyond that."""

    site: Site
    loop: Loop | None
    """The loop in which it begins a step."""
    number: int | None
    """Among the first calls from its site, which the instruments hear of. None for later ones."""
    first_node: int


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

    def after_passed_steps(self, steps: int) -> None:
        """It has heard nothing of those, nor perhaps of the start of this one."""

    def on_script_end(self) -> None:
        """Not after `os._exit`, a kill or --steps."""

    def on_process_end(self) -> None:
        """The last chance to record, also at --steps and in a child. It can come twice."""

    def on_error(self, frame: FrameType | None, error: BaseException) -> None:
        """It came out of a module or a backward, or it ended the process."""

    def before_call(self, frame: FrameType, call: Call, module: Any, inputs: list[Any]) -> None:
        pass

    def after_call(self, frame: FrameType, call: Call, output: Any) -> None:
        pass

    def before_backward(self, frame: FrameType, graph: Graph | None, fills_all: bool) -> None:
        """Only while something is in `kit.awaiting_backward`. `graph` only in a logged step."""

    def after_fetch(self, batch: Any) -> None:
        """Of a worker's first batch."""

    def new_loader(self, frame: FrameType, arguments: tuple[Any, ...]) -> None:
        pass

    def new_iterator(self, frame: FrameType, arguments: tuple[Any, ...]) -> None:
        pass

    def to_double(self, frame: FrameType, arguments: tuple[Any, ...]) -> None:
        pass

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
