"""Reads the settings that the frameworks' tables name, and finds the lines that make them."""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from pitfalls.capture.collectors.frameworks.source import Sources
from pitfalls.capture.compat.other_libraries import plain_value_of
from pitfalls.capture.compat.type_info import attributes_of, library_names_of, type_info
from pitfalls.capture.events import Collector
from pitfalls.capture.heap.scopes import all_scopes
from pitfalls.capture.heap.snapshot import QUICK_OBJECTS, Inventory, take_snapshot
from pitfalls.capture.recorder import Recorder
from pitfalls.capture.steps.finder import Loop
from pitfalls.capture.user_code import Line
from pitfalls.frameworks import SETTINGS
from pitfalls.frameworks.advice import Setting, with_usual_package
from pitfalls.store.records.frameworks import Configured, Value

_MOST_LOOPS = 4
_MOST_NAMES = 8
_MISSING = object()


def _plain(value: Any) -> Value:
    value = plain_value_of(value)
    if value is None or any(type(value) is x for x in (bool, int, float, str)):
        return value  # type: ignore[no-any-return]
    if type(value) is list or type(value) is set:
        return sorted(x for x in value if type(x) is str)[:_MOST_NAMES]
    return f"<{type_info(value).name}>"


def _value_in(owner: Any, setting: Setting) -> Any:
    for key in filter(None, (setting.path or setting.name).split(".")):
        owner = dict.get(owner if type(owner) is dict else attributes_of(owner), key, _MISSING)
    return owner


def _live_values(inventory: Inventory) -> Iterator[tuple[Setting, str, Value]]:
    """With the name of the object's own class."""
    by_type: dict[int, list[Any]] = {}
    for hop in inventory.met.values():
        by_type.setdefault(id(type(hop.link.child)), []).append(hop.link.child)
    for objects in by_type.values():
        owners = set(map(with_usual_package, library_names_of(type(objects[0]))))
        for setting in (x for x in SETTINGS if x.owner in owners):
            for value in (_value_in(x, setting) for x in objects):
                if value is not _MISSING:
                    yield setting, type_info(objects[0]).name, _plain(value)


def _imported() -> set[str]:
    packages = {x.owner.partition(".")[0] for x in SETTINGS}
    names = (with_usual_package(x) for x in sys.modules.copy() if type(x) is str and "." not in x)
    return packages.intersection(names)


class FrameworkSettings(Collector):
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._loops: set[Loop] = set()
        self._known: set[tuple[Setting, str]] = set()
        self._has_failed = False

    def on_snapshot(self, loop: Loop, frame: FrameType, inventory: Inventory) -> None:
        if loop.kind != "fetch" and loop not in self._loops and len(self._loops) < _MOST_LOOPS:
            self._loops.add(loop)
            if packages := _imported():
                self._read(inventory, packages, frame)

    def on_error(self, frame: FrameType | None, error: BaseException) -> None:
        """Memory can run out before the first step has ended."""
        if not self._has_failed and (packages := _imported()):
            self._has_failed, frame = True, frame or sys._getframe()
            scopes = all_scopes(frame, (), in_worker=False)
            self._read(take_snapshot(scopes, QUICK_OBJECTS), packages, frame)

    def _read(self, inventory: Inventory, packages: set[str], frame: FrameType) -> None:
        sources = Sources(self._recorder, frame)
        for setting, call, value in _live_values(inventory):
            if (setting, repr(value)) not in self._known:
                self._known.add((setting, repr(value)))
                line, call = sources.line_making(setting, call, value)
                self._record(setting, call, value, line)
        for setting in (x for x in SETTINGS if x.owner in packages):
            if (setting, "") not in self._known:
                self._known.add((setting, ""))
                for use in (
                    x for x in sources.uses_of(setting.name, setting.calls) if x.is_literal
                ):
                    self._record(setting, use.call, _plain(use.value), use.line)

    def _record(self, setting: Setting, call: str, value: Value, line: Line | None) -> None:
        text = f"{setting.name}={value!r}"
        text = f"{call}({text})" if call and setting.is_argument else f"{call}.{text}".lstrip(".")
        place = self._recorder.locate(line)
        self._recorder.add(
            Configured(setting.owner, setting.name, value, text * bool(setting.name), place)
        )
