"""Reads sizes, and writes quantities for people."""

import math
import re
from typing import Literal

Unit = Literal["s", "bytes", "share", "ratio", "count"]

_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?b?)|b?)")
_BYTE_UNITS = (("GiB", 2.0**30), ("MiB", 2.0**20), ("KiB", 2.0**10), ("B", 1.0))
_TIME_UNITS = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6))


def parse_size_bytes(text: str) -> int:
    """`2GB` is decimal. `2GiB` is binary, and so is `2g`, as in Docker and Slurm."""
    match = _SIZE.fullmatch(text.strip().lower())
    if not match:
        raise ValueError(f"cannot read the size '{text}'. Write it like 2GB, 2g, 2GiB or 512MiB")
    number, prefix, suffix = match.groups()
    if float(number) > 2.0**63:
        raise ValueError("that size is more than any machine has")
    base = 1000 if suffix == "b" else 1024
    return round(float(number) * float(base) ** ("kmgt".index(prefix) + 1 if prefix else 0))


def display_unit(magnitude: float, unit: Unit) -> tuple[str, float]:
    """The symbol to show a value of this magnitude in, and what to divide it by."""
    if unit in ("bytes", "s"):
        ladder = _BYTE_UNITS if unit == "bytes" else _TIME_UNITS
        return next((step for step in ladder if abs(magnitude) >= step[1]), ladder[-1])
    return {"share": ("%", 0.01), "ratio": ("×", 1.0), "count": ("", 1.0)}[unit]


def format_number(value: float) -> str:
    """Three significant digits, or all the digits before the point."""
    if abs(value) >= 999.5:
        return f"{value:,.0f}"
    return f"{value + 0.0:.3g}"


def format_quantity(value: float | None, unit: Unit) -> str:
    if value is None or not math.isfinite(value):
        return "n/a"
    symbol, divisor = display_unit(value, unit)
    number = format_number(round(value) if symbol == "B" else value / divisor)
    return f"{number} {symbol}" if unit in ("bytes", "s") else f"{number}{symbol}"
