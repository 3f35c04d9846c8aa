"""Where a process's time went, by the samples of its stack."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from pitfalls.diagnose.profile.operators import result_elements, share_of_line
from pitfalls.diagnose.profile.timeline import Timeline
from pitfalls.store.records.location import Location
from pitfalls.store.records.operators import Calls, LineWork, StepWork
from pitfalls.store.records.time import Activity, Contention, Phase, StackTime, TimeSamples

COSTLY_S_PER_STEP = 4e-4
COSTLY_S = 2.0
"""In all, for steps that are too quick for that."""
LEAST_SAMPLES = 6
_LEAST_STRETCHES = 3
_MOST_OPERATORS_OF_A_FORMULA = 16


def seconds(spent: Iterable[StackTime]) -> float:
    return sum(x.time_s for x in spent)


def costliest_line(spent: Iterable[StackTime]) -> Location | None:
    times_s: defaultdict[Location, float] = defaultdict(float)
    for one in spent:
        if one.stack:
            times_s[one.stack[0]] += one.time_s
    return max(times_s, key=times_s.__getitem__, default=None)


def scripts_time(stretches: Iterable[TimeSamples]) -> tuple[StackTime, ...]:
    """Without imports, and without our own waits."""
    every = (x for one in stretches for x in one.spent)
    return tuple(x for x in every if x.activity not in ("import", "probe_wait"))


class TimeView:
    def __init__(
        self, stretches: Sequence[TimeSamples], timeline: Timeline, contention: Contention | None
    ) -> None:
        self._contention = contention
        self.stretches = tuple(
            x for x in stretches if x.part == "steps" and x.loop in timeline.loops
        )
        self.outside = scripts_time(x for x in stretches if x.part in ("set_up", "ending"))
        """Before the first step, and after the last."""
        self.first_step = scripts_time(
            x for x in stretches if x.part in ("first_step", "steps") and x not in self.stretches
        )
        training = {loop.number for loop in timeline.of_kind("training")}
        self.main_stretches = (
            tuple(x for x in self.stretches if x.loop in training) or self.stretches
        )
        self.spent = scripts_time(self.stretches)
        """In all steps after the first. If there were none, in the first."""
        self.steps = max(1, sum(x.steps for x in self.main_stretches))
        if not self.spent and timeline.steps:
            self.spent, self.first_step, self.steps = self.first_step, (), timeline.steps
        self.total_s = seconds(self.spent)
        self.samples = sum(x.samples for x in self.spent)

    @property
    def step_s(self) -> float:
        return self.total_s / self.steps

    @property
    def whole_run_s(self) -> float:
        return self.total_s + seconds(self.outside) + seconds(self.first_step)

    def where(self, test: Callable[[StackTime], object]) -> list[StackTime]:
        return [x for x in self.spent if test(x)]

    def doing(self, activity: Activity) -> list[StackTime]:
        return self.where(lambda x: x.activity == activity)

    def recurs(self, activity: Activity) -> bool:
        """Each stretch of samples is about as long as all before it, so once would be in one."""
        having = (x for x in self.stretches if any(y.activity == activity for y in x.spent))
        return len(list(having)) >= _LEAST_STRETCHES

    def in_phase(self, *phases: Phase) -> list[StackTime]:
        return self.where(lambda x: x.phase in phases)

    def in_loop(self, loop: int) -> tuple[StackTime, ...]:
        return scripts_time(x for x in self.stretches if x.loop == loop)

    def steps_in(self, loop: int) -> int:
        return max(1, sum(x.steps for x in self.stretches if x.loop == loop))

    def at(self, *lines: Location) -> list[StackTime]:
        """In these lines themselves, and not in other lines of the user's that they call."""
        return self.where(lambda x: x.stack and x.stack[0] in lines)

    def backward_s(self, work: StepWork, nodes: Iterable[Calls]) -> float:
        """Over the run, going by the share that these nodes had in the logged step."""
        logged_s = sum(x.time_s for line in work.lines for x in line.backward)
        sampled_s = seconds(x for x in self.in_loop(work.loop) if x.phase == "backward")
        return sampled_s * sum(x.time_s for x in nodes) / logged_s if logged_s else 0.0

    def line_s(self, work: StepWork, line: LineWork) -> float:
        """Over the run, with the backward of the nodes that it makes."""
        own = (x for x in self.at(line.place) if x.phase not in ("backward", "optimizer"))
        return seconds(own) + self.backward_s(work, line.backward)

    def around_s(self, work: StepWork, line: LineWork, size_bytes: int) -> float:
        """Of a line that runs a whole model, only the part that makes or reads such a tensor."""
        if len(line.operators) <= _MOST_OPERATORS_OF_A_FORMULA:
            return self.line_s(work, line)
        counts = ((x, [result_elements(x), *map(math.prod, x.shapes)]) for x in line.operators)
        own = (x for x, every in counts if size_bytes in map(work.size_bytes, every))
        return sum(share_of_line(x, line) for x in own) * self.line_s(work, line)

    def blocked_s(self, spent: list[StackTime]) -> float:
        """Off the core for want of something else than a core."""
        idle_s, contention = sum(x.idle_s for x in spent), self._contention
        return max(
            0.0, idle_s - (contention.ratio if contention else 0) * (seconds(spent) - idle_s)
        )

    def share(self, time_s: float) -> float:
        return min(1.0, time_s / self.total_s) if self.total_s else 0.0

    def share_of_run(self, time_s: float) -> float:
        return time_s / max(self.whole_run_s, time_s, 1e-9)

    def is_surely_over(self, time_s: float, least_share: float) -> bool:
        """By one standard error of the sampled share."""
        share = self.share(time_s)
        error = math.sqrt(share * (1 - share) / max(1, self.samples))
        is_long = time_s / self.steps >= COSTLY_S_PER_STEP or time_s >= COSTLY_S
        return self.samples >= LEAST_SAMPLES and is_long and share - error >= least_share
