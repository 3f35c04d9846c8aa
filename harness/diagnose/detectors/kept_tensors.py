"""Tensors that pile up: with their graphs, as views, in a container, or as one that grows."""

from collections.abc import Iterable

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.holders import Holder, Interval, per_step
from pitfalls.units import format_quantity

COSTLY_BYTES_PER_STEP = 64 * 1024
PINNED_BYTES_PER_STEP = 16 * 1024
PINNED_RATIO = 3
JOIN_ONCE = "Keep the pieces in a list and join them once, or fill a tensor allocated beforehand."
_LEAST_RISES = 3
# Shorter climbs are what gradient accumulation and small buffers look like.
_LEAST_GRAPH_STEPS = 4
_LEAST_STEPS = 8
_SEVERITY = ("retained_graph", "pinned_storage", "quadratic_copy", "growing_container")


def _size(size_bytes: float) -> str:
    return format_quantity(size_bytes, "bytes")


def is_suspect(holder: Holder) -> bool:
    """Worth tracing."""
    return len(holder.chain) >= 2 or holder.longest_climb()[0] >= 2


def is_urgent(holder: Holder) -> bool:
    """Worth slowing the script for: it has just grown, and by much."""
    if 0 < len(holder.chain) < _LEAST_RISES + 1 and holder.chain_misses < 2:
        return True
    if holder.graph_count > 1 and any(x.change == "grew" for x in holder.intervals[-16:]):
        return True
    recent = [interval for interval in holder.intervals[-3:] if interval.change == "grew"]
    costly = per_step(recent, lambda x: x.storage_bytes) >= PINNED_BYTES_PER_STEP
    repeated = holder.longest_climb()[0] >= 2 or len(holder.intervals) == 1
    return bool(recent) and repeated and costly


def _chained(holder: Holder) -> Finding | None:
    if len(holder.chain) < _LEAST_RISES or sum(x.steps for x in holder.chain) < _LEAST_GRAPH_STEPS:
        return None
    rates = sorted(interval.live_bytes / max(1, interval.steps) for interval in holder.chain)
    growth_bytes = max(0.0, rates[len(rates) // 2])
    is_scalar = holder.visible_bytes <= 8 * holder.count
    is_module_state = "." in holder.path
    return Finding(
        "retained_graph",
        "loss_sum_tensor"
        if is_scalar
        else "ema_with_graph"
        if is_module_state
        else "retain_graph_state",
        "Each step's value is computed from the last one's, so its graph spans all of those steps.",
        f"the process's live memory grows by {_size(growth_bytes)} per step",
        "Detach what is carried from step to step, with .detach() or .item(). "
        "Then backward needs no retain_graph=True.",
        bytes_per_step=growth_bytes,
        slows_over_time=True,
    )


def _piled_up(holder: Holder) -> Finding | None:
    rises, climb_steps = holder.longest_climb()
    has_graph = per_step(holder.growth, lambda x: x.graph_count) > 0 and not holder.is_recopied
    if rises < _LEAST_RISES or climb_steps < (_LEAST_GRAPH_STEPS if has_graph else _LEAST_STEPS):
        return None
    own = holder.own_intervals()
    last_rise = max(index for index, interval in enumerate(own) if interval.change == "grew")
    active = [x for x in own[: last_rise + 1] if x.change in ("grew", "flat")]
    levels_off = holder.levels_off() and not holder.is_replayed
    if has_graph:
        return _kept_graphs(holder, active, levels_off)
    if levels_off:
        # Never shown, but still the explanation for this much growth.
        kept_bytes = per_step(active, lambda x: x.storage_bytes)
        return Finding("bounded", None, "", "", "", bytes_per_step=kept_bytes, is_note=True)
    return _recopied(holder, active) if holder.is_recopied else _kept_values(holder, active)


def _until(holder: Holder) -> str:
    return ", until it is emptied" if holder.was_emptied else ""


def _kept_graphs(holder: Holder, active: list[Interval], levels_off: bool) -> Finding:
    live_bytes = max(0.0, per_step(active, lambda x: x.live_bytes))
    count, loop = per_step(active, lambda x: x.held), active[0].loop
    # A graph on every sample of a data set levels off too, but only after a whole epoch's worth.
    is_brief = holder.longest_climb()[1] < loop.steps / 6
    return Finding(
        "retained_graph",
        "tree_lstm_graph" if loop.is_training else "eval_without_no_grad",
        "Tensors are kept with their autograd graphs, and so with all that those graphs saved.",
        f"{count:.3g} more per step; the process's live memory grows by {_size(live_bytes)} "
        f"per step{', until it levels off' if levels_off else _until(holder)}",
        "Store .detach() or .item() instead, and run evaluation under torch.no_grad().",
        bytes_per_step=live_bytes,
        count=count,
        is_note=levels_off and (is_brief or holder.is_capped or holder.turns_over),
    )


def _recopied(holder: Holder, active: list[Interval]) -> Finding | None:
    # Inputs of random length also grow a few times running, but not at nearly every look.
    falls = sum(interval.change == "emptied" for interval in holder.intervals)
    if holder.longest_climb()[0] < 2 * _LEAST_RISES or falls > len(holder.growth) / 3:
        return None
    added = _size(per_step(active, lambda x: x.storage_bytes))
    return Finding(
        "quadratic_copy",
        "cat_in_loop",
        "A growing tensor is rebuilt each step, which copies everything collected so far.",
        f"{_size(holder.peak_bytes)} copied per step by now, {added} more each step",
        JOIN_ONCE,
        bytes_per_step=holder.peak_bytes,
        is_note=holder.peak_bytes < COSTLY_BYTES_PER_STEP,
        slows_over_time=True,
    )


def _kept_values(holder: Holder, active: list[Interval]) -> Finding | None:
    kept_bytes = per_step(active, lambda x: x.storage_bytes)
    visible_bytes = per_step(active, lambda x: x.visible_bytes)
    # Batches from loader workers are in shared memory, which only the resident size shows.
    grown_bytes = max(
        per_step(active, lambda x: x.live_bytes), per_step(active, lambda x: x.resident_bytes)
    )
    if kept_bytes <= 0 or grown_bytes < 0.3 * kept_bytes:
        return None  # more references to tensors that were there anyway
    if kept_bytes >= PINNED_RATIO * visible_bytes:
        return Finding(
            "pinned_storage",
            "slice_pins_storage",
            "Small views are kept, and each keeps the whole of a much larger storage alive.",
            f"{_size(kept_bytes)} per step, for {_size(visible_bytes)} in view{_until(holder)}",
            "Store a .clone() of the slice, or copy it into a tensor allocated beforehand.",
            bytes_per_step=kept_bytes,
            is_note=kept_bytes < PINNED_BYTES_PER_STEP,
        )
    return Finding(
        "growing_container",
        "loader_cycle_cache" if holder.is_replayed else "convlstm_state_list",
        "A container gains tensors or arrays step after step, and keeps the old ones.",
        f"{_size(kept_bytes)} per step{_until(holder)}",
        "Restart the loader when it ends, instead of using itertools.cycle."
        if holder.is_replayed
        else "Replace the entries, bound the container, or keep only a summary.",
        bytes_per_step=kept_bytes,
        is_note=kept_bytes < COSTLY_BYTES_PER_STEP,
    )


def findings(holders: Iterable[Holder]) -> list[Finding]:
    found = []
    for holder in holders:
        for finding in filter(None, (_chained(holder), _piled_up(holder))):
            finding.holder = holder.path
            finding.location, finding.made_at = holder.stored_at, holder.made_at
            found.append(finding)
    # One line that stores a record of several tensors is one fault.
    by_line: dict[object, Finding] = {}
    for finding in sorted(found, key=_rank):
        apart = finding.kind if finding.kind in ("quadratic_copy", "bounded") else None
        by_line.setdefault((finding.location or finding.holder, apart), finding)
    return list(by_line.values())


def _rank(finding: Finding) -> tuple[bool, int, float]:
    severity = _SEVERITY.index(finding.kind) if finding.kind in _SEVERITY else len(_SEVERITY)
    weight = finding.count if finding.kind == "retained_graph" else finding.bytes_per_step
    return finding.is_note, severity, -(weight or 0)
