"""The schema of a case's YAML. Results store it, so a change here is a change of format."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    PositiveInt,
    model_validator,
)

from pitfalls.catalogue.metrics import PROBE_LABELS, Metric
from pitfalls.errors import describe_unknown

SCALES = ("smoke", "quick", "full")
NAME_PATTERN = r"^[A-Za-z][A-Za-z0-9_]{0,59}$"
PLACEHOLDER = re.compile(r"\{(\w+)\}")
HARDWARE_LABELS = {
    "accelerator": "an accelerator",
    "cpu": "a CPU",
    "subnormal_penalty": "a CPU that is slow on subnormal floats",
}

Status = Literal["ok", "oom", "timeout", "crashed", "skipped"]
Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Formula = Annotated[str, BeforeValidator(str)]


def _checked_metric(text: str) -> str:
    Metric.parse(text)
    return text


MetricText = Annotated[str, AfterValidator(_checked_metric)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class Claim(Strict):
    """A checkable statement: bounds on a `metric`, the `same` values, or a trial's `status`."""

    says: str
    shows: Literal["symptom", "mechanism", "fix", "remedy"]
    of: str = "buggy"

    metric: MetricText | None = None
    over: str | None = None
    minus: str | None = None
    at_least: Formula | None = None
    at_most: Formula | None = None

    same: list[str] = []
    like: str = "fixed"
    tolerance: float = Field(default=1e-5, ge=0)

    status: Status | None = None
    cause_contains: str = ""

    workload: str | None = None
    hardware: Literal["accelerator", "cpu", "subnormal_penalty"] | None = None
    when: Formula | None = None
    firm_when: Formula | None = None

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if sum(map(bool, (self.metric, self.same, self.status))) != 1:
            raise ValueError("a claim needs exactly one of metric, same and status")
        if self.metric and self.at_least is None and self.at_most is None:
            raise ValueError("a claim on a metric needs at_least or at_most")
        if self.over and self.minus:
            raise ValueError("a claim takes over or minus, not both")
        if len(set(self.variants)) != len(self.variants):
            raise ValueError(f"a claim cannot compare '{self.of}' with itself")
        return self

    @property
    def variants(self) -> list[str]:
        other = self.like if self.same else self.over or self.minus
        return [self.of, other] if other else [self.of]

    @property
    def formulas(self) -> list[str]:
        candidates = (self.at_least, self.at_most, self.when, self.firm_when)
        return [formula for formula in candidates if formula is not None]


class Headline(Strict):
    """The case's main figure. Its metric also ranks the remedies."""

    metric: MetricText
    title: str
    plot: Literal["steps", "seeds", "bars", "phases", "budget"] = "steps"


class Workload(Strict):
    about: str = ""
    memory_limit: Formula | None = None
    headline: Headline | None = None


class Reference(Strict):
    title: str
    url: Annotated[str, Field(pattern=r"^https?://[^\s<>()\"]+$")] | None = None


class CaseSpec(Strict):
    """A case at one scale."""

    title: str
    tags: list[str] = []
    symptom: str
    cause: str
    reported: str = ""
    inferred: str = ""
    notes: list[str] = []
    sources: list[Reference] = []

    batch_size: PositiveInt
    steps: PositiveInt
    warmup_steps: int = Field(default=2, ge=0)
    params: dict[Name, JsonValue] = {}
    probes: list[str] = ["autograd_nodes", "host_reads", "subnormal_share"]
    return_freed_memory: bool = False
    evidence_trials: int = Field(default=1, ge=1, le=1000)

    workloads: dict[Name, Workload] = Field(default={"main": Workload()}, min_length=1)
    variants: dict[Name, str]
    headline: Headline
    claims: dict[Name, Claim]

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        for required in ("buggy", "fixed"):
            if required not in self.variants:
                raise ValueError(f"variants: '{required}' is missing")
        for probe in self.probes:
            if probe not in PROBE_LABELS:
                raise ValueError(f"probes: {describe_unknown('probe', probe, PROBE_LABELS)}")
        for name, claim in self.claims.items():
            for variant in claim.variants:
                if variant not in self.variants:
                    problem = describe_unknown("variant", variant, self.variants)
                    raise ValueError(f"claims.{name}: {problem}")
            if claim.workload and claim.workload not in self.workloads:
                problem = describe_unknown("workload", claim.workload, self.workloads)
                raise ValueError(f"claims.{name}: {problem}")
        fillable = [*self.variants, *self.claims, "ratio", "budget", "steps"]
        for workload in self.workloads:
            if not any(claim.shows == "symptom" for claim in self.claims_for(workload).values()):
                raise ValueError(f"claims: none shows the symptom in the workload '{workload}'")
            for name in PLACEHOLDER.findall(self.headline_for(workload).title):
                if name not in fillable:
                    raise ValueError(f"headline: {describe_unknown('placeholder', name, fillable)}")
        return self

    def claims_for(self, workload: str) -> dict[str, Claim]:
        return {
            name: claim for name, claim in self.claims.items() if claim.workload in (None, workload)
        }

    def headline_for(self, workload: str) -> Headline:
        return self.workloads[workload].headline or self.headline


def at_scale(node: Any, scale: str) -> Any:
    """Replace each `{smoke: a, quick: b, full: c}` by its value; a missing scale takes `quick`."""
    if not isinstance(node, dict):
        return node
    if "quick" in node and set(node) <= set(SCALES):
        return node.get(scale, node["quick"])
    return {key: at_scale(value, scale) for key, value in node.items()}
