"""Growth in memory or time that no other detector accounts for."""

from collections.abc import Iterable

import numpy as np

from pitfalls.diagnose.detectors.kept_tensors import COSTLY_BYTES_PER_STEP
from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.steps import Loop
from pitfalls.units import format_quantity

_LEAST_STEPS = 15
_BLOCKS = 6
_KERNEL_CACHE_BYTES_PER_STEP = 2**20
_SLOWER_RATIO = 2.0
_SLOWER_S = 1e-3


def _memory(loop: Loop, explained_bytes: float, shapes_vary: bool) -> Finding | None:
    live = np.array(loop.live_bytes[3:], dtype=np.float64)
    floors = np.array([block.min() for block in np.array_split(live, _BLOCKS)])
    rates = np.diff(floors) / (len(live) / _BLOCKS)
    late = np.diff(live[len(live) // 2 :])
    # A cache that fills grows more and more slowly. A leak does not.
    is_steady = rates.min() > 0 and rates[-2:].mean() >= 0.6 * rates[:2].mean()
    is_sawtooth = (
        not is_steady and np.mean(late >= COSTLY_BYTES_PER_STEP) >= 0.9 and np.diff(live).min() < 0
    )
    growth_bytes = float(np.median(rates) if is_steady else np.median(late) if is_sawtooth else 0)
    if growth_bytes - 1.5 * explained_bytes < COSTLY_BYTES_PER_STEP:
        return None
    low, high = (format_quantity(float(value), "bytes") for value in (live.min(), live.max()))
    finding = Finding(
        "unexplained_growth",
        None,
        "Live memory keeps growing, and no tensor that the script's variables hold explains it.",
        f"{format_quantity(growth_bytes, 'bytes')} per step, between {low} and {high} "
        f"over {loop.steps} steps",
        "Look for other objects that pile up: open figures, logs, a library's cache.",
        bytes_per_step=growth_bytes,
    )
    if is_sawtooth:
        finding.case = "reference_cycle"
        finding.cause = "Live memory climbs and then drops, and no variable holds it meanwhile."
        finding.fix = "Look for a reference cycle among the objects made in each step."
    elif shapes_vary and growth_bytes < _KERNEL_CACHE_BYTES_PER_STEP:
        finding.is_note = True
        finding.fix = (
            "The inputs keep changing shape, so this may be torch caching a kernel for each."
        )
    return finding


def _time(loop: Loop) -> Finding | None:
    blocks = np.array_split(np.array(loop.times_s[2:]), _BLOCKS)
    # A low quantile, because other work on the machine only ever adds time.
    typical_s = np.array([np.quantile(block, 0.25) for block in blocks])
    first_s, last_s = float(typical_s[0]), float(typical_s[-1])
    steadily = np.all(np.diff(typical_s) > 0.03 * (last_s - first_s))
    if not steadily or last_s < max(_SLOWER_RATIO * first_s, first_s + _SLOWER_S):
        return None
    before, after = (format_quantity(value, "s") for value in (first_s, last_s))
    return Finding(
        "unexplained_growth",
        None,
        "Steps get steadily slower, for no reason that the probes know.",
        f"from {before} to {after} per step over {loop.steps} steps",
        "Look for work that is redone over the whole history at each step.",
        time_per_step_s=last_s - first_s,
    )


def findings(loops: Iterable[Loop], others: list[Finding], shapes_vary: bool) -> list[Finding]:
    # A graph's size is unknown, so it may explain any amount.
    has_graph = any(other.kind == "retained_graph" for other in others)
    explained_bytes = sum(other.bytes_per_step or 0 for other in others)
    has_slowdown = any(other.slows_over_time and not other.is_note for other in others)
    longest_first = sorted(loops, key=lambda loop: -loop.steps)
    found = []
    if not has_graph:
        measured = (loop for loop in longest_first if len(loop.live_bytes) >= _LEAST_STEPS)
        found.append(
            next(
                filter(None, (_memory(loop, explained_bytes, shapes_vary) for loop in measured)),
                None,
            )
        )
    if not has_slowdown and not has_graph:
        timed = (loop for loop in longest_first if len(loop.times_s) >= 2 * _LEAST_STEPS)
        found.append(next(filter(None, map(_time, timed)), None))
    return [finding for finding in found if finding]
