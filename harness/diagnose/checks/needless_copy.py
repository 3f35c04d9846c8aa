"""`repeat` or a broadcast product copies the same values {LEAST_REPEATS} times or more, or
`copy.deepcopy` runs in every step."""

from collections.abc import Iterator
from dataclasses import replace

from pitfalls.diagnose.model import Finding, Kind, Message, Waste
from pitfalls.diagnose.profile import Profile
from pitfalls.diagnose.profile.operators import share_of_line
from pitfalls.diagnose.profile.time import TimeView, costliest_line, seconds
from pitfalls.store.records.operators import LineWork, StepWork

LEAST_REPEATS = 4
SLOWEST_COPY_BYTES_PER_S = 1e9
_REPEATING = ("repeat", "tile", "repeat_interleave")
_PRODUCTS = ("matmul", "einsum")

KIND = Kind("needless_copy", "high_peaks", order=270, needs=("time_samples",))
REPEATED = Message(
    cause="{name} makes {copies:,} real copies of the same values.",
    cost="{after:bytes} for {before:bytes} of values",
    fix="Leave the dimension at size 1 for broadcasting, or use expand.",
    case="mask_repeat",
    needs=("operators", "peak_memory", "device_time"),
)
IN_PRODUCT = replace(
    REPEATED,
    cause="{name} makes {copies:,} copies of an operand, to broadcast it.",
    fix="Write it with torch.einsum, or move the dimension that they do not share into the rows.",
)
DEEP_COPY = Message(
    cause="copy.deepcopy runs in every step, and walks each object in Python.",
    fix="Copy once, and then update the copy in place. Or copy only what is changed.",
    needs=("lines",),
)


def _broadcast_copy(time: TimeView, work: StepWork, line: LineWork) -> Iterator[Finding]:
    copies = [x for x in line.operators if x.copy and x.name in (*_REPEATING, *_PRODUCTS)]
    if (calls := max(copies, key=lambda x: x.copy or (0, 0), default=None)) is None:
        return
    before, after = calls.copy or (1, 1)
    if before == 1 or after < LEAST_REPEATS * before:
        return
    before, after = work.size_bytes(after) * before // after, work.size_bytes(after)
    # A product's backward is as large as its copy, and goes with it.
    message, time_s = IN_PRODUCT, time.line_s(work, line) * share_of_line(calls, line)
    if calls.name in _REPEATING:
        # What is over went into first touches of memory that something else keeps.
        most_s = (
            (after - before) * calls.count * time.steps_in(work.loop) / SLOWEST_COPY_BYTES_PER_S
        )
        message, time_s = REPEATED, min(time_s, most_s)
    values = {"name": calls.name, "copies": after // before, "before": before, "after": after}
    yield Finding(
        message, line.place, values, Waste(time_s, 0.9, after - before), count=after / before
    )


def check(profile: Profile) -> Iterator[Finding]:
    for work, line in profile.operators.logged_lines:
        yield from _broadcast_copy(profile.arithmetic, work, line)
    copying = profile.time.doing("deep_copy")
    if profile.operators.runs[location := costliest_line(copying)]:
        yield Finding(DEEP_COPY, location, waste=Waste(seconds(copying), 0.9))
