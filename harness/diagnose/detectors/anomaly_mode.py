"""Anomaly detection that stays on."""

import torch

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.locations import Location
from pitfalls.probes.autograd_nodes import nodes_created


class AnomalyMode:
    def __init__(self) -> None:
        self.enabled_at: Location | None = None
        self._passes = 0
        self._passes_on = 0
        self._nodes_on = 0
        self._nodes = nodes_created() or 0

    def on_backward(self) -> None:
        nodes, self._nodes = (nodes_created() or 0) - self._nodes, nodes_created() or 0
        self._passes += 1
        if torch.is_anomaly_enabled():
            self._passes_on += 1
            self._nodes_on += nodes

    def findings(self) -> list[Finding]:
        if self._passes_on < max(2, self._passes / 2):
            return []
        nodes = round(self._nodes_on / self._passes_on)
        return [
            Finding(
                "anomaly_mode",
                "anomaly_mode_on",
                "Anomaly detection is on, so autograd saves a Python traceback for every node.",
                f"{nodes:,} tracebacks for each backward, in {self._passes_on} of {self._passes}",
                "Switch it on only while hunting a NaN.",
                self.enabled_at,
                count=nodes,
            )
        ]
