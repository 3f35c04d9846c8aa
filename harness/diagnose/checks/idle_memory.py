"""A variable alone holds tensors, and no code that can still run reads it; or a checkpoint is
loaded beside the weights that it replaces."""

from collections.abc import Iterator

from pitfalls.diagnose.model import Finding, Kind, Message, Waste
from pitfalls.diagnose.profile import Profile
from pitfalls.store.records.heap import DeadVariable
from pitfalls.store.records.memory import Levels

KIND = Kind("idle_memory", "high_peaks", order=240, needs=("peak_memory",), memory="each")
NEVER_READ = Message(
    cause="This variable alone holds its tensors throughout the loop, and no code that can still "
    "run reads it.",
    cost="{size:bytes} held",
    fix="Add `del {holder}` after its last use.",
    case="checkpoint_kept",
    needs=("variables",),
)
LOADED_BESIDE = Message(
    cause="The peak comes while a checkpoint is loaded, beside the weights that it replaces.",
    cost="{peak:bytes} then, against {step:bytes} in a step",
    fix="Build the model under torch.device('meta'), and load with assign=True. "
    "Or pass mmap=True to torch.load.",
    case="checkpoint_load_twice",
)


def check(profile: Profile) -> Iterator[Finding]:
    if (peak := profile.peak) is None:
        return
    levels = {x.loop: x for x in profile.of(Levels)}
    for dead in profile.of(DeadVariable):
        floor_bytes = levels[dead.loop].before_bytes if dead.loop in levels else 0
        saves_bytes = min(dead.size_bytes, peak.size_bytes - floor_bytes)
        waste = Waste(peak_bytes=saves_bytes, basis="measured", is_in_steps=False)
        yield Finding(NEVER_READ, dead.place, {"size": dead.size_bytes}, waste, holder=dead.name)
    is_loading = peak.part == "set_up" and peak.activity == "load"
    if is_loading and peak.stack and levels and profile.main is profile:
        step_bytes = max(x.step_bytes for x in levels.values())
        values = {"peak": peak.size_bytes, "step": step_bytes}
        waste = Waste(peak_bytes=peak.size_bytes - step_bytes, is_in_steps=False)
        yield Finding(LOADED_BESIDE, peak.stack[0], values, waste)
