"""The events of a script that a collector can hear of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

from pitfalls.capture.heap.graphs import Graph
from pitfalls.capture.heap.snapshot import Inventory
from pitfalls.capture.steps.call_sites import CallSite
from pitfalls.capture.steps.finder import Loop
from pitfalls.capture.tracing.operator_log import LoggedStep
from pitfalls.capture.user_code import Line


@dataclass(slots=True)
class ModuleCall:
    """An outermost module call whose return is to be announced. Not to be kept beyond that."""

    site: CallSite
    loop: Loop | None
    """The loop in which it begins a step."""
    number: int | None
    """Among the first calls from its site, which the collectors hear of. None for later ones."""
    first_node: int


class Backward(NamedTuple):
    """One that is about to run. Not to be kept, since its graph is the script's."""

    line: Line | None
    fills_all: bool
    """False if it was given inputs, as by autograd.grad, and leaves gradients only on those."""
    step: LoggedStep | None
    graph: Graph | None
    """Only in a logged step."""


class Collector:
    """Overrides the events that it wants. They come out of the script's view."""

    needs_next_step = False
    """The next step must reach it, even if such steps are too quick to record them all."""

    def before_call(
        self, frame: FrameType, call: ModuleCall, module: Any, inputs: list[Any]
    ) -> None: ...
    def after_call(self, frame: FrameType, call: ModuleCall, output: Any) -> None: ...
    def before_backward(self, frame: FrameType, backward: Backward) -> None:
        """Only while something is in the scheduler's `awaiting_backward`."""

    def after_backward(self, site: CallSite, outputs: Any, time_s: float) -> None: ...
    def after_optimizer(self, optimizer: Any) -> None: ...
    def after_fetch(self, batch: Any) -> None:
        """Of a worker's first batch."""

    # At the end of a recorded step, in this order.
    def before_step_ends(self, loop: Loop) -> None:
        """Before anything is measured."""

    def on_step(self, loop: Loop, frame: FrameType) -> None: ...
    def on_snapshot(self, loop: Loop, frame: FrameType, inventory: Inventory) -> None: ...
    def before_next_step(self, loop: Loop, frame: FrameType) -> None: ...
    def after_passed_steps(self, steps: int) -> None:
        """It has heard nothing of those, nor perhaps of the start of this one."""

    # From any thread. `arguments` are those of torch's function, with `self`.
    def new_optimizer(self, frame: FrameType, arguments: tuple[Any, ...]) -> None: ...
    def new_loader(self, frame: FrameType, arguments: tuple[Any, ...]) -> None: ...
    def new_iterator(self, frame: FrameType, arguments: tuple[Any, ...]) -> None: ...
    def new_hook(self, frame: FrameType, arguments: tuple[Any, ...]) -> None: ...
    def to_double(self, frame: FrameType, arguments: tuple[Any, ...]) -> None: ...
    def set_anomaly(self, frame: FrameType, arguments: tuple[Any, ...]) -> None: ...
    def own_profiler(self, frame: FrameType, arguments: tuple[Any, ...]) -> None: ...
    def own_memory_reset(self, frame: FrameType, arguments: tuple[Any, ...]) -> None: ...
    def own_graph_capture(self, frame: FrameType, arguments: tuple[Any, ...]) -> None: ...
    def scale_loss(self, frame: FrameType, arguments: tuple[Any, ...]) -> None: ...
    def before_fork(self) -> None: ...
    def new_fetcher(self, fetcher: Any) -> None: ...
    def after_collection(self, frame: FrameType, time_s: float) -> None: ...
    def on_error(self, frame: FrameType | None, error: BaseException) -> None:
        """It came out of a module or a backward, or it ended the process."""

    def on_script_end(self) -> None:
        """Not after `os._exit`, a kill or --steps."""

    def on_process_end(self) -> None:
        """The last chance to record, also at --steps and in a child. It can come twice."""

    def close(self) -> None:
        """Undoes what it has set up."""


def _call_each(handlers: list[Callable[..., None]], *details: Any) -> None:
    for handler in handlers:
        handler(*details)


def broadcast(collectors: Sequence[Collector]) -> Collector:
    """Passes each event on to those that override it, in their order."""
    everyone = Collector()
    for name in (name for name, x in vars(Collector).items() if callable(x) and name[0] != "_"):
        handlers = [getattr(x, name) for x in collectors if name in vars(type(x))]
        setattr(everyone, name, partial(_call_each, handlers))
    return everyone
