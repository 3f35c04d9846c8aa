"""When a failed claim says more about the machine or the sizes than about the case."""

from pitfalls.analysis.samples import CellData
from pitfalls.catalogue.formula import evaluate
from pitfalls.catalogue.metrics import Metric
from pitfalls.catalogue.spec import Claim

# What the system's own background work takes, and the error of counting it in ticks.
_SPARE_CORES = 0.25


def doubt_about_failure(claim: Claim, data: CellData) -> str | None:
    """Why this cell cannot refute the claim. None if it can."""
    if claim.firm_when and not evaluate(claim.firm_when, data.formula_names):
        return f"too far from the case's sizes: it is firm when {claim.firm_when}"
    metric = Metric.parse(claim.metric) if claim.metric else None
    depends_on_cores = data.device == "lazy" or (metric and metric.is_time)
    if depends_on_cores and (shortage := core_shortage(data)):
        return f"but {shortage}"
    if metric and data.is_resident_fallback(metric.column):
        return "but on resident memory, which fragmentation moves: this system counts no live bytes"
    if metric and metric.is_time and data.device == "mps" and not data.has_event_times:
        return "but on the host's clock, which can run ahead of the GPU's work"
    if claim.status and data.cell.memory_limit_bytes and _has_loose_budget(data):
        return "but this system enforces no budget, so it was only checked between steps"
    return None


def core_shortage(data: CellData) -> str | None:
    """`lazy`, ranks and a loader's workers overlap nothing unless each has a core."""
    if data.cell.cores_needed == data.cell.threads or data.result is None or not data.result.trials:
        return None
    other_cores = max(trial.other_cpu_cores or 0 for trial in data.result.trials)
    free_cores = max(0.0, (data.result.environment.usable_cores or 0) - other_cores)
    if free_cores >= data.cell.cores_needed - _SPARE_CORES:
        return None
    who = "lazy" if data.device == "lazy" else "this case"
    return f"{who} needs {data.cell.cores_needed} free cores, and had as few as {free_cores:.1f}"


def _has_loose_budget(data: CellData) -> bool:
    return data.result is not None and data.result.environment.enforces_budget is False
