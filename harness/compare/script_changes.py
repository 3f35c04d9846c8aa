"""The verdict on two scripts, and whether more rounds must run to reach it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from pitfalls.catalogue.spec import USUAL_MOST_ROUNDS
from pitfalls.compare.script_data import ScriptData
from pitfalls.compare.script_findings import FindingChanges, finding_changes, was_only_uncovered
from pitfalls.compare.script_losses import Losses, losses_of
from pitfalls.compare.script_measures import LEAST_ROUNDS, ROUNDS_PAST_LUCK, Change, Measures
from pitfalls.compare.script_work import SAME_SHARE, Work, agree, work_of
from pitfalls.diagnose.checks.duplicated_data import KIND as DUPLICATED_DATA
from pitfalls.diagnose.model import LEAST_STEPS
from pitfalls.store.script_comparison import Found, ScriptComparison

LOOKS = (LEAST_ROUNDS, 4, 6, 8, 10, 12, 16, 20, 24, 32, 48)
"""The rounds after which it may stop."""

Verdict = Literal[
    "improvement",
    "accepted_trade_off",
    "no_change",
    "regression",
    "trade_off",
    "error",
    "losses_differ",
    "inconclusive",
    "unsettled",
    "incomparable",
]
Breakage = Literal["no_training", "stops_early", "nonfinite_losses"]
Mismatch = Literal["only_after_trains", "few_steps", "other_amount"]
Doubt = Literal["nonfinite_losses", "unknown_work", "unmeasured"]


@dataclass(frozen=True)
class ScriptChanges:
    stored: ScriptComparison

    @cached_property
    def data(self) -> ScriptData:
        return ScriptData(self.stored)

    @property
    def rounds(self) -> int:
        """Those that all scripts which work have finished."""
        working = (side for side, x in self.stored.scripts.items() if not x.failure)
        return min((len(self.data.runs(side)) for side in working), default=0)

    @cached_property
    def losses(self) -> Losses:
        return losses_of(self.data)

    @cached_property
    def findings(self) -> FindingChanges:
        return finding_changes(self.stored)

    @cached_property
    def work(self) -> Work:
        return work_of(self.data, learn_the_same=self.losses.are_alike)

    def first_nonfinite_step(self, side: str) -> int | None:
        return min(
            filter(None, (x.first_nonfinite_step for x in self.data.runs(side))), default=None
        )

    def _trains(self, side: str) -> bool | None:
        return next((x.trains for x in self.data.runs(side)), None)

    @property
    def _does_less(self) -> bool:
        """Fewer steps with less in them, unless it has only stopped reading its data twice."""
        before, after = self.work.steps
        if before - after <= 1 or any(x.kind == DUPLICATED_DATA.name for x in self.findings.gone):
            return False
        return self.losses.are_alike or self.work.total_ratio < 1 - SAME_SHARE

    @cached_property
    def breakages(self) -> list[Breakage]:
        """What is wrong with after's training, however fast it is."""
        if self._trains("before") and self._trains("after") is False:
            return ["no_training"]
        found: list[Breakage] = []
        if self._trains("before") and self._does_less and self.work.is_known:
            found.append("stops_early")
        if self.first_nonfinite_step("after") and not self.first_nonfinite_step("before"):
            found.append("nonfinite_losses")
        return found

    @cached_property
    def mismatch(self) -> Mismatch | None:
        """Why the two runs are not one task."""
        if self._trains("after") and self._trains("before") is False:
            return "only_after_trains"
        # An evaluation's first call in each loop is not timed.
        if any(x.step_count < LEAST_STEPS // 2 for x in self.stored.trials):
            return "few_steps"
        before, after = self.work.steps
        does_more = not self.work.unit and after > before + 1 and not agree(before, after)
        return "other_amount" if self._does_less or does_more else None

    @cached_property
    def changes(self) -> list[Change]:
        judges_run = self.work.is_full_run and not self.mismatch
        return Measures(self.data, self.work, self.rounds, judges_run).all()

    def having(self, outcome: str) -> list[Change]:
        return [x for x in self.changes if x.outcome == outcome]

    @property
    def unaccepted(self) -> list[Change]:
        """Those that are worse. Only a gain makes any acceptable."""
        accepted = self.stored.accepted if self.having("better") else []
        return [x for x in self.having("worse") if x.measure.name not in accepted]

    @cached_property
    def new_faults(self) -> list[Found]:
        better: set[str] = {x.measure.name for x in self.having("better")}
        accepted = set(self.stored.accepted if better else ())
        return [
            x
            for x in self.findings.new
            if x.costs is not None
            and not (x.is_silenced or accepted.intersection(x.costs))
            and not was_only_uncovered(x, better, self.stored.diff)
        ]

    @property
    def unsafe(self) -> list[Change]:
        """Those that could yet turn a gain into a trade-off."""
        return [
            x
            for x in self.having("unclear")
            if (x.leaning == "worse" or x.may_be_much_worse)
            and x.measure.name not in self.stored.accepted
        ]

    @cached_property
    def doubts(self) -> list[Doubt]:
        """What was not checked, and so stands in the way of a pass."""
        found: list[Doubt] = []
        if "losses" not in self.stored.accepted:
            if self.first_nonfinite_step("after"):
                found.append("nonfinite_losses")
            if not self.work.is_known:
                found.append("unknown_work")
        if self.rounds >= LEAST_ROUNDS and self.unmeasured and not self.stored.before.failure:
            found.append("unmeasured")
        return found

    @property
    def has_other_losses(self) -> bool:
        is_accepted = "losses" in self.stored.accepted
        return self.losses.outcome in ("different", "higher") and not is_accepted

    @property
    def unmeasured(self) -> list[Change]:
        return [x for x in self.changes if x.is_judged and x.outcome is None]

    @cached_property
    def verdict(self) -> Verdict:
        stored, better = self.stored, self.having("better")
        before, after = stored.before.failure, stored.after.failure
        if before and (after or before.status != "oom"):
            return "error"
        if after:
            return "regression"
        if stored.obstacle:
            return "incomparable"
        if self.breakages or (self.new_faults and self.rounds >= LEAST_ROUNDS):
            return "regression"
        if self.mismatch:
            return "incomparable"
        if self.unaccepted:
            return "trade_off" if better else "regression"
        if self.has_other_losses:
            return "losses_differ"
        if better or (before and self.rounds):
            if self.unsafe or self.doubts:
                return "unsettled"
            return "accepted_trade_off" if self.having("worse") else "improvement"
        if not self.having("same") or self.having("unclear"):
            return "inconclusive"
        return "unsettled" if self.doubts else "no_change"

    @property
    def open_changes(self) -> list[Change]:
        """Those on which the verdict still hangs."""
        unclear = self.having("unclear")
        if self.rounds >= USUAL_MOST_ROUNDS:
            unclear = [x for x in unclear if x.leaning]
        if self.unaccepted or self.new_faults:
            # A gain beside it would make it a trade-off, which passes only if it is accepted.
            is_worth_it = self.rounds < ROUNDS_PAST_LUCK or bool(self.stored.accepted)
            waits = is_worth_it and not self.having("better")
            return [x for x in unclear if waits and x.leaning == "better"]
        return [x for x in unclear if x in self.unsafe or not self.having("better")]

    @property
    def rounds_due(self) -> int:
        """How many there must be in all before it looks again."""
        rounds, stored = self.rounds, self.stored
        if stored.has_ended:
            return rounds
        if self.breakages or self.mismatch:  # a second round shows whether a script resumes
            return max(rounds, 2)
        if rounds in LOOKS and not self.open_changes:
            return rounds
        return next((n for n in LOOKS if n > rounds), rounds)
