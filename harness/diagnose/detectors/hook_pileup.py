"""Hooks that are registered step after step and never removed."""

from dataclasses import dataclass
from typing import Any

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.locations import Location

_LEAST_STEPS = 4


@dataclass
class _Pile:
    size: int
    last_step: int
    rising_steps: int = 0


class HookPileup:
    def __init__(self) -> None:
        self._piles: dict[tuple[Location | None, int], _Pile] = {}
        self.paths: dict[int, str] = {}

    def on_register(self, table: Any, location: Location | None, step: int) -> None:
        """`table` is torch's dict of hooks, just before one more goes in."""
        key, size = (location, id(table)), len(table) + 1
        pile = self._piles.get(key)
        if size == 1:  # such as a hook on a new activation, or one that was removed again
            self._piles.pop(key, None)
        elif pile is None or size <= pile.size:
            self._piles[key] = _Pile(size, step)
        else:
            pile.rising_steps += step > pile.last_step
            pile.size, pile.last_step = size, step

    def findings(self) -> list[Finding]:
        by_line: dict[Location | None, list[tuple[int, _Pile]]] = {}
        for (location, table_id), pile in self._piles.items():
            if pile.rising_steps >= _LEAST_STEPS - 2 and pile.size >= _LEAST_STEPS:
                by_line.setdefault(location, []).append((table_id, pile))
        return [
            Finding(
                "hook_pileup",
                "hook_per_step",
                "A hook is registered again and again, and every copy runs on each call.",
                f"{sum(pile.size for _, pile in piles):,} hooks by now",
                "Register it once before the loop, or call .remove() on each handle.",
                location,
                holder=self.paths.get(piles[0][0]),
                count=sum(pile.size for _, pile in piles),
                slows_over_time=True,
            )
            for location, piles in by_line.items()
        ]
