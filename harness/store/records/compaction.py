"""Shortens a recording that has grown long, by what each type of record `keeps`.

It works on the stored JSON, since it runs in the watched process.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from pitfalls.store.records import Record
from pitfalls.store.records.heap import HeapSnapshot
from pitfalls.store.records.process import Step

KEPT_AT_ENDS = {"sum": 8, "series": 32}
MOST_IN_MIDDLE = {"sum": 16, "series": 512}
_MOST_SNAPSHOTS_IN_MIDDLE = 64
_SUMMED = ("time_s", "samples", "idle_s", "interpreted")

Fields = dict[str, Any]


def _dropped(places: list[int], at_ends: int, most: int) -> Iterator[int]:
    """All but an even spread of the middle. The ends have the warm-up and the latest news."""
    middle = places[at_ends:-at_ends]
    stride = -(-len(middle) // most)
    return (place for n, place in enumerate(middle) if n % stride)


def _add_samples(earlier: Fields, later: Fields) -> None:
    totals: dict[str, Fields] = {}
    for spent in (*earlier["spent"], *later["spent"]):
        key = json.dumps([x for name, x in spent.items() if name not in _SUMMED])
        if (total := totals.setdefault(key, spent)) is not spent:
            total.update({name: total[name] + spent[name] for name in _SUMMED})
    later.update(steps=earlier["steps"] + later["steps"], spent=list(totals.values()))


def _add_changes(earlier: Fields, later: Fields) -> None:
    changed = {(x["scope"], x["path"]): x for x in (*earlier["changed"], *later["changed"])}
    gone = {*map(tuple, earlier["gone"])} - changed.keys() | {*map(tuple, later["gone"])}
    later.update(changed=[x for key, x in changed.items() if key not in gone], gone=sorted(gone))


def compacted(lines: list[bytes]) -> list[bytes]:
    types = {x.tag: x for x in Record.__subclasses__()}
    records: list[tuple[str, Fields]] = list(map(json.loads, lines))
    groups: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for place, (tag, fields) in enumerate(records):
        groups[tag, json.dumps([fields[x] for x in types[tag].by])].append(place)
    dropped: set[int] = set()
    for (tag, _), places in groups.items():
        keeps = types[tag].keeps
        if keeps == "latest":  # in the first one's place, as a reader has it
            records[places[0]] = records[places[-1]]
            dropped.update(places[1:])
            continue
        is_snapshot = tag == HeapSnapshot.tag
        most = _MOST_SNAPSHOTS_IN_MIDDLE if is_snapshot else MOST_IN_MIDDLE[keeps]
        dropped.update(_dropped(places, KEPT_AT_ENDS[keeps], most))
        for place, following in pairwise(places):
            if place in dropped and (is_snapshot or keeps == "sum"):
                add = _add_changes if is_snapshot else _add_samples
                add(records[place][1], records[following][1])
    step = -1
    for place, (tag, _) in enumerate(records):  # a snapshot belongs to the step before it
        step = place if tag == Step.tag else step
        if tag == HeapSnapshot.tag and place not in dropped:
            dropped.discard(step)
    kept = (x for place, x in enumerate(records) if place not in dropped)
    return [json.dumps(x, separators=(",", ":")).encode() + b"\n" for x in kept]
