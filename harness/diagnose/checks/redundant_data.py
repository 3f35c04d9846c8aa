"""Data is at least 97% zeros, or its rows are overlapping windows."""

from collections.abc import Iterator
from dataclasses import replace

from pitfalls.diagnose.model import MIB, Finding, Kind, Message, Thresholds, Waste
from pitfalls.diagnose.profile import Profile, largest_line

KIND = Kind(
    "redundant_data",
    "high_peaks",
    order=260,
    needs=("variables", "values", "peak_memory"),
    memory="each",
)
ZEROS = Message(
    cause="Nearly all of this data is zeros, and each of them is stored.",
    cost="{data.size_bytes:bytes} held, where {data.needed_bytes:bytes} would do",
    fix="Keep it as a sparse tensor or as indices, and make only a batch dense.",
    thresholds=Thresholds(peak_bytes=64 * MIB),
)
WINDOWS = replace(
    ZEROS,
    cause="The rows of this data are overlapping windows, so each value is stored many times.",
    fix="Keep the series, and cut each window when it is needed.",
)


def check(profile: Profile) -> Iterator[Finding]:
    for data in profile.wide_data:
        message, peak = {"zeros": ZEROS, "windows": WINDOWS}.get(data.what), profile.peak
        if message and peak:
            saves_bytes = min(data.size_bytes - data.needed_bytes, peak.size_bytes)
            location, waste = (
                data.place or largest_line(peak),
                Waste(peak_bytes=saves_bytes, is_in_steps=False),
            )
            yield Finding(message, location, {"data": data}, waste, holder=data.holder)
