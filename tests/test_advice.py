"""Each message's advice is followed somewhere, and then its fault is gone."""

import json
from functools import cache

import pytest
from frameworks import FAULTS, SAVED
from replays import NAMES, advice_runs, loaded

from pitfalls.diagnose.engine.diagnosis import diagnosis_of
from pitfalls.diagnose.engine.discovery import all_checks
from pitfalls.diagnose.render.wording import fix_of

MESSAGES = {
    f"{x.kind.name}.{name}": (x.kind, message)
    for x in all_checks()
    for message, name in x.names.items()
}
NEVER_FINDINGS = {
    *("costly_line.SLOW", "costly_line.SLOW_OUTSIDE"),
    *("growing_container.BOUNDED", "growing_container.BY_DESIGN"),
    *(f"unexplained_growth.{x}" for x in ("KERNEL_CACHE", "COLLECTED", "RESIDENT", "MORE_WORK")),
}
# The tests of CUDA follow these, with a twin script or a case.
ON_CUDA = {
    *(f"host_sync.{x}" for x in ("READ", "MASKED", "COPY", "CONSTANT", "PAGEABLE", "EMPTY_CACHE")),
    *("host_sync.SYNCHRONIZE", "large_temporary.ALL_AT_ONCE", "wasted_work.CAUSAL_MASK"),
    *(f"unused_reserve.{x}" for x in ("OUTGROWN", "ROUNDED", "ON_ANOTHER_GPU")),
}
NOT_FOLLOWED = {"out_of_memory.FRAGMENTED": "the emulator has no expandable_segments"}
# Each has the fix of a message that is followed, under another cause or bound.
SAME_FIX_AS = {
    "loader_wait.BUSY": "loader_wait.BUSY_ON_CPU",
    "subnormals.ON_ACCELERATOR": "subnormals.SHRUNK",
}
PAIRS = [
    (name, name.rpartition(".")[0] + ".fixed")
    for name in NAMES
    if name.endswith((".faulty", ".buggy"))
]


@cache
def replayed(name):
    return diagnosis_of(*loaded(name))


@cache
def followed():
    """A note counts too, where its twin has not even that. No kind like it may take its place."""
    gone = set()
    for faulty, fixed in PAIRS:
        before, after = (
            {(x.kind, x.message) for one in (*y.findings, *y.notes) for x in (one, *one.also)}
            for y in (replayed(faulty), replayed(fixed))
        )
        left = {x.kind.group for x in replayed(fixed).findings}
        gone |= {(kind, message) for kind, message in before - after if kind.group not in left}
    return gone


@pytest.mark.parametrize("name", sorted(MESSAGES.keys() - NEVER_FINDINGS - ON_CUDA))
def test_following_a_message_makes_its_fault_go(name, request):
    if name in NOT_FOLLOWED:
        request.applymarker(pytest.mark.xfail(reason=NOT_FOLLOWED[name], strict=True))
    other = MESSAGES[SAME_FIX_AS.get(name, name)]
    assert other in followed() and other[1].fix.startswith(MESSAGES[name][1].fix)


def test_the_exceptions_are_messages():
    assert MESSAGES.keys() >= NEVER_FINDINGS | ON_CUDA


@pytest.mark.parametrize("name", advice_runs())
def test_a_fault_gets_a_finding_and_its_fix_none(name):
    assert replayed(name).verdict == ("findings" if name.endswith(".faulty") else "no_findings")


@pytest.mark.parametrize("name", FAULTS)
def test_a_frameworks_fault_has_its_setting_and_its_line(name):
    (finding,), fault = replayed(f"framework.{name}.faulty").findings, FAULTS[name]
    assert finding.kind.name == fault.kind
    assert fault.code in finding.location.code and fault.word in fix_of(finding)
    assert replayed(f"framework.{name}.fixed").verdict == "no_findings"


def estimates():
    for name in FAULTS:
        saving = replayed(f"framework.{name}.faulty").findings[0].saving
        yield from [(name, "time")] * bool(saving.time_share)
        yield from [(name, "peak")] * bool(saving.peak_bytes)


MISSED = {
    ("hf_eager_attention", "peak"): "under half of it",
    ("peft_modules_to_save", "peak"): "just under half of it",
    ("peft_modules_to_save", "time"): "under a third of it",
    ("torchmetrics_auroc", "peak"): "the bins' temporaries take what 80 steps had piled up",
}


@pytest.mark.parametrize(("name", "measure"), list(estimates()))
def test_an_estimate_is_within_twice_what_compare_measured(name, measure, request):
    if reason := MISSED.get((name, measure)):
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    saving, saved = (
        replayed(f"framework.{name}.faulty").findings[0].saving,
        json.loads(SAVED.read_text()),
    )
    if measure == "time":
        before_s, after_s = saved[name]["mean_step_time_s"]
        assert 0.5 <= saving.time_share / (1 - after_s / before_s) <= 2
    else:
        before_bytes, after_bytes = saved[name]["peak_memory_bytes"]
        assert 0.5 <= saving.peak_bytes / (before_bytes - after_bytes) <= 2
