"""From a cell's claims to its verdict."""

from dataclasses import dataclass
from typing import Literal

from pitfalls.analysis.claims import Judgement, judge
from pitfalls.analysis.samples import CellData
from pitfalls.catalogue.metrics import Metric
from pitfalls.catalogue.spec import Headline
from pitfalls.store.folder import StoredRun
from pitfalls.store.schema import Cell

Verdict = Literal[
    "skipped", "error", "not_reproduced", "inconclusive", "mechanism_only", "reproduced"
]
CONFIRMED = ("reproduced", "mechanism_only")

_BUSY_CORES = 0.5
_BUSY_SHARE_OF_CORES = 0.25


@dataclass(frozen=True)
class CellAnalysis:
    data: CellData
    judgements: dict[str, Judgement]
    verdict: Verdict
    reason: str

    @property
    def cell(self) -> Cell:
        return self.data.cell

    @property
    def can_show_symptom(self) -> bool:
        symptoms = [found for found in self.judgements.values() if found.claim.shows == "symptom"]
        return not symptoms or not all(found.lacks_hardware for found in symptoms)

    @property
    def headline(self) -> Headline:
        headline = self.cell.spec.headline_for(self.cell.workload)
        return headline if self.can_show_symptom else headline.otherwise or headline

    @property
    def headline_metric(self) -> Metric:
        return Metric.parse(self.headline.metric)

    @property
    def has_trials(self) -> bool:
        return bool(self.data.result and self.data.result.trials)


@dataclass(frozen=True)
class RunAnalysis:
    label: str
    stored: StoredRun
    cells: list[CellAnalysis]
    warnings: list[str]


def analyse_run(stored: StoredRun, label: str = "") -> RunAnalysis:
    cells = [
        analyse_cell(CellData(cell, stored.results.get(cell.id))) for cell in stored.manifest.cells
    ]
    warnings = []
    if stored.gaps:
        more = f", and {len(stored.gaps) - 3} more" if len(stored.gaps) > 3 else ""
        warnings.append(f"This run is partial: {'; '.join(stored.gaps[:3])}{more}.")
    if busy := [analysis.cell.id for analysis in cells if _was_busy(analysis.data)]:
        warnings.append(
            f"The machine was busy with other work during {len(busy)} of {len(cells)} cells, "
            f"such as {busy[0]}. Times may be high and noisy; run them again on a quiet machine."
        )
    return RunAnalysis(label, stored, cells, warnings)


def analyse_cell(data: CellData) -> CellAnalysis:
    if data.result is None or data.result.skip_reason:
        reason = data.result.skip_reason if data.result else None
        return CellAnalysis(data, {}, "skipped", reason or "not run: the sweep ended before it")
    claims = data.cell.spec.claims_for(data.cell.workload)
    judgements = {name: judge(claim, data) for name, claim in claims.items()}
    return CellAnalysis(data, judgements, *_decide(data, judgements))


def _decide(data: CellData, judgements: dict[str, Judgement]) -> tuple[Verdict, str]:
    cell, trials = data.cell, data.all_trials
    for trial in trials:
        if trial.status in ("crashed", "timeout") and not cell.expects(trial):
            return "error", f"{trial.variant}: {trial.cause} (see {trial.log})"
    if len(trials) < cell.trial_count:
        done = f"{len(trials)} of {cell.trial_count} trials ran"
        return "inconclusive", f"only {done}; resume with the same command and out="
    for name, found in judgements.items():
        if found.outcome == "refuted":
            return "not_reproduced", f"{name}: measured {found.detail}, needs {found.required}"
    for name, found in judgements.items():
        if found.outcome == "inconclusive":
            return "inconclusive", f"{name}: {found.note}"
    if not {"buggy", "fixed"} <= set(cell.variants):
        return "inconclusive", "a verdict needs both buggy and fixed among the variants"

    # Side claims such as equal losses hold for healthy code too, so they never suffice.
    shown = {found.claim.shows for found in judgements.values() if found.outcome == "holds"}
    if "symptom" in shown:
        return "reproduced", ""
    untested = [
        (name, found)
        for shows in ("symptom", "mechanism")
        for name, found in judgements.items()
        if found.claim.shows == shows and found.outcome == "not_applicable"
    ]
    symptoms = [found for _, found in untested if found.claim.shows == "symptom"]
    if "mechanism" in shown and all(found.lacks_hardware for found in symptoms):
        return "mechanism_only", f"the symptom {symptoms[0].note}"
    name, found = min(untested, key=lambda item: item[1].lacks_hardware)  # what the user can change
    return "inconclusive", f"{name}: {found.note}"


def _was_busy(data: CellData) -> bool:
    if data.result is None:
        return False
    timed = [(t.other_cpu_cores, t.case_s) for t in data.result.trials]
    loads = [(cores, span_s) for cores, span_s in timed if cores is not None and span_s]
    total_s = sum(span_s for _, span_s in loads)
    if total_s < 1:  # the kernel counts CPU time in ticks, too coarse for less
        return False
    other_cores = sum(cores * span_s for cores, span_s in loads) / total_s
    cores = data.result.environment.cpu_cores or 1
    return other_cores > max(_BUSY_CORES, _BUSY_SHARE_OF_CORES * cores)
