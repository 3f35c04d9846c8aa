"""A recording's time and peak, and the bounds at which a saving of either makes a finding."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.timeline import Timeline
from pitfalls.store.cost_records import (
    Calls,
    Contention,
    Levels,
    LineValues,
    LineWork,
    Loader,
    Peak,
    Profile,
    Spent,
    StepValues,
    StepWork,
)
from pitfalls.store.diagnosis_folder import Recording
from pitfalls.store.place import Place
from pitfalls.store.recording import Stopped
from pitfalls.units import format_quantity

COSTLY_SHARE = 0.25
NOTABLE_SHARE = 0.1
COSTLY_S_PER_STEP = 4e-4
COSTLY_S = 2.0
"""In all, for steps that are too quick for that."""
COSTLY_BYTES = 12 * 2**20
NOTABLE_BYTES = 4 * 2**20
LEAST_SAMPLES = 6
ITEM_BYTES = 4
"""The log shows shapes and no types, so operands are taken for float32."""


def seconds(spent: Iterable[Spent]) -> float:
    return sum(x.time_s for x in spent)


def duration(time_s: float) -> str:
    return format_quantity(time_s, "s")


def costliest_line(spent: Iterable[Spent]) -> Place | None:
    times_s: defaultdict[Place, float] = defaultdict(float)
    for one in spent:
        if one.stack:
            times_s[one.stack[0]] += one.time_s
    return max(times_s, key=times_s.__getitem__, default=None)


def elements(calls: Calls) -> int:
    """Of its largest operand."""
    return max(map(math.prod, calls.shapes), default=1)


def _without_imports(profiles: Iterable[Profile]) -> list[Spent]:
    return [x for profile in profiles for x in profile.spent if x.activity != "import"]


class Costs:
    def __init__(self, recording: Recording, timeline: Timeline) -> None:
        self._recording, self._timeline = recording, timeline
        profiles = recording.of(Profile)
        self.stretches = [x for x in profiles if x.part == "steps" and x.loop in timeline.loops]
        self.outside = _without_imports(x for x in profiles if x.part in ("set_up", "ending"))
        """Before the first step, and after the last."""
        self.first_step = _without_imports(
            x for x in profiles if x.part in ("first_step", "steps") and x not in self.stretches
        )
        training = {loop.number for loop in timeline.of_kind("training")}
        self.main_stretches = [x for x in self.stretches if x.loop in training] or self.stretches
        self.spent = _without_imports(self.stretches)
        """In all steps after the first. If there were none, in the first."""
        self.steps = max(1, sum(x.steps for x in self.main_stretches))
        if not self.spent and timeline.steps:
            self.spent, self.first_step, self.steps = self.first_step, [], timeline.steps
        self.total_s = seconds(self.spent)
        self.samples = sum(x.samples for x in self.spent)
        self.peak = recording.last(Peak)
        self.was_stopped = recording.last(Stopped) is not None
        self.worker_batch_size = 0
        """Set in a worker, which does not see its own loader."""

    @property
    def step_s(self) -> float:
        return self.total_s / self.steps

    @property
    def whole_run_s(self) -> float:
        return self.total_s + seconds(self.outside) + seconds(self.first_step)

    @cached_property
    def loaders(self) -> list[Loader]:
        return list({x.place: x for x in self._recording.of(Loader)}.values())

    @cached_property
    def logged_steps(self) -> list[StepWork]:
        """The first of each loop."""
        works = reversed(self._recording.of(StepWork))
        return list({x.loop: x for x in works if x.loop in self._timeline.loops}.values())

    @cached_property
    def traced_steps(self) -> list[StepValues]:
        return [x for x in self._recording.of(StepValues) if x.loop in self._timeline.loops]

    @cached_property
    def runs(self) -> Counter[Place]:
        """How often each line ran in a step that was looked at."""
        lines: list[LineWork | LineValues] = [x for one in self.logged_steps for x in one.lines]
        lines += [x for one in self.traced_steps for x in one.lines]
        return Counter({x.place: round(x.runs) for x in sorted(lines, key=lambda x: x.runs)})

    def where(self, test: Callable[[Spent], object]) -> list[Spent]:
        return [x for x in self.spent if test(x)]

    def in_loop(self, loop: int) -> list[Spent]:
        return _without_imports(x for x in self.stretches if x.loop == loop)

    def steps_in(self, loop: int) -> int:
        return max(1, sum(x.steps for x in self.stretches if x.loop == loop))

    def at(self, *places: Place) -> list[Spent]:
        """In these lines themselves, and not in other lines of the user's that they call."""
        return self.where(lambda x: x.stack and x.stack[0] in places)

    def backward_s(self, work: StepWork, nodes: Iterable[Calls]) -> float:
        """Over the run, going by the share that these nodes had in the logged step."""
        logged_s = sum(x.time_s for line in work.lines for x in line.backward)
        sampled_s = seconds(x for x in self.in_loop(work.loop) if x.phase == "backward")
        return sampled_s * sum(x.time_s for x in nodes) / logged_s if logged_s else 0.0

    def line_s(self, work: StepWork, line: LineWork) -> float:
        """Over the run, with the backward of the nodes that it makes."""
        own = (x for x in self.at(line.place) if x.phase != "backward")
        return seconds(own) + self.backward_s(work, line.backward)

    def blocked_s(self, spent: list[Spent]) -> float:
        """Off the core for want of something else than a core."""
        idle_s, contention = sum(x.idle_s for x in spent), self._recording.last(Contention)
        return max(
            0.0, idle_s - (contention.ratio if contention else 0) * (seconds(spent) - idle_s)
        )

    def share(self, time_s: float) -> float:
        return min(1.0, time_s / self.total_s) if self.total_s else 0.0

    def is_surely_over(self, time_s: float, least_share: float) -> bool:
        """By one standard error of the sampled share."""
        share = self.share(time_s)
        error = math.sqrt(share * (1 - share) / max(1, self.samples))
        is_long = time_s / self.steps >= COSTLY_S_PER_STEP or time_s >= COSTLY_S
        return self.samples >= LEAST_SAMPLES and is_long and share - error >= least_share

    def within_steps(self, saves_bytes: float) -> float:
        """No fix in the loop takes the peak below that of the set-up."""
        levels = self._recording.of(Levels)
        # What a first step does before it calls a module looks like set-up.
        floor_bytes = sum(x.before_bytes for x in levels[:1] if x.before_place not in self.runs)
        return min(saves_bytes, self.peak.size_bytes - floor_bytes) if self.peak else 0.0

    def priced(
        self,
        finding: Finding,
        *,
        time_s: float = 0.0,
        avoidable: float = 1.0,
        saves_bytes: float = 0.0,
        least_share: float = COSTLY_SHARE,
        least_bytes: float = COSTLY_BYTES,
    ) -> Iterator[Finding]:
        """As a finding if its fix saves much, as a note if it saves some, and else not at all.

        `time_s` is over all steps, and `avoidable` the part of it that the fix is thought to save.
        """
        time_s = min(time_s, self.total_s)
        time_share = self.share(time_s * avoidable)
        peak_share = saves_bytes / max(1, self.peak.size_bytes) if self.peak else 0.0
        shows_time = time_share >= NOTABLE_SHARE and self.samples >= LEAST_SAMPLES
        shows_peak = peak_share >= NOTABLE_SHARE and saves_bytes >= NOTABLE_BYTES
        if shows_time:
            finding.time_per_step_s = time_s / self.steps
            finding.saves_s, finding.saves_share = avoidable * time_s / self.steps, time_share
            measured = (
                f"{duration(time_s / self.steps)} per step, {self.share(time_s):.0%} of the time"
            )
            finding.cost = "; ".join(filter(None, (measured, finding.cost)))
        if shows_peak:
            finding.saves_bytes = saves_bytes
        is_slow = self.is_surely_over(time_s * avoidable, least_share)
        is_large = peak_share >= COSTLY_SHARE and saves_bytes >= least_bytes
        finding.is_note |= not (is_slow or is_large)
        finding.share = max(time_share, peak_share)
        if shows_time or shows_peak:
            yield finding
