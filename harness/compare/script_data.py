"""The trials of two compared scripts, as the suite's analysis reads them."""

from dataclasses import dataclass

from pitfalls.analysis.samples import TrialData
from pitfalls.store.schema import Environment, Trial
from pitfalls.store.script_comparison import ScriptComparison, TimedTrial

_LEAST_WARM_UP_STEPS = 3
_WARM_UP_SHARE = 0.1


@dataclass(frozen=True)
class ScriptData(TrialData):
    stored: ScriptComparison

    @property
    def all_trials(self) -> list[Trial]:
        return list(self.stored.trials)

    @property
    def environment(self) -> Environment:
        return self.stored.environment

    @property
    def device(self) -> str:
        return self.environment.device

    @property
    def steps(self) -> int:
        return max((trial.step_count for trial in self.all_trials), default=0)

    @property
    def warmup_steps(self) -> int:
        return max(_LEAST_WARM_UP_STEPS, int(_WARM_UP_SHARE * self.steps))

    def runs(self, side: str) -> list[TimedTrial]:
        return [x for x in self.stored.trials if x.variant == side]

    def only(self, side: str, rounds: int | None, steps: int | None) -> "ScriptData":
        """One side's first rounds and steps, with a warm-up of their own."""
        trials = [
            x.model_copy(update={"steps": {name: own[:steps] for name, own in x.steps.items()}})
            for x in self.runs(side)[:rounds]
        ]
        return ScriptData(self.stored.model_copy(update={"trials": trials}))
