"""Figures that pyplot keeps, because they are never closed."""

from collections.abc import Iterator

import numpy as np

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.costs import costliest_line
from pitfalls.diagnose.rules.evidence import Evidence, size
from pitfalls.store.cost_records import OpenFigures

LEAST_FIGURES = 8
LEAST_RISES = 3


def findings(evidence: Evidence) -> Iterator[Finding]:
    counts, costs = [x.count for x in evidence.recording.of(OpenFigures)], evidence.costs
    if len(counts) < LEAST_RISES or counts[-1] < max(LEAST_FIGURES, *counts):
        return
    loop = evidence.timeline.longest_first()[0]
    grown_bytes = float(np.ptp(loop.live_bytes)) if len(loop.records) else 0.0
    held_bytes = sum(rate * own.steps for own, rate, stays in evidence.explained if stays)
    total_bytes = max(0.0, grown_bytes - held_bytes)
    evidence.explained.append((loop, 1.5 * total_bytes / loop.steps, True))
    yield Finding(
        "open_figures",
        "figures_left_open",
        "pyplot keeps every figure, with its pixels, until it is closed.",
        f"{counts[-1]:,} open by now, and about {size(total_bytes / counts[-1])} for each",
        "Call plt.close(figure) once it is saved or logged.",
        costliest_line(costs.where(lambda x: x.activity == "new_figure")),
        bytes_per_step=total_bytes / loop.steps,
        count=counts[-1],
        total_bytes=total_bytes,
    )
