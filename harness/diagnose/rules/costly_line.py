"""A line that takes much of the time, and that no other rule has explained."""

from collections.abc import Iterator
from dataclasses import replace

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.costs import COSTLY_SHARE, Costs, costliest_line, duration, seconds
from pitfalls.diagnose.rules.evidence import Evidence
from pitfalls.store.cost_records import Spent
from pitfalls.store.place import Place

LEAST_SHARE = 0.45
NOTABLE_SHARE = 0.3
MANY_RUNS = 2_500
LEAST_INTERPRETED_SHARE = 0.4
LONG_S = 1.0
"""For what no look at a step has covered, so that only samples speak."""
DWARFING_SHARE = 0.6
_NEARBY_LINES = 12
_MODELS = ("layer", "compile", "workers", "worker_wait", "device_wait", "collective", "buffers")
_LOOP_FIX = (
    "Replace the loop with operations on whole arrays, or do its work once and keep the result."
)


def _own(spent: list[Spent]) -> list[Spent]:
    """Without the model's arithmetic, and without waits for others."""
    return [
        x
        for x in spent
        if x.stack and x.phase not in ("backward", "optimizer") and x.activity not in _MODELS
    ]


def _around(spent: list[Spent], place: Place) -> list[Spent]:
    """A loop's time is spread over its lines."""
    return [
        x
        for x in spent
        if x.stack[0].file == place.file and abs(x.stack[0].line - place.line) <= _NEARBY_LINES
    ]


def _interpreted(spent: list[Spent], place: Place) -> list[Spent]:
    """Of the lines around, those at which the samples found Python going from item to item."""
    by_line: dict[Place, list[Spent]] = {}
    for one in _around(spent, place):
        by_line.setdefault(one.stack[0], []).append(one)

    def moving(one: Spent) -> int:
        return one.samples if one.activity in ("iterate", "row_lookup") else one.interpreted

    return [
        one
        for own in by_line.values()
        if sum(map(moving, own)) >= LEAST_INTERPRETED_SHARE * sum(x.samples for x in own)
        for one in own
        if one.idle_s < one.time_s / 2
    ]


def _in_steps(costs: Costs, explained: set[Place | None]) -> Iterator[Finding]:
    spent = [x for x in _own(costs.spent) if explained.isdisjoint(x.stack)]
    if (place := costliest_line(spent)) is None:
        return
    own = [x for x in spent if x.stack[0] == place]
    finding = Finding("costly_line", None, "", "", _LOOP_FIX, place)
    looping = [x for x in _around(spent, place) if costs.runs[x.stack[0]] >= MANY_RUNS]
    unseen = [] if costs.runs[place] else _interpreted(spent, place)
    saving = [x for x in own if x.activity == "save" and costs.runs[place]]
    if costs.runs[place] >= MANY_RUNS or seconds(unseen) >= LONG_S:
        finding.cause = "A Python loop does a little at a time, and very many times."
        finding.cost = f"{costs.runs[place]:,} runs or more in a step" if looping else ""
        time_s = seconds(looping or unseen)
    elif saving:
        finding.cause, time_s = "The script saves in every step.", seconds(saving)
        finding.fix = "Save every so many steps."
    else:
        is_news = own[0].phase == "other" or not (costs.loaders or own[0].phase == "forward")
        if (
            is_news
            and not costs.worker_batch_size
            and costs.is_surely_over(seconds(own), NOTABLE_SHARE)
        ):
            share, time_s = costs.share(seconds(own)), seconds(own) / costs.steps
            finding.cause = "This line is slow, and nothing in the run shows that it need not be."
            finding.cost = f"{duration(time_s)} per step, {share:.0%} of the time"
            finding.fix = "Nothing, if the work is needed."
            yield replace(finding, is_note=True, time_per_step_s=time_s, share=share)
        return
    yield from costs.priced(finding, time_s=time_s, avoidable=0.9, least_share=LEAST_SHARE)


def _outside_steps(costs: Costs) -> Iterator[Finding]:
    spent = _own(costs.outside)
    place = costliest_line(spent)
    if place is None or seconds(spent) < max(LONG_S, DWARFING_SHARE * costs.whole_run_s):
        return
    looping_s = seconds(_interpreted(spent, place))
    is_loop = looping_s >= max(LONG_S, DWARFING_SHARE * costs.whole_run_s)
    time_s = looping_s if is_loop else seconds(x for x in spent if x.stack[0] == place)
    share = time_s / costs.whole_run_s
    yield Finding(
        "costly_line",
        None,
        "Outside the steps, a Python loop that does a little at a time takes longer than they do."
        if is_loop
        else "What runs before or after the steps takes longer than they do.",
        f"{duration(time_s)}, {share:.0%} of the run",
        _LOOP_FIX if is_loop else "Nothing, if it is needed. Otherwise keep its result in a file.",
        place,
        # A run that was cut short has had no time to make up for its set-up.
        is_note=not is_loop or costs.was_stopped,
        share=share,
        saves_share=0.9 * share if is_loop else None,
    )


def findings(evidence: Evidence) -> Iterator[Finding]:
    timed = [x for x in evidence.found if x.time_per_step_s or x.slows_over_time]
    if not any(x.share >= COSTLY_SHARE and not x.is_note for x in timed):
        yield from _in_steps(evidence.costs, {x.place for x in timed})
    yield from _outside_steps(evidence.costs)
