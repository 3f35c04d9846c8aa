"""Hooks that are registered step after step and never removed."""

from collections.abc import Iterator

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.evidence import Evidence
from pitfalls.store.recording import Hooks

LEAST_HOOKS = 4
LEAST_RISING_STEPS = 2
ASSUMED_SHARE = 0.25
"""Of a step, to rank it by. What the hooks do is not timed."""


def findings(evidence: Evidence) -> Iterator[Finding]:
    for hooks in {x.place: x for x in evidence.recording.of(Hooks)}.values():
        if hooks.count >= LEAST_HOOKS and hooks.rising_steps >= LEAST_RISING_STEPS:
            yield Finding(
                "hook_pileup",
                "hook_per_step",
                "A hook is registered again and again, and every copy runs on each call.",
                f"{hooks.count:,} hooks by now",
                "Register it once before the loop, or call .remove() on each handle.",
                hooks.place,
                holder=hooks.holder,
                count=hooks.count,
                slows_over_time=True,
                share=ASSUMED_SHARE,
            )
