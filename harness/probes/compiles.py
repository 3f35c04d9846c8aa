"""Counts the graphs that torch.compile builds, and reads its private notes on them."""

import sys
from collections.abc import Container
from typing import Any, NamedTuple

from pitfalls.probes.base import Probe


def graphs_compiled() -> int | None:
    """Graphs so far, or None if torch has dropped this private counter."""
    try:
        from torch._dynamo.utils import counters
    except ImportError:
        return None
    return int(counters["stats"]["unique_graphs"] if "stats" in counters else 0)


class Compilation(NamedTuple):
    time_s: float
    operators: int
    inputs: int
    reason: str | None
    """Why the function had to be compiled again."""


def _metrics() -> list[Any]:
    return list(getattr(sys.modules.get("torch._dynamo.utils"), "get_compilation_metrics", list)())


def _breaks() -> list[Any]:
    return list(getattr(sys.modules.get("torch._dynamo.utils"), "graph_break_reasons", ()))


def notes_so_far() -> dict[int, object]:
    """By their ids, which stay theirs as long as this is kept."""
    return {id(note): note for note in (*_metrics(), *_breaks())}


def compilations(older: Container[int] = ()) -> dict[str, list[Compilation]]:
    """By function, as far back as torch remembers."""
    found: dict[str, list[Compilation]] = {}
    for fields in (vars(note) for note in _metrics() if id(note) not in older):
        if operators := fields.get("graph_op_count"):
            name = f"{fields.get('co_name')}:{fields.get('co_firstlineno')}"
            time_s = fields.get("entire_frame_compile_time_s") or 0.0
            inputs, reason = fields.get("graph_input_count") or 0, fields.get("recompile_reason")
            found.setdefault(name, []).append(Compilation(time_s, operators, inputs, reason))
    return found


def graph_breaks(older: Container[int] = ()) -> list[tuple[str, list[tuple[str, int]]]]:
    """Each one's reason, and its files and lines with the innermost last."""
    breaks = (note for note in _breaks() if id(note) not in older)
    return [(x.reason, [(at.filename, at.lineno) for at in x.user_stack]) for x in breaks]


class Compiles(Probe):
    def start_step(self) -> None:
        self._before = graphs_compiled()

    def read(self) -> int | None:
        after = graphs_compiled()
        return None if after is None or self._before is None else after - self._before


PROBE = Compiles
