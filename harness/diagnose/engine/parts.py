"""Splits a line's time or memory by the library functions and modules that ran under it."""

from collections.abc import Container, Iterator, Sequence

from pitfalls.diagnose.model import Part

Amount = tuple[Sequence[str], float]
"""Calls, outermost first, and the seconds or bytes under the last."""

_LEAST_SHARE = 0.05
_OPENED_SHARE = 0.2
_WHOLE_SHARE = 0.85
_MOST_LEVELS = 3


def _total(amounts: Sequence[Amount]) -> float:
    return sum(x for _, x in amounts)


def _callees(amounts: Sequence[Amount]) -> list[tuple[str, list[Amount]]]:
    groups: dict[str, list[Amount]] = {}
    for calls, amount in amounts:
        if calls:
            groups.setdefault(calls[0], []).append((calls[1:], amount))
    return sorted(groups.items(), key=lambda pair: -_total(pair[1]))


def parts_of(
    amounts: Sequence[Amount], tasks: Container[str] = (), least: float = 0.0
) -> tuple[Part, ...]:
    """Costliest first. `tasks` are the functions that keep their place, whatever they call."""
    whole = _total(amounts)

    def split(amounts: Sequence[Amount], levels: int) -> Iterator[Part]:
        for name, own in _callees(amounts):
            if (amount := _total(own)) <= max(least, _LEAST_SHARE * whole):
                return
            # A function that only passes the work on says less than the one that does it.
            while name not in tasks and (callees := _callees(own)):
                leaves_module = callees[0][0].endswith("()") > name.endswith("()")
                if leaves_module or _total(callees[0][1]) < _WHOLE_SHARE * amount:
                    break
                name, own = callees[0]
            is_line_again = amount >= _WHOLE_SHARE * whole and name not in tasks
            is_opened = levels > 1 and amount >= _OPENED_SHARE * whole
            parts = tuple(split(own, levels - (not is_line_again))) if is_opened else ()
            yield from parts if parts and is_line_again else [Part(name, amount, parts)]

    return tuple(sorted(split(amounts, _MOST_LEVELS), key=lambda x: -x.amount))
