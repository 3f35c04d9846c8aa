"""The tags that say what a user sees. Reports and docs group the cases by them, in this order."""

from pitfalls.catalogue.spec import CaseSpec

SYMPTOMS = {
    "memory-growth": "Memory grows each step",
    "memory-peak": "It runs out of memory, with no steady growth",
    "open-files": "It crashes with too many open files",
    "slowing-down": "Steps get slower over time",
    "slow-backward": "Backward is slow, or gets slower",
    "slow-steps": "Every step is slower than it should be",
    "slow-loading": "Batches are slow to arrive, or epochs take too long",
    "slow-compile": "torch.compile stalls, or brings no speed",
    "slow-distributed": "More ranks bring little speed",
}
OTHER_SYMPTOMS = "Other symptoms"


def main_symptom(spec: CaseSpec) -> str:
    """The heading of the first of its tags that names one."""
    tags = (tag.lower() for tag in spec.tags)
    return next((SYMPTOMS[tag] for tag in tags if tag in SYMPTOMS), OTHER_SYMPTOMS)
