"""Memory and step time over the steps of a diagnosed script."""

import base64
import warnings
from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pitfalls.analysis.series import Series
from pitfalls.diagnose.model import Curve, Diagnosis
from pitfalls.report import style
from pitfalls.report.views import Picture
from pitfalls.units import Unit, format_quantity

_MOST_CURVES = 4
_MOST_POINTS = 1000
_MARKED_POINTS = 80
# On a smaller scale, the few KiB that any loop gains would look like a leak.
_LEAST_SCALE_BYTES = 4 * 2**20
_HEIGHT_IN = 2.3

_Line = tuple[str, Series, Series]


def _figure(title: str, method: str, footer: str, lines: list[_Line], name: str) -> Figure:
    unit: Unit = "s" if name == "step time" else "bytes"
    looks = [{"color": x["color"], "linestyle": x["linestyle"]} for x in style.PLAIN_LOOKS]
    legend = [style.legend_entry(line[0], **x) for line, x in zip(lines, looks, strict=False)]
    sheet = style.Sheet(title, method, footer, _HEIGHT_IN + 0.6, legend if lines[1:] else ())
    axes = sheet.axes(1.05, 0.05, style.WIDTH_IN - 1.35, _HEIGHT_IN)
    every = np.concatenate([values for _, _, values in lines])
    top = max(float(every.max()), _LEAST_SCALE_BYTES if unit == "bytes" else 0)
    divisor = style.label_axis(axes.yaxis, name, unit, max(top, -every.min()), _HEIGHT_IN)
    for (_, steps, values), look in zip(lines, looks, strict=False):
        stride = -(-len(steps) // _MOST_POINTS)
        marker = "o" if len(steps) <= _MARKED_POINTS else None
        axes.plot(steps[::stride], values[::stride] / divisor, marker=marker, ms=3, **look)
    axes.set_ylim((min(0.0, every.min()) - 0.03 * top) / divisor, 1.08 * top / divisor)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10], integer=True))
    axes.set_xlabel("step")
    axes.grid(axis="y")
    return sheet.figure


def _picture(title: str, draw: Callable[[], Figure]) -> Picture:
    with (
        warnings.catch_warnings(action="ignore"),
        style.house_style(),
    ):  # the browser has the glyphs
        svg = style.render(draw(), "svg")
    return Picture(None, "", title, False, base64.b64encode(svg).decode())


def _change(size_bytes: float, steps: Series) -> str:
    size, span = format_quantity(abs(size_bytes), "bytes"), f"{steps[-1] - steps[0]:,.0f} steps"
    if not size_bytes:
        return f"stayed level for {span}"
    return f"{'fell' if size_bytes < 0 else 'rose'} by {size} in {span}"


def _memory(curves: list[Curve], footer: str, remark: str) -> Picture:
    lines = [
        (x.process, np.array(x.steps, float), np.array(x.live_bytes, float) - x.live_bytes[0])
        for x in curves
    ]
    process, steps, changes = max(lines, key=lambda line: line[2][-1])
    is_resident = any(x.live_source == "rss" for x in curves)
    owner = "host " * any(x.device_bytes for x in curves)
    title = f"{'Resident' if is_resident else 'Live'} {owner}memory {_change(changes[-1], steps)}"
    title += f" of {process}" * bool(lines[1:])
    method = f"At the end of each recorded step, from the first after the warm-up.{remark}"
    return _picture(title, lambda: _figure(title, method, footer, lines, "change in memory"))


def _on_device(curve: Curve, device: str, footer: str) -> Picture:
    steps = np.array(curve.steps, float)
    allocated, reserved = np.array(curve.device_bytes[device], float).T
    title = f"Memory on {device} {_change(allocated[-1] - allocated[0], steps)}"
    method = f"By its allocator, at the end of each recorded step ({curve.process})."
    lines = [("allocated", steps, allocated), ("reserved", steps, reserved)]
    return _picture(title, lambda: _figure(title, method, footer, lines, "memory"))


def _step_time(curves: list[Curve], footer: str, remark: str) -> Picture | None:
    lines = []
    for curve in curves:
        pairs = [pair for pair in zip(curve.steps, curve.times_s, strict=True) if pair[1]]
        if len(pairs) > 1:
            steps, times_s = np.array(pairs, float).T
            lines.append((curve.process, steps, times_s))
    if not lines:
        return None
    process, _, times_s = lines[0]
    quarter = max(1, len(times_s) // 4)
    early, late = (
        format_quantity(float(np.median(x)), "s") for x in (times_s[:quarter], times_s[-quarter:])
    )
    title = f"Steps took {early} at first and {late} at the end" + f" in {process}" * bool(
        lines[1:]
    )
    method = f"Medians of the first and last quarter of those recorded and not traced.{remark}"
    method += " On the host's clock." * any(x.device_bytes for x in curves)
    return _picture(title, lambda: _figure(title, method, footer, lines, "step time"))


def pictures_of(diagnosis: Diagnosis, footer: str) -> list[Picture]:
    """Of the processes with a finding, and of those that are no loader's workers."""
    named = {name for x in diagnosis.findings for name in (x.process or "").split(", ")}
    curves = [x for x in diagnosis.curves if x.process in named or "worker" not in x.process]
    curves.sort(key=lambda x: (x.process not in named, -x.steps[-1]))
    if not curves:
        return []
    remark = f" {_MOST_CURVES} of {len(curves)} are shown." * (len(curves) > _MOST_CURVES)
    drawn = (draw(curves[:_MOST_CURVES], footer, remark) for draw in (_memory, _step_time))
    owners = {name: x for x in reversed(curves) for name in x.device_bytes}
    devices = [_on_device(owners[name], name, footer) for name in sorted(owners)[:_MOST_CURVES]]
    return [*devices, *filter(None, drawn)]
