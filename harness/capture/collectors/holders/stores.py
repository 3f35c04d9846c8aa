"""Traces the user's lines to see which one adds to a holding."""

import re
import weakref
from itertools import pairwise
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from pitfalls.capture.collectors.holders.reductions import is_only_reduced
from pitfalls.capture.collectors.holders.uses import Unread, Uses
from pitfalls.capture.compat.frames import variables_of
from pitfalls.capture.compat.stacks import has_other_users_thread
from pitfalls.capture.compat.tensors import is_tensor, tensor_field, version_of
from pitfalls.capture.compat.type_info import CACHED_FUNCTION, VALUES, attributes_of, type_info
from pitfalls.capture.heap.links import ANY_ITEM, MOST_COPIED_ITEMS, child_at, size_of
from pitfalls.capture.heap.snapshot import Key, Tally
from pitfalls.capture.origins import Origin, Origins, arrays_in
from pitfalls.capture.recorder import Recorder
from pitfalls.capture.steps.finder import Loop
from pitfalls.capture.tracing.bytecode import lines_loading, names_in
from pitfalls.capture.tracing.tracer import Look, Tracer
from pitfalls.capture.user_code import Line, is_user_file, stack, user_frames
from pitfalls.store.records.heap import Holding, Stored

_MOST_WATCHES = 8
_CLOSE_STEPS = 2
_MOST_ATTEMPTS = 3
_MOST_COSTLY_ATTEMPTS = 12
_ADDED, _REBOUND, _SET_ON_A_PEER = 3, 2, 1


class Suspect(NamedTuple):
    holding: Holding
    tally: Tally
    is_costly: bool
    """Then its line is waited for, even if that runs only once an epoch."""


def _fingerprint(value: Any) -> tuple[object, ...]:
    """Changes when a name is rebound, and when its tensor or buffer is updated in place."""
    base = type_info(value).base
    if base in VALUES:
        return id(value), base.__sizeof__(value)
    return id(value), *(version_of(x) for x in arrays_in(value) if is_tensor(x))


def _last_name(key: Key) -> str:
    return "".join(re.findall(r"(?:^|\.)(\w+)", re.sub(r"\[.*?\]", "", key[1]))[-1:])


def _line_of_cache(tally: Tally) -> Line | None:
    """No line of the user's stores into an `lru_cache`. Its decorator is what they can change."""
    for hop in tally.newest.from_root():
        is_cached = type(hop.link.child) is CACHED_FUNCTION
        function = attributes_of(hop.link.child).get("__wrapped__") if is_cached else None
        if type(function) is FunctionType and is_user_file(function.__code__.co_filename):
            return function.__code__.co_filename, function.__code__.co_firstlineno
    return None


class PathWatch:
    """Looks for the line that changes anything along one path.

    It follows the path anew from its variable at each look, and so keeps nothing alive.
    """

    def __init__(self, suspect: Suspect) -> None:
        hops = suspect.tally.newest.from_root()
        self.holding, self.is_costly = suspect.holding, suspect.is_costly
        self.steps = self.rank = 0
        self.line: Line | None = None
        self.origin = Origin(None)
        self.code: CodeType | None = None
        self.changed_unseen = False
        self._home = suspect.tally.scope.home
        self._labels = [hop.link.label for hop in hops]
        self._keys = [hop.link.key for hop in hops]
        self._before: dict[object, Any] = {}
        self._fill_starts: dict[int, int] = {}
        self._grows = False
        for depth, (owner, hop) in enumerate(pairwise(hops), 1):
            self._grows |= owner.path == self.holding.container
            if self._grows and hop.link.label == ANY_ITEM:
                self._keys[depth] = None  # the newest item, whichever that is by then
                length, index = size_of(owner.link.child) or 0, hop.link.key
                if owner.path == self.holding.container and self.holding.entries < length:
                    is_long = length > MOST_COPIED_ITEMS and type(index) is int
                    self._fill_starts[depth] = int(index or 0) if is_long else 0
        named = [n for n in range(1, len(hops)) if self._labels[n] not in (ANY_ITEM, "")]
        self._peer_depth = named[-1] if named and ANY_ITEM in self._labels else None
        self._peer_type = type(hops[named[-1] - 1].link.child) if named else None

    def forget(self) -> None:
        """What changes while nobody looks is no line's work."""
        self._before.clear()

    def check(self, look: Look, origins: Origins) -> None:
        variables = self._root_variables(look)
        if variables is None:
            self.forget()
            return
        owner = dict.get(variables, self._keys[0])
        self._compare(0, 0, owner, _REBOUND, look, origins)
        for depth in range(1, len(self._labels)):
            label = self._labels[depth]
            child = child_at(owner, label, self._keys[depth])
            if label == ANY_ITEM:
                self._check_items(depth, owner, child, look, origins)
            if label:
                rank = _SET_ON_A_PEER if label == ANY_ITEM else _REBOUND
                self._compare(depth, depth, child, rank, look, origins)
            owner = child
        if self._peer_depth is not None and self.rank <= _SET_ON_A_PEER:
            # Where each of many objects gets a tensor, the next one is some variable of that type.
            depth = self._peer_depth
            for peer in [x for x in look.variables.values() if type(x) is self._peer_type]:
                child = child_at(peer, self._labels[depth], self._keys[depth])
                self._compare(("peer", id(peer)), depth, child, _SET_ON_A_PEER, look, origins)

    def _root_variables(self, look: Look) -> dict[Any, Any] | None:
        if isinstance(self._home, weakref.ref):
            return attributes_of(self._home())
        if not isinstance(self._home, CodeType):
            return self._home
        frames = [frame for frame in stack(look.frame) if frame.f_code is self._home]
        if not frames:
            return None
        return look.variables if frames[-1] is look.frame else variables_of(frames[-1])

    def _check_items(self, depth: int, owner: Any, last: Any, look: Look, origins: Origins) -> None:
        size, before = size_of(owner), self._before.get(("size", depth))
        self._before["size", depth] = size
        if size is not None and before is not None and size > before:
            self._found(depth, last, _ADDED, look, origins)
        base, start = type_info(owner).base, self._fill_starts.get(depth)
        if start is None or base not in (list, dict) or (base is dict and start):
            return
        # Allocated beforehand, so it is the slots that change.
        window = slice(start, start + MOST_COPIED_ITEMS)
        items = list.__getitem__(owner, window) if base is list else list(dict.values(owner))
        ids = self._before.get(("slots", depth))
        self._before["slots", depth] = now = list(map(id, items))
        if ids is not None and ids != now and len(ids) == len(now):
            new = next(x for x, old in zip(items, ids, strict=True) if id(x) != old)
            if new is not None:
                self._found(depth, new, _ADDED, look, origins)

    def _compare(
        self, key: object, depth: int, child: Any, rank: int, look: Look, origins: Origins
    ) -> None:
        if not self._grows:
            now = _fingerprint(child)
            if self._before.setdefault(key, now) != now:
                self._before[key] = now
                self._found(depth, child, rank, look, origins)

    def _is_named_in(self, line: Line, look: Look) -> bool:
        """By a name on the path, or by a variable of the line's own for something on it."""
        owners = [dict.get(self._root_variables(look) or {}, self._keys[0])]
        for label, key in zip(self._labels[1:], self._keys[1:], strict=True):
            owners.append(child_at(owners[-1], label, key))
        for frame in user_frames(look.frame):
            if frame.f_code.co_filename == line[0]:
                aliases = (n for n, x in variables_of(frame).items() if id(x) in map(id, owners))
                if names_in(frame.f_code, line[1]) & {*self._keys, *aliases}:
                    return True
        return False

    def _found(self, depth: int, child: Any, rank: int, look: Look, origins: Origins) -> None:
        if rank < self.rank or (rank == _ADDED and not self._grows):
            return
        if look.ran is None:
            self.changed_unseen = True
            return
        if (has_others := has_other_users_thread()) and not self._is_named_in(look.ran, look):
            return
        for label, key in zip(self._labels[depth + 1 :], self._keys[depth + 1 :], strict=True):
            if next(arrays_in(child), None) is None:
                child = child_at(child, label, key)
        arrays = list(arrays_in(child))
        if not arrays and rank != _ADDED and type_info(child).name != self.holding.item:
            return
        self.rank, self.line, self.code = rank, look.ran, look.frame.f_code
        arrays.sort(key=lambda x: is_tensor(x) and bool(tensor_field(x, "requires_grad")))
        origin = (
            origins.of(arrays[-1], None if has_others else look.ran) if arrays else Origin(None)
        )
        if origin.line or rank != _ADDED:  # one that is older than the trace was updated in place
            self.origin = origin._replace(line=origin.line or look.ran)


class Stores:
    def __init__(self, recorder: Recorder, tracer: Tracer, uses: Uses) -> None:
        self._recorder, self._tracer = recorder, tracer
        self._uses = uses
        self._watches: dict[Key, PathWatch] = {}
        self._attempts: dict[Key, int] = {}
        self._origins = Origins(self._tracer.nesting)
        self._may_rest = False

    @property
    def is_looking_closely(self) -> bool:
        return any(watch.steps < _CLOSE_STEPS for watch in self._watches.values())

    def watch(self, suspects: list[Suspect]) -> None:
        """One path for each container: that with graphs, or else the largest."""
        order = sorted(
            suspects, key=lambda x: (-x.is_costly, -x.holding.graphs, -x.holding.size_bytes)
        )
        for suspect in order:
            key = suspect.holding.scope, suspect.holding.container or suspect.holding.path
            attempts = self._attempts.get(key, 0)
            most = _MOST_COSTLY_ATTEMPTS if suspect.is_costly else _MOST_ATTEMPTS
            waiting = self._watches.get(key)
            has_room = (
                waiting.steps > _CLOSE_STEPS if waiting else len(self._watches) < _MOST_WATCHES
            )
            if attempts < most and (
                line := suspect.tally.scope.line or _line_of_cache(suspect.tally)
            ):
                self._attempts[key] = _MOST_COSTLY_ATTEMPTS
                self._recorder.add(Stored(*key, self._recorder.locate(line)))
            elif attempts < most and has_room:
                if not self._watches:
                    self._origins = Origins(self._tracer.nesting)
                self._attempts[key] = attempts + 1
                self._watches[key] = PathWatch(suspect)
        self._listen()

    def on_step(self, loop: Loop, *, may_rest: bool) -> None:
        self._may_rest = may_rest
        for key, watch in list(self._watches.items()):
            watch.steps += 1
            is_over = watch.steps >= _CLOSE_STEPS
            if watch.line and (is_over or (watch.rank == _ADDED and watch.origin.line)):
                self._attempts[key] = _MOST_COSTLY_ATTEMPTS
                self._await_read(key, watch, watch.line, loop)
                del self._watches[key]
            elif is_over and (not watch.is_costly or self._tracer.obstacle):
                del self._watches[key]
        self._listen()

    def _await_read(self, key: Key, watch: PathWatch, line: Line, loop: Loop) -> None:
        if loop.kind == "forward" and watch.is_costly:
            name = _last_name(key)
            by_name = watch.code and line[1] in lines_loading(watch.code, name)
            interruptions = self._tracer.interruptions
            self._uses.await_read(Unread(key, name, line, loop, interruptions, bool(by_name)))

    def _listen(self) -> None:
        tracer = self._tracer
        if self.is_looking_closely or (self._watches and not self._may_rest):
            tracer.listen(self._on_look)
        else:
            tracer.drop(self._on_look)
            for watch in self._watches.values():
                watch.forget()
        if self.is_looking_closely:
            tracer.refresh()
        unplaced = (x for x in self._watches.values() if not x.line and x.steps < _CLOSE_STEPS)
        tracer.set_thorough(any(watch.changed_unseen for watch in unplaced))

    def _on_look(self, look: Look) -> None:
        self._origins.on_look(look)
        for key, watch in self._watches.items():
            before = watch.line, watch.origin
            watch.check(look, self._origins)
            if watch.line and (watch.line, watch.origin) != before:
                locate = self._recorder.locate
                place, made_at = locate(watch.line), locate(watch.origin.line)
                tree = self._recorder.syntax_of(watch.line[0]) if watch.is_costly else None
                is_reduced = bool(tree and is_only_reduced(tree, _last_name(key), watch.line[1]))
                self._recorder.add(Stored(*key, place, made_at, watch.origin.in_module, is_reduced))

    def close(self) -> None:
        self._watches.clear()
        self._listen()
        self._uses.close()
