"""Finds a setting in the user's source.

Wrapping a framework's constructors would be exact, but scripts and frameworks inspect those.
"""

import ast
import linecache
import sys
from collections.abc import Collection, Iterator
from types import FrameType
from typing import Any, NamedTuple

from pitfalls.capture.compat.type_info import attributes_of, is_users_module
from pitfalls.capture.recorder import Recorder
from pitfalls.capture.source_files import name_of
from pitfalls.capture.user_code import Line, is_user_file, user_lines
from pitfalls.frameworks.advice import Setting
from pitfalls.store.records.frameworks import Value

_MOST_FILES = 200


class Use(NamedTuple):
    line: Line
    call: str
    """Empty for an assignment to an attribute."""
    is_literal: bool
    value: Any


def _use(file: str, node: ast.keyword | ast.Assign, call: str) -> Use:
    is_literal = isinstance(node.value, ast.Constant)
    return Use((file, node.lineno), call, is_literal, getattr(node.value, "value", None))


class Sources:
    def __init__(self, recorder: Recorder, frame: FrameType) -> None:
        """Those of the running code come first, and then a notebook's latest cells."""
        cells = [x for x in list(linecache.cache) if type(x) is str and is_user_file(x)][::-1]
        modules = filter(is_users_module, list(sys.modules.values()))
        files = [*(x for x, _ in user_lines(frame)), *cells]
        files += [attributes_of(x)["__file__"] for x in modules]
        self._recorder = recorder
        self._texts = {
            x: "".join(recorder.source_of(x)) for x in list(dict.fromkeys(files))[:_MOST_FILES]
        }
        self._nodes: dict[str, list[ast.AST]] = {}

    def _nodes_near(self, word: str) -> Iterator[tuple[str, ast.AST]]:
        for file in (file for file, text in self._texts.items() if word in text):
            if file not in self._nodes:
                tree = self._recorder.syntax_of(file)
                own = (
                    (x for x in ast.walk(tree) if isinstance(x, ast.Call | ast.Assign))
                    if tree
                    else ()
                )
                self._nodes[file] = [*sorted(own, key=lambda x: x.lineno)]
            yield from ((file, node) for node in self._nodes[file])

    def uses_of(self, name: str, calls: Collection[str]) -> Iterator[Use]:
        """As a keyword of these calls, or of any if there are none, and as an attribute."""
        for file, node in self._nodes_near(name):
            if isinstance(node, ast.Call) and (name_of(node.func) in calls or not calls):
                yield from (
                    _use(file, x, name_of(node.func)) for x in node.keywords if x.arg == name
                )
            elif isinstance(node, ast.Assign) and calls:
                target = node.targets[0]
                is_own = isinstance(target, ast.Attribute) and name_of(target.value) != "self"
                yield from [_use(file, node, "")] * (is_own and name_of(target) == name)

    def line_making(self, setting: Setting, call: str, value: Value) -> tuple[Line | None, str]:
        """With the name of its call. `call` is the class of the object that has the value."""
        if not (setting.name and setting.is_argument):
            return None, call
        uses = list(self.uses_of(setting.name, {call, *setting.calls}))
        # Of two literals, one is this object's. Only one may also have been converted.
        fitting = [x for x in uses if not x.is_literal or x.value == value]
        if fitting:
            return fitting[0].line, fitting[0].call or call
        for word in (call, *setting.calls):
            for file, node in self._nodes_near(word):
                is_call = isinstance(node, ast.Call) and name_of(node.func) == word
                if is_call and all(x.arg != setting.name for x in vars(node)["keywords"]):
                    return (file, vars(node)["lineno"]), word
        return uses[0].line if len(uses) == 1 else None, call
