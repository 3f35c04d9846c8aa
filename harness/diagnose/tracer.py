"""Follows the user's lines for a step or two, to see which of them makes and stores a tensor.

A torch function mode would be simpler, but it turns off fused paths and so changes the results.
"""

import inspect
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from types import FrameType
from typing import Any

import numpy as np
import torch

from pitfalls.diagnose.census import Hop
from pitfalls.diagnose.locations import (
    Location,
    is_user_file,
    read_locals,
    user_frames,
    user_location,
)
from pitfalls.diagnose.paths import ANY_ITEM, child_at, size_of
from pitfalls.probes.autograd_nodes import nodes_created

MAX_LINE_EVENTS = 60_000
_APPENDED, _REBOUND, _SET_ON_A_PEER = 3, 2, 1

_active: "LineTracer | None" = None


def _relay(frame: FrameType, event: str, argument: Any) -> None:
    """Every traced frame's trace function. Returning None leaves it in place."""
    if _active is not None:
        _active.on_event(frame, event, argument)


def _marked_relay(frame: FrameType, event: str, argument: Any) -> None:
    _relay(frame, event, argument)


def mark_frame(frame: FrameType) -> bool:
    """True the first time. A frame cannot be weakly referenced, so the mark goes on the frame."""
    is_new = frame.f_trace is not _marked_relay
    frame.f_trace = _marked_relay
    return is_new


def _arrays_in(value: Any) -> Iterator[Any]:
    for part in value[:8] if type(value) is tuple else (value,):
        if issubclass(type(part), torch.Tensor | np.ndarray):
            yield part


def _fingerprint(value: Any) -> tuple[int, ...]:
    """Changes when a name is rebound, and when its tensor is updated in place."""
    versions = (
        x._version for x in _arrays_in(value) if type(x) is torch.Tensor and not x.is_inference()
    )
    return (id(value), *versions)


class Watch:
    """Looks for the line that changes anything along one holder's path."""

    def __init__(self, newest: Hop, owners: dict[int, Any]) -> None:
        """`owners` is shared by all watches, so that it is the only hold on what is in it."""
        hops = newest.from_root()
        self._labels = [hop.label for hop in hops]
        root = hops[0].owner
        # A frame would keep all its variables alive after its function returns.
        self._root_code = root.f_code if isinstance(root, FrameType) else None
        on_path = [None if self._root_code else root, *(hop.owner for hop in hops[1:])]
        owners.update((id(owner), owner) for owner in on_path)
        self._owners, self._owner_ids = owners, [id(owner) for owner in on_path]
        named = [
            depth for depth in range(1, len(hops)) if self._labels[depth] not in (ANY_ITEM, "")
        ]
        self._peer_depth = named[-1] if named else None
        self._peer_type = type(on_path[named[-1]]) if named else None
        self._before: dict[object, object] = {}
        self._rank = 0
        self.stored_at: Location | None = None
        self.made_at: Location | None = None

    def check(self, frame: FrameType, variables: Mapping[str, Any], tracer: "LineTracer") -> None:
        for depth, (owner_id, label) in enumerate(zip(self._owner_ids, self._labels, strict=True)):
            owner = self._owners.get(owner_id)
            if depth == 0:
                scope = variables if frame.f_code is self._root_code else owner
                if scope is not None:
                    self._compare(0, 0, scope.get(label), _REBOUND, tracer)
            elif label == ANY_ITEM:
                size, before = size_of(owner), self._before.get(("size", depth))
                self._before["size", depth] = size
                if size is not None and isinstance(before, int) and size > before:
                    self._found(depth, child_at(owner, label), _APPENDED, tracer)
                elif size is not None and size <= 8:
                    self._compare(depth, depth, child_at(owner, label), _SET_ON_A_PEER, tracer)
            elif label:
                self._compare(depth, depth, child_at(owner, label), _REBOUND, tracer)
        if self._peer_depth is not None and self._rank <= _SET_ON_A_PEER:
            # Where each of many objects gets a tensor, the next one is some variable of that type.
            depth = self._peer_depth
            for peer in [x for x in variables.values() if type(x) is self._peer_type]:
                child = child_at(peer, self._labels[depth])
                self._compare(("peer", id(peer)), depth, child, _SET_ON_A_PEER, tracer)

    def _compare(
        self, key: object, depth: int, child: Any, rank: int, tracer: "LineTracer"
    ) -> None:
        now = _fingerprint(child)
        if self._before.setdefault(key, now) != now:
            self._before[key] = now
            self._found(depth, child, rank, tracer)

    def _found(self, depth: int, child: Any, rank: int, tracer: "LineTracer") -> None:
        for label in self._labels[depth + 1 :]:
            if next(_arrays_in(child), None) is None:
                child = (
                    child_at(child, label)
                    if label != ANY_ITEM or size_of(child) is not None
                    else child
                )
        arrays = list(_arrays_in(child))
        if rank >= self._rank and (arrays or rank == _APPENDED):
            self._rank, self.stored_at = rank, tracer.line
            stored = max(arrays, key=lambda x: getattr(x, "requires_grad", False), default=None)
            made_at = tracer.origin(stored) if stored is not None else None
            updated_in_place = made_at is None and rank != _APPENDED
            self.made_at = tracer.line if updated_in_place else made_at or self.made_at


class LineTracer:
    def __init__(
        self, paths: list[Hop], frame: FrameType, on_error: Callable[[Exception], None]
    ) -> None:
        global _active
        self._owners: dict[int, Any] = {}
        self.watches = [Watch(newest, self._owners) for newest in paths]
        self.line = user_location(frame)
        self.nodes_by_line: Counter[Location] = Counter()
        self._on_error = on_error
        self._origins: dict[int, tuple[Callable[[], Any], Location | None]] = {}
        self._generators: set[FrameType] = set()
        self._nodes = nodes_created() or 0
        self._events = 0
        for outer in user_frames(frame):
            variables = read_locals(outer)
            self._note_new_arrays(variables.values(), None)
            for watch in self.watches:
                watch.check(outer, variables, self)
            outer.f_trace = outer.f_trace or _relay
        _active = self
        sys.settrace(self._on_call)

    def stop(self, frame: FrameType | None) -> None:
        global _active
        _active = None
        sys.settrace(None)
        for traced in (*user_frames(frame), *self._generators):
            read_locals(traced)  # drops the snapshot that tracing left on it
        self._generators.clear()
        self._owners.clear()

    def origin(self, array: Any) -> Location | None:
        """The line after which it first showed up, or this line if it never has."""
        reference, location = self._origins.get(id(array), (lambda: None, None))
        return location if reference() is array else self.line

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Callable[..., None] | None:
        if not is_user_file(frame.f_code.co_filename):
            return None
        if frame.f_code.co_flags & inspect.CO_GENERATOR and frame.f_code.co_name != "<genexpr>":
            self._generators.add(frame)
        self.on_event(frame, event, argument)
        return frame.f_trace or _relay

    def on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        """Whatever has changed since the last event is the work of the line that ran then."""
        self._events += 1
        if self._events > MAX_LINE_EVENTS:
            return
        try:
            nodes = nodes_created() or 0
            if self.line and nodes > self._nodes:
                self.nodes_by_line[self.line] += nodes - self._nodes
            self._nodes = nodes
            variables = frame.f_locals if frame.f_code.co_name != "<genexpr>" else {}
            with torch._C.DisableTorchFunction():
                for watch in self.watches:
                    watch.check(frame, variables, self)
            self._note_new_arrays((*variables.values(), argument), self.line)
            for key in list(self._owners):
                if sys.getrefcount(self._owners[key]) <= 2:  # the script has let go of it
                    del self._owners[key]
            if event == "return":
                self.line = user_location(frame.f_back)
            elif event == "line":
                self.line = Location(frame.f_code.co_filename, frame.f_lineno)
        except Exception as error:
            self._events = MAX_LINE_EVENTS
            self._on_error(error)

    def _note_new_arrays(self, values: Any, location: Location | None) -> None:
        for value in values:
            for array in _arrays_in(value):
                known = self._origins.get(id(array))
                if known is None or known[0]() is not array:
                    with suppress(TypeError):
                        self._origins[id(array)] = (weakref.ref(array), location)
