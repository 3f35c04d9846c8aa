"""Made-up comparisons of two scripts."""

from helpers import made_up_cell

from pitfalls.store.schema import Trial
from pitfalls.store.script_comparison import Found, Script, ScriptComparison

STEPS = 20


def found(kind, code="code"):
    return Found(kind=kind, where="train.py:1", code=code, cost="much")


def trial(
    side, repeat, step_s=0.01, stall_s=0, peak_bytes=100 * 2**20, leak_bytes=0, last_loss=1.0
):
    """`stall_s` is added to every tenth step."""
    noise = 1 + 0.002 * (repeat % 3)
    steps = {
        "wall_s": [noise * step_s + stall_s * (n % 10 == 9) for n in range(STEPS)],
        "live_bytes": [leak_bytes * n for n in range(STEPS)],
        "peak_resident_bytes": [peak_bytes] * STEPS,
        "loss": [*[1.0] * (STEPS - 1), last_loss],
    }
    fields = {"variant": side, "kind": "timing", "repeat": repeat, "seed": 0, "status": "ok"}
    return Trial(**fields, peak_bytes=peak_bytes, steps=steps)


def comparison(rounds, after=None, name="after.py"):
    sides = {"before": {}, "after": after or {}}
    return ScriptComparison(
        created="2026-01-01",
        command=f"pitfalls compare before.py {name}",
        diff=f"+{name}",
        before=Script(name="before.py"),
        after=Script(name=name),
        environment=made_up_cell({"buggy": [1.0]}).result.environment,
        trials=[trial(side, n, **own) for n in range(rounds) for side, own in sides.items()],
    )
