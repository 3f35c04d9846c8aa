"""Gradients that have shrunk into subnormal floats."""

import torch

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.locations import Location
from pitfalls.probes.subnormal_share import count_subnormals
from pitfalls.units import format_quantity

COSTLY_SHARE = 0.05
NOTABLE_SHARE = 0.01
_SAMPLED_TENSORS = 4
_SAMPLED_VALUES = 509


class Subnormals:
    """Looks after every backward, since the phase can last only a few steps, but at a sample."""

    def __init__(self) -> None:
        self.loss_made_at: Location | None = None
        self._backward_at: Location | None = None
        self._peak_share = 0.0
        self._peak_step = 0
        self._turn = 0

    def on_backward(
        self, parameters: list[torch.Tensor], step: int, location: Location | None
    ) -> None:
        """`parameters` come largest first."""
        self._turn += 1
        rest = parameters[_SAMPLED_TENSORS - 1 :]
        chosen = parameters[: _SAMPLED_TENSORS - 1] + (
            [rest[self._turn % len(rest)]] if rest else []
        )
        samples = [
            flat[:: len(flat) // _SAMPLED_VALUES | 1]
            for gradient in _gradients(chosen)
            if gradient.is_contiguous() and (flat := gradient.view(-1)).dtype != torch.float16
        ]
        by_type = ([x for x in samples if x.dtype == dtype] for dtype in {x.dtype for x in samples})
        subnormal, total = count_subnormals(map(torch.cat, by_type))
        if total and subnormal / total >= max(NOTABLE_SHARE, self._peak_share) / 2:
            subnormal, total = count_subnormals(_gradients(parameters))
            if subnormal / total > self._peak_share:
                self._peak_share, self._peak_step = subnormal / total, step + 1
                self._backward_at = location

    @property
    def wants_trace(self) -> bool:
        return self._peak_share >= NOTABLE_SHARE and self.loss_made_at is None

    def findings(self) -> list[Finding]:
        if self._peak_share < NOTABLE_SHARE:
            return []
        share = format_quantity(self._peak_share, "share")
        return [
            Finding(
                "subnormals",
                "attention_subnormals",
                "Gradients have shrunk into subnormal floats, on which many CPUs are far slower.",
                f"{share} of the gradient values in step {self._peak_step}",
                "Look for what saturates on the way to this loss, such as a softmax before "
                "cross_entropy. torch.set_flush_denormal(True) only hides the slowdown.",
                self.loss_made_at or self._backward_at,
                is_note=self._peak_share < COSTLY_SHARE,
                slows_over_time=True,
            )
        ]


def _gradients(parameters: list[torch.Tensor]) -> list[torch.Tensor]:
    """Only on the CPU: a GPU has no such penalty, and reading it would make the host wait."""
    gradients = (parameter.grad for parameter in parameters if parameter.is_cpu)
    return [x.detach() for x in gradients if type(x) is torch.Tensor and x.layout == torch.strided]
