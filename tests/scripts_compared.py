"""Made-up comparisons of two scripts."""

from helpers import made_up_cell

from pitfalls.store.script_comparison import Found, Script, ScriptComparison, TimedTrial

STEPS = 20


def found(kind, code="code", **fields):
    return Found(kind=kind, where="train.py:1", code=code, cost="much", **fields)


def trial(
    side,
    repeat,
    step_s=0.01,
    stall_s=0,
    peak_bytes=100 * 2**20,
    leak_bytes=0,
    last_loss=1.0,
    loss=1.0,
    steps=STEPS,
    set_up_s=1.0,
    noise=0.002,
    columns=None,
    **facts,
):
    """`stall_s` is added to every tenth step. A `loss` of None is another in each run."""
    factor, loss = 1 + noise * (repeat % 3 - 1), loss or 1 + 0.01 * repeat + (side == "after") / 1e3
    constant = {"samples": 32, "calls_per_backward": 1, "peak_resident_bytes": peak_bytes}
    by_step = {
        "wall_s": [factor * step_s + stall_s * (n % 10 == 9) for n in range(steps)],
        "live_bytes": [leak_bytes * n for n in range(steps)],
        "loss": [*[loss] * (steps - 1), last_loss and loss * last_loss],
        **{name: [x] * steps for name, x in (constant | (columns or {})).items()},
    }
    fields = {"variant": side, "kind": "timing", "repeat": repeat, "seed": 0, "status": "ok"}
    fields |= {"trains": True, "was_stopped": False, "loop_s": steps * step_s, **facts}
    return TimedTrial(
        **fields, peak_bytes=peak_bytes, case_s=set_up_s + steps * step_s, steps=by_step
    )


def comparison(rounds, after=None, name="after.py", before=None, accepted=()):
    sides = {"before": before or {}, "after": after or {}}
    return ScriptComparison(
        created="2026-01-01",
        command=f"pitfalls compare before.py {name}",
        diff=f"+{name}",
        before=Script(name="before.py"),
        after=Script(name=name),
        environment=made_up_cell({"buggy": [1.0]}).result.environment,
        accepted=list(accepted),
        trials=[trial(side, n, **own) for n in range(rounds) for side, own in sides.items()],
    )
