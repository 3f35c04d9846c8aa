"""Finds the checks, and puts each after those whose findings it depends on."""

import importlib
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from graphlib import TopologicalSorter
from itertools import chain
from types import ModuleType
from typing import Self

from pitfalls.diagnose import checks
from pitfalls.diagnose.model import SPECIFIC_KINDS, Finding, Kind, Message, fill
from pitfalls.store.records.coverage import Source


@dataclass(frozen=True)
class Check:
    kind: Kind
    names: Mapping[Message, str]
    """Its messages, with the name of each one's constant."""
    run: Callable[..., Iterable[Finding]]
    about: str

    @classmethod
    def in_module(cls, module: ModuleType) -> Self:
        names = {x: name for name, x in vars(module).items() if isinstance(x, Message)}
        about = " ".join(fill(module.__doc__ or "", vars(module)).split())
        return cls(module.KIND, names, module.check, about)

    @property
    def messages(self) -> tuple[Message, ...]:
        return tuple(self.names)

    @property
    def needs(self) -> tuple[Source, ...]:
        on_devices: tuple[Source, ...] = ("device_memory",) if self.kind.memory == "each" else ()
        every = chain(self.kind.needs, on_devices, *(x.needs for x in self.messages))
        return tuple(dict.fromkeys(every))

    def kinds_given(self, every: "Sequence[Check]") -> list[str]:
        """Those of `Kind.after`, in their own order."""
        after = self.kind.after
        kinds = sorted((x.kind for x in every), key=lambda x: (x.order, x.name))
        takes_all = SPECIFIC_KINDS in after
        return [
            x.name
            for x in kinds
            if x.name in after or (takes_all and SPECIFIC_KINDS not in x.after)
        ]


def in_running_order(every: Sequence[Check]) -> list[Check]:
    by_name = {x.kind.name: x for x in every}
    earlier = {
        name: [*x.kinds_given(every), *(kind for one in x.messages for kind in one.superseded_by)]
        for name, x in by_name.items()
    }
    return [by_name[name] for name in TopologicalSorter(earlier).static_order()]


@cache
def all_checks() -> tuple[Check, ...]:
    """By name."""
    found = pkgutil.iter_modules(checks.__path__, f"{checks.__name__}.")
    return tuple(Check.in_module(importlib.import_module(x.name)) for x in found)


def kind_names() -> list[str]:
    return [x.kind.name for x in all_checks()]
