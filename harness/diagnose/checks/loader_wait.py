"""The loop stands still for {COSTLY_LOADING_S:s} a step while a batch is made, and that could
overlap: the loader waits in turn, or a core is free.

With workers, only if they wait themselves or feed an accelerator. Where the work would only move
to another core of a CPU run, it takes the higher bound, and {HEAVY_SAMPLE_S:s} a sample.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod

from pitfalls.diagnose.model import LEAST_STEPS, Finding, Kind, Message, Thresholds, Waste
from pitfalls.diagnose.profile import Profile
from pitfalls.diagnose.profile.time import costliest_line, seconds

COSTLY_LOADING_S = 5e-3
"""Per step. Sending a batch from a worker takes about a millisecond."""
NOTABLE_LOADING_S = 2e-3
LEAST_OVERLAP_STEPS = 16
HEAVY_SAMPLE_S = 0.5e-3
SENT_VALUES_PER_S = 250e6
_LOADING_KINDS = ("per_sample_work", "per_element_work", "repeated_work", "slow_conversion")

KIND = Kind("loader_wait", "slow_steps", order=370, needs=("loaders", "time_samples"))
BUSY = Message(
    cause="The loop stops to make each batch itself, while another core could do that.",
    fix="Give the DataLoader workers, with num_workers, so that loading runs beside the steps.",
    case="loader_no_workers",
    superseded_by=("worker_restarts", *_LOADING_KINDS),
)
BUSY_ON_CPU = replace(BUSY, thresholds=Thresholds(time_share=0.36))
WAITING = replace(
    BUSY, cause="The loop waits while its loader waits in turn, as for a disk or a network."
)
SLOW_WORKERS = replace(
    BUSY,
    cause="The loop waits for its loader, whose {workers} workers cannot keep up.",
    fix="Raise num_workers, or do less for each sample: the report lists the workers' lines.",
)


def _blocked_share(workers: Sequence[Profile]) -> float:
    """Of their time within the data set."""
    own = {x.time: x.time.where(lambda y: y.activity != "worker_wait") for x in workers}
    blocked_s = sum(time.blocked_s(spent) for time, spent in own.items())
    return blocked_s / (sum(map(seconds, own.values())) or 1.0)


def _sending_s(profile: Profile) -> float:
    """Over all steps. A worker has to copy each batch into new shared memory."""
    values = max((prod(x.shape) for x in profile.latest_inputs), default=0)
    return profile.time.steps * values / SENT_VALUES_PER_S


def check(profile: Profile) -> Iterator[Finding]:
    time, steps = profile.time, profile.timeline.steps
    loading = time.where(lambda x: x.phase == "loading" and x.activity != "workers")
    loading_s, idle_s = seconds(loading), time.blocked_s(loading)
    if not profile.loaders or loading_s / time.steps < NOTABLE_LOADING_S:
        return
    loader = max(profile.loaders, key=lambda x: seconds(y for y in loading if x.place in y.stack))
    is_note = loading_s / time.steps < COSTLY_LOADING_S or steps < LEAST_STEPS
    spare_cores = loader.spare_cores - sum(bool(x.timeline.steps) for x in profile.peers)
    if loader.workers:
        # More workers help if these mostly wait themselves, or if there are cores for more.
        are_blocked = _blocked_share(profile.workers) > 0.6
        has_room = are_blocked or spare_cores > loader.workers
        is_note |= not (are_blocked or loader.on_accelerator)
        message, saves_s = SLOW_WORKERS, min(loading_s, time.total_s / 2) * has_room
    elif idle_s > loading_s / 2:
        message, saves_s = WAITING, idle_s
    else:
        # Only the shorter of the two can be hidden behind the other.
        hidden_s = min(loading_s, time.total_s - loading_s - _sending_s(profile))
        message, saves_s = BUSY, max(0.0, hidden_s) * (spare_cores > 0)
        if not loader.on_accelerator:
            message, sample_s = BUSY_ON_CPU, loading_s / steps / (loader.batch_size or 1)
            is_note |= sample_s < HEAVY_SAMPLE_S or steps < LEAST_OVERLAP_STEPS
    yield Finding(
        message,
        loader.made_at or loader.place,
        {"workers": loader.workers},
        Waste(loading_s, saves_s / loading_s),
        made_at=None if loader.workers else costliest_line(loading),
        is_note=is_note,
    )
