"""No other kind explains it, but a Python loop runs {MANY_RUNS:,} times a step or fills
{DWARFING_SHARE:share} of the run outside the steps, or the script keeps saving.

Any other slow line outside the model is a note from {NOTABLE_SHARE:share}.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from pitfalls.diagnose.model import (
    SPECIFIC_KINDS,
    Finding,
    Kind,
    Message,
    Saving,
    Thresholds,
    Waste,
)
from pitfalls.diagnose.profile import Profile
from pitfalls.diagnose.profile.time import costliest_line, seconds
from pitfalls.store.records.location import Location
from pitfalls.store.records.process import Stopped
from pitfalls.store.records.time import WAITS, StackTime

NOTABLE_SHARE = 0.3
MANY_RUNS = 2_500
LEAST_INTERPRETED_SHARE = 0.4
LONG_S = 1.0
"""For what no look at a step has covered, so that only samples speak."""
DWARFING_SHARE = 0.6
_NEARBY_LINES = 12
_MODELS = ("layer", "compile", "workers", "worker_wait", "collective", "buffers", *WAITS)

KIND = Kind(
    "costly_line",
    "slow_steps",
    order=400,
    needs=("time_samples",),
    after=(SPECIFIC_KINDS, "large_temporary", "unexplained_growth"),
    needs_steps=False,
    is_about_time=True,
)
LOOP = Message(
    cause="A Python loop does a little at a time, and very many times.",
    cost="{runs}",
    fix="Replace the loop with operations on whole arrays, or do its work once and keep the "
    "result.",
    needs=("lines",),
    thresholds=Thresholds(time_share=0.45),
)
SAVING = replace(LOOP, cause="The script saves again and again.", cost="", fix="Save less often.")
SLOW = Message(
    cause="This line is slow, and nothing in the run shows that it need not be.",
    cost="{time:s} per step, {share:.0%} of the time",
    fix="Nothing, if the work is needed.",
)
SLOW_OUTSIDE = Message(
    cause="What runs before or after the steps takes longer than they do.",
    cost="{time:s}, {share:.0%} of the run",
    fix="Nothing, if it is needed. Otherwise keep its result in a file.",
)
LOOP_OUTSIDE = Message(
    cause="Outside the steps, a Python loop that does a little at a time takes longer than they "
    "do.",
    cost=SLOW_OUTSIDE.cost,
    fix=LOOP.fix,
)


def _own(spent: Iterable[StackTime]) -> list[StackTime]:
    """Without the model's arithmetic, and without waits for others."""
    return [
        x
        for x in spent
        if x.stack and x.phase not in ("backward", "optimizer") and x.activity not in _MODELS
    ]


def _around(spent: list[StackTime], location: Location) -> list[StackTime]:
    """A loop's time is spread over its lines."""
    return [
        x
        for x in spent
        if x.stack[0].file == location.file
        and abs(x.stack[0].line - location.line) <= _NEARBY_LINES
    ]


def _interpreted(spent: list[StackTime], location: Location) -> list[StackTime]:
    """Of the lines around, those at which the samples found Python going from item to item."""
    by_line: dict[Location, list[StackTime]] = {}
    for one in _around(spent, location):
        by_line.setdefault(one.stack[0], []).append(one)

    def moving(one: StackTime) -> int:
        return one.samples if one.activity in ("iterate", "row_lookup") else one.interpreted

    return [
        one
        for own in by_line.values()
        if sum(map(moving, own)) >= LEAST_INTERPRETED_SHARE * sum(x.samples for x in own)
        for one in own
        if one.idle_s < one.time_s / 2
    ]


def _in_steps(profile: Profile, explained: set[Location | None]) -> Iterator[Finding]:
    time, runs = profile.time, profile.operators.runs
    spent = [x for x in _own(time.spent) if explained.isdisjoint(x.stack)]
    if (location := costliest_line(spent)) is None:
        return
    own = [x for x in spent if x.stack[0] == location]
    looping = [x for x in _around(spent, location) if runs[x.stack[0]] >= MANY_RUNS]
    unseen = [] if runs[location] else _interpreted(spent, location)
    is_news = own[0].phase == "other" or not (profile.loaders or own[0].phase == "forward")
    if runs[location] >= MANY_RUNS or seconds(unseen) >= LONG_S:
        values = {"runs": f"{runs[location]:,} runs or more in a step" if looping else ""}
        yield Finding(LOOP, location, values, Waste(seconds(looping or unseen), 0.9))
    elif saving := [x for x in own if x.activity == "save" and time.recurs("save")]:
        yield Finding(SAVING, location, waste=Waste(seconds(saving), 0.9))
    elif is_news and not profile.parent and time.is_surely_over(seconds(own), NOTABLE_SHARE):
        share, step_s = time.share(seconds(own)), seconds(own) / time.steps
        figures = {"time": step_s, "share": share}
        yield Finding(SLOW, location, figures, time_per_step_s=step_s, share=share, is_note=True)


def _outside_steps(profile: Profile) -> Iterator[Finding]:
    spent, whole_s = _own(profile.time.outside), profile.time.whole_run_s
    location, least_s = costliest_line(spent), max(LONG_S, DWARFING_SHARE * whole_s)
    if location is None or seconds(spent) < least_s:
        return
    looping_s = seconds(_interpreted(spent, location))
    is_loop = looping_s >= least_s
    time_s = looping_s if is_loop else seconds(x for x in spent if x.stack[0] == location)
    share = time_s / whole_s
    yield Finding(
        LOOP_OUTSIDE if is_loop else SLOW_OUTSIDE,
        location,
        {"time": time_s, "share": share},
        share=share,
        saving=Saving("assumed", 0.9 * share) if is_loop else Saving(),
        # A run that was cut short has had no time to make up for its set-up.
        is_note=not is_loop or profile.last(Stopped) is not None,
    )


def check(profile: Profile, found: Sequence[Finding]) -> Iterator[Finding]:
    if profile.peers and not profile.timeline.steps:  # it only waits for its children
        return
    timed = [x for x in found if x.time_per_step_s or x.slows_over_time]
    if not any(x.share >= Thresholds().time_share and not x.is_note for x in timed):
        # A wait is no part of its line's own time.
        yield from _in_steps(profile, {x.location for x in timed if not x.kind.stands_apart})
    yield from _outside_steps(profile)
