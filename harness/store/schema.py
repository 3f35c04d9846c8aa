"""The result format. docs/result-format.md describes each field."""

from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, model_validator

from pitfalls.catalogue.spec import CaseSpec, Name, Status, Strict

# Format 2 only adds fields, each with a default that is right for format 1.
FORMAT_VERSION = 2

TrialKind = Literal["timing", "evidence"]
TrialKey = tuple[str, TrialKind, int]


class Cell(Strict):
    """One workload of a case under one fully resolved configuration."""

    id: Annotated[str, Field(pattern=r"^\w[\w-]*$")]
    case: Name
    workload: str
    variants: list[str] = Field(min_length=1)
    device: str
    batch_size: int
    scale: str
    steps: int
    repeats: int
    seed: int
    threads: int
    memory_limit_bytes: int | None
    own_budget: bool
    memory_guard: float | None
    timeout_s: float
    swept: dict[str, JsonValue]
    overrides: list[str]
    spec: CaseSpec
    params_on_cpu: dict[str, JsonValue] = {}
    """The CPU's value of each param that has another on this device."""

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if self.workload not in self.spec.workloads or set(self.variants) - set(self.spec.variants):
            raise ValueError("names a workload or variant that its case does not have")
        return self

    @property
    def own_batch_size(self) -> int:
        return self.spec.batch_size_for(self.workload)

    @property
    def cores_needed(self) -> int:
        """On `lazy`, the host's thread works beside the device's."""
        return self.threads + (self.device == "lazy")

    @property
    def formula_names(self) -> dict[str, object]:
        """What the formulas in the case's YAML can refer to."""
        return {
            "workload": self.workload,
            **self.spec.params,
            "batch_size": self.batch_size,
            "own_batch_size": self.own_batch_size,
            "steps": self.steps,
            "scale": self.scale,
            "device": self.device,
            "threads": self.threads,
            "own_budget": self.own_budget,
        }

    @property
    def trial_rounds(self) -> list[tuple[TrialKind, int]]:
        """Each round runs every variant once."""
        evidence_trials = self.spec.evidence_trials if self.spec.probes else 0
        rounds: list[tuple[TrialKind, int]] = [("timing", n) for n in range(self.repeats)]
        return rounds + [("evidence", n) for n in range(evidence_trials)]

    @property
    def trial_count(self) -> int:
        return len(self.trial_rounds) * len(self.variants)

    def expects(self, trial: "Trial") -> bool:
        """Whether a claim says that this trial should end as it did."""
        return any(
            (claim.of, claim.status) == (trial.variant, trial.status)
            and claim.cause_contains in (trial.cause or "")
            for claim in self.spec.claims_for(self.workload).values()
        )


class CaseSource(Strict):
    sha256: str
    diffs: dict[str, str]


class Manifest(Strict):
    """run.json: the plan, written before the first trial."""

    format_version: int = FORMAT_VERSION
    created: str
    sources: dict[str, CaseSource]
    cells: list[Cell] = Field(min_length=1)

    @model_validator(mode="after")
    def _check_sources(self) -> Self:
        for cell in self.cells:
            if cell.case not in self.sources:
                raise ValueError(f"sources: '{cell.case}' is missing")
        return self


class Environment(Strict):
    device: str
    cpu: str
    cpu_cores: int | None
    memory_bytes: int
    gpu: str | None
    system: str
    versions: dict[str, str | None]
    commit: str | None
    live_memory_source: str
    subnormal_slowdown: float | None
    machine_token: str
    usable_cores: float | None = None
    enforces_budget: bool | None = None
    gpu_settings: dict[str, str] = {}


class Trial(Strict):
    """One variant of one cell in one process."""

    variant: str
    kind: TrialKind
    repeat: int
    seed: int
    status: Status
    cause: str | None = None
    log: str | None = None
    startup_s: float | None = None
    setup_s: float | None = None
    loop_s: float | None = None
    case_s: float | None = None
    peak_bytes: int | None = None
    major_faults: int | None = None
    swap_bytes: int | None = None
    other_cpu_cores: float | None = None
    yardstick_s: float | None = None
    steps: dict[str, list[int | float | None]] = {}

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if len({len(values) for values in self.steps.values()}) > 1:
            raise ValueError("the columns of its steps differ in length")
        return self

    @property
    def key(self) -> TrialKey:
        return self.variant, self.kind, self.repeat

    @property
    def step_count(self) -> int:
        return len(next(iter(self.steps.values()), []))


class CellResult(Strict):
    """cells/<id>.json: replaced whole after each trial."""

    format_version: int = FORMAT_VERSION
    cell_id: str
    started: str | None = None
    environment: Environment
    skip_reason: str | None = None
    trials: list[Trial] = []
