"""Which of a diagnosis's findings an edit has ended, and which it has brought."""

from dataclasses import dataclass

from pitfalls.store.script_comparison import Found, Look, ScriptComparison


@dataclass(frozen=True)
class FindingChanges:
    gone: list[Found]
    new: list[Found]
    staying: list[Found]
    unsure: list[Found]
    """They come and go between runs of one script, or are a note or unchecked in the other."""


def _unmatched(own: list[Found], others: list[Found]) -> list[Found]:
    """A finding's partner has its kind. One with the same code comes first, as lines move."""
    left, free = list(own), list(others)
    for needs_code in (True, False):
        for one in list(left):
            alike = (
                x for x in free if x.kind == one.kind and (x.code == one.code or not needs_code)
            )
            if (partner := next(alike, None)) is not None:
                left.remove(one)
                free.remove(partner)
    return left


def _is_only_in(found: Found, own: list[Look], others: list[Look]) -> bool:
    def lacks_it(look: Look) -> bool:
        return found in _unmatched(own[0].findings, look.findings)

    def rules_it_out(look: Look) -> bool:
        is_a_note = any((x.kind, x.code) == (found.kind, found.code) for x in look.notes)
        return look.could_have_seen(found) and lacks_it(look) and not is_a_note

    return all(map(rules_it_out, others)) and not any(map(lacks_it, own))


def finding_changes(stored: ScriptComparison) -> FindingChanges:
    before, after = stored.before.looks, stored.after.looks
    if not (before and after):
        return FindingChanges([], [], [], [])
    only_before = _unmatched(before[0].findings, after[0].findings)
    only_after = _unmatched(after[0].findings, before[0].findings)
    gone = [x for x in only_before if _is_only_in(x, before, after)]
    new = [x for x in only_after if _is_only_in(x, after, before)]
    staying = [x for x in after[0].findings if x not in only_after]
    unsure = [x for x in only_before + only_after if x not in gone + new]
    return FindingChanges(gone, new, staying, unsure)


def was_only_uncovered(found: Found, better: set[str], diff: str) -> bool:
    """It stands out now that a larger cost of its sort has gone. A leak must be on an old line."""
    added, removed = (
        {line[1:].strip() for line in diff.split("\n") if line.startswith(sign)} for sign in "+-"
    )
    if "growth" in (found.costs or ()):
        return "growth" in better and found.code not in added - removed
    return bool(better.intersection(found.costs or better))
