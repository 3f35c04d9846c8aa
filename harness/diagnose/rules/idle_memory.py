"""Tensors that are kept though nothing can read them, and weights that are there twice."""

from collections.abc import Iterator

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.evidence import Evidence, size
from pitfalls.store.cost_records import DeadVariable, Levels


def findings(evidence: Evidence) -> Iterator[Finding]:
    costs, peak = evidence.costs, evidence.costs.peak
    if peak is None:
        return
    levels = {x.loop: x for x in evidence.recording.of(Levels)}
    for dead in {x.place: x for x in evidence.recording.of(DeadVariable)}.values():
        finding = Finding(
            "idle_memory",
            "checkpoint_kept",
            "This variable alone holds its tensors throughout the loop, and no code that can "
            "still run reads it.",
            f"{size(dead.size_bytes)} held",
            f"Add `del {dead.name}` after its last use.",
            dead.place,
            holder=dead.name,
        )
        floor_bytes = levels[dead.loop].before_bytes if dead.loop in levels else 0
        saves_bytes = min(dead.size_bytes, peak.size_bytes - floor_bytes)
        yield from costs.priced(finding, saves_bytes=saves_bytes)
    if peak.part == "set_up" and peak.activity == "load" and peak.stack and levels:
        step_bytes = max(x.step_bytes for x in levels.values())
        finding = Finding(
            "idle_memory",
            "checkpoint_load_twice",
            "The peak comes while a checkpoint is loaded, beside the weights that it replaces.",
            f"{size(peak.size_bytes)} then, against {size(step_bytes)} in a step",
            "Build the model under torch.device('meta'), and load with assign=True. "
            "Or pass mmap=True to torch.load.",
            peak.stack[0],
        )
        yield from costs.priced(finding, saves_bytes=peak.size_bytes - step_bytes)
