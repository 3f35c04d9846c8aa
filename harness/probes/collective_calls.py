"""Counts the all-reduces, broadcasts and other collectives of the default process group."""

from torch import distributed

from pitfalls.probes.base import Probe


def collectives_so_far() -> int | None:
    """None outside a process group, or if torch has dropped this private counter."""
    group = distributed.group.WORLD if distributed.is_available() else None
    counter = getattr(group, "_get_sequence_number_for_group", None)
    return int(counter()) if counter else None


class CollectiveCalls(Probe):
    def start_step(self) -> None:
        self._before = collectives_so_far()

    def read(self) -> int | None:
        after = collectives_so_far()
        return None if after is None or self._before is None else after - self._before


PROBE = CollectiveCalls
