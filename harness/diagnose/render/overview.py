"""Where a script's time went and what filled its peak, as text for a terminal."""

import textwrap
from collections.abc import Iterator

from pitfalls.diagnose.model import Diagnosis, LineTime, Memory, Part, Times
from pitfalls.diagnose.render.wording import on_memory
from pitfalls.report.markup import printable
from pitfalls.store.records.location import Location
from pitfalls.units import format_quantity

_SHOWN_LINES = 5
_FURTHER_LINES = 2
_LEAST_KIND_BYTES = 1024
"""Adam keeps its counts of steps on the host."""
_LEAST_SHOWN_SHARE = 0.02
_LEAST_PART_SHARE = 0.05
UNPLACED = "piled up over the steps, at no known line"
FEW_SAMPLES = 30
_NOTABLE_PROBE_SHARE = 0.1
_CODE_WIDTH = 60
_DURING = {"steps": "", "set_up": " (set-up)", "workers": " (workers)"}


def _time(time_s: float) -> str:
    return format_quantity(time_s, "s")


def _size(size_bytes: float) -> str:
    return format_quantity(size_bytes, "bytes")


def _row(figures: str, location: Location, remark: str = "") -> str:
    code = (
        location.code
        if len(location.code) <= _CODE_WIDTH
        else location.code[: _CODE_WIDTH - 3] + "..."
    )
    return printable(f"   {figures}  {location.file}:{location.line}{remark}: {code}")


def shown_parts(
    parts: tuple[Part, ...], whole: float, level: int = 1
) -> Iterator[tuple[int, Part]]:
    """Each with its level under the line. `whole` is the step's time, or the peak."""
    for part in (x for x in parts if x.amount >= _LEAST_PART_SHARE * whole > 0):
        yield level, part
        yield from shown_parts(part.parts, whole, level + 1)


def _part_row(figures: str, level: int, part: Part) -> str:
    return printable(f"   {figures}  {'  ' * level}{part.name}")


def about_device(times: Times) -> str:
    text = f"These are the host's times. It waits {_time(times.waiting_s or 0)} for the device"
    text += f", which works for {_time(times.device_s)}." if times.device_s else "."
    if times.probe_waiting_s >= _NOTABLE_PROBE_SHARE * sum(times.by_phase.values()) > 0:
        text += f" Our own looks waited {_time(times.probe_waiting_s)} more, in the script's place."
    return text


def remark_on(line: LineTime) -> str:
    parts = (("waits", line.waiting_s), ("device", line.device_s))
    least_s = _LEAST_SHOWN_SHARE * line.larger_s
    shown = ", ".join(f"{name} {_time(x)}" for name, x in parts if x and x >= least_s)
    return f" ({shown})" if shown else _DURING[line.during]


def reserved_text(memory: Memory) -> str:
    """At a failure, that of the moment."""
    peak, unused_bytes = memory.peak, memory.unused_bytes
    size_bytes = peak.reserved_bytes if unused_bytes is None else peak.size_bytes + unused_bytes
    return f" ({_size(size_bytes)} reserved)" if size_bytes else ""


def _time_text(times: Times) -> str:
    step_s = sum(times.by_phase.values())
    set_up = f"{_time(times.set_up_s)} outside them, imports apart"
    if not step_s:
        rows = [f"Time: no steps were timed, and {set_up.replace('outside them', 'in all')}."]
    else:
        rough = f" Rough: only {times.samples} samples." * (times.samples < FEW_SAMPLES)
        phases = [
            f"{name} {_time(x)} ({x / step_s:.0%})" for name, x in times.by_phase.items() if x
        ]
        rows = [f"Time: steps of {_time(step_s)}, and {set_up}.{rough}", f"   {', '.join(phases)}"]
        if times.evaluation_s >= _LEAST_SHOWN_SHARE * step_s:
            rows.append(
                f"   Of other, {_time(times.evaluation_s)} is evaluation between the steps."
            )
        if times.waiting_s is not None:
            rows.append(textwrap.indent(textwrap.fill(about_device(times), 97), "   "))
    for line in times.by_line[:_SHOWN_LINES]:
        if line.share >= _LEAST_SHOWN_SHARE or (line.device_s or 0) > _LEAST_SHOWN_SHARE * step_s:
            figures = f"{line.share:>4.0%} {_time(line.time_per_step_s):>8}"
            rows.append(_row(figures, line.location, remark_on(line)))
            whole_s = line.time_per_step_s / (line.share or 1)
            rows += (
                _part_row(f"{x.amount / whole_s:>4.0%} {_time(x.amount):>8}", level, x)
                for level, x in shown_parts(line.parts, whole_s)
            )
    return "\n".join(rows)


def _peak_text(memory: Memory, has_device: bool, most_lines: int) -> str:
    peak = memory.peak
    title = "When memory ran out" if memory.has_run_out else "Peak"
    device = f" {on_memory(peak.device)}{reserved_text(memory)}" * has_device
    stack = " < ".join(f"{x.file}:{x.line}" for x in peak.stack[:4])
    kinds = sorted(peak.by_kind.items(), key=lambda pair: -pair[1])
    least_bytes = _LEAST_KIND_BYTES if has_device else 1
    rows = [
        printable(f"{title}: {_size(peak.size_bytes)}{device}{f', at {stack}' * bool(stack)}."),
        "   "
        + ", ".join(
            f"{name.replace('_', ' ')} {_size(x)}" for name, x in kinds if x >= least_bytes
        ),
    ]
    if memory.requested_bytes and peak.stack:
        rows.append(_row(f"{_size(memory.requested_bytes):>13}", peak.stack[0], " (refused)"))
    for line in memory.by_line[:most_lines]:
        if line.size_bytes >= _LEAST_SHOWN_SHARE * peak.size_bytes:
            rows.append(_row(f"{_size(line.size_bytes):>13}", line.location))
            parts = shown_parts(line.parts, peak.size_bytes)
            rows += (_part_row(f"{_size(x.amount):>13}", level, x) for level, x in parts)
    if memory.unplaced_bytes > _LEAST_PART_SHARE * peak.size_bytes:
        rows.append(f"   {_size(memory.unplaced_bytes):>13}  {UNPLACED}")
    return "\n".join(row for row in rows if row.strip())


def overview_text(diagnosis: Diagnosis) -> list[str]:
    parts = [_time_text(diagnosis.times)] if diagnosis.times else []
    for number, memory in enumerate(diagnosis.memories):
        most_lines = _FURTHER_LINES if number else _SHOWN_LINES
        parts.append(_peak_text(memory, diagnosis.has_device, most_lines))
    return parts
