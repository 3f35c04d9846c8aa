"""The judgement of `compare` on two scripts, on made-up runs."""

import numpy as np
import pytest
from helpers import read_csv
from hypothesis import given
from hypothesis import strategies as st
from recordings import MIB
from scripts_compared import comparison, found, trial

from pitfalls.analysis.stats import adjusted_difference
from pitfalls.compare.command import exit_code_of
from pitfalls.compare.script_changes import LOOKS, ScriptChanges
from pitfalls.compare.script_losses import drift_between
from pitfalls.compare.script_measures import STEP_TIME, change_in_time
from pitfalls.compare.script_report import write_report
from pitfalls.compare.script_wording import as_markdown, changes_table
from pitfalls.store.script_comparison import Failure, Found, Look
from pitfalls.units import format_quantity


def last_outcome(draw, slowdown, own_noise):
    """On a machine whose speed varies by 15%, with `own_noise` that no speed probe sees."""
    speeds = draw.normal(0, 0.15, (2, LOOKS[-1]))
    times_s = np.exp(speeds + draw.normal(0, own_noise, speeds.shape)) * [[1], [slowdown]]
    for look in LOOKS:
        judged = change_in_time(
            STEP_TIME, times_s[:, :look].tolist(), np.exp(speeds)[:, :look].tolist()
        )
        if judged.outcome != "unclear" or (look >= 24 and not judged.leaning):
            break
    return judged.outcome


@pytest.mark.parametrize("own_noise", [0.03, 0.17])
def test_noise_is_rarely_a_change_and_a_quarter_more_is_nearly_always_found(own_noise):
    draw = np.random.default_rng(0)
    alike, slower = ([last_outcome(draw, x, own_noise) for _ in range(100)] for x in (1, 1.25))
    assert not {"better", "worse"} & set(alike) and slower.count("worse") >= 97


@given(st.floats(-1, 1), st.floats(-2, 2), st.integers(0, 99))
def test_a_difference_is_found_whatever_the_covariate_adds(difference, slope, seed):
    first, second = np.random.default_rng(seed).normal(size=(2, 5))
    estimate, fitted = adjusted_difference(
        slope * first + difference, slope * second, first, second, 0.99
    )
    assert (estimate.low, estimate.high, fitted) == pytest.approx(
        (difference, difference, slope), abs=1e-9
    )


def test_a_script_that_slows_the_speed_probe_too_is_not_excused():
    before = [1.0, 1.01, 0.99, 1.02, 0.98, 1.0]
    times_s = [before, [1.4 * x for x in before]]
    assert change_in_time(STEP_TIME, times_s, times_s).outcome == "worse"


@pytest.mark.parametrize(
    ("rounds", "after", "verdict", "rounds_due"),
    [
        (2, {"step_s": 0.1}, "inconclusive", 3),
        (3, {}, "no_change", 3),
        (3, {"step_s": 0.0105}, "no_change", 3),
        (3, {"step_s": 0.03}, "regression", 3),
        (3, {"step_s": 0.0125}, "inconclusive", 4),  # three processes can all be unlucky
        (6, {"step_s": 0.0125}, "regression", 6),
        (7, {"step_s": 0.008}, "improvement", 8),
        (6, {"step_s": 0.00907}, "no_change", 6),
        (6, {"stall_s": 0.05}, "regression", 6),
        (6, {"peak_bytes": 130 * MIB}, "regression", 6),
        (3, {"leak_bytes": MIB}, "regression", 3),
        (3, {"leak_bytes": MIB, "step_s": 0.001}, "trade_off", 3),
    ],
)
def test_the_verdict_and_the_rounds_that_it_takes(rounds, after, verdict, rounds_due):
    changes = ScriptChanges(comparison(rounds, after=after))
    assert (changes.verdict, changes.rounds_due) == (verdict, rounds_due)


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        ("oom", None, "improvement"),
        ("crashed", None, "error"),
        (None, "crashed", "regression"),
        ("oom", "oom", "error"),
    ],
)
def test_a_script_that_fails(before, after, verdict):
    stored = comparison(3)
    for (side, one), status in zip(stored.scripts.items(), (before, after), strict=True):
        if status:
            one.failure = Failure(status=status, cause="the cause")
            stored.trials = [x for x in stored.trials if x.variant != side]
    assert ScriptChanges(stored).verdict == verdict
    assert "the cause" in as_markdown(ScriptChanges(stored))


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ([1.0] * 3, [1.0] * 3, "identical in all 20 steps"),
        ([1.0] * 3, [1 + 1e-7] * 3, "the same but for rounding"),
        ([1.0] * 3, [1.0, 1.0, 1.5], "differ from step 20 on"),
        ([1.0] * 3, [None] * 3, "not finite"),
        ([1.0, 1.1, 1.2], [1.3] * 3, "Seed both scripts"),
    ],
)
def test_the_last_losses(before, after, words):
    stored = comparison(0)
    for side, lasts in {"before": before, "after": after}.items():
        stored.trials += [trial(side, n, last_loss=x) for n, x in enumerate(lasts)]
    assert words in as_markdown(ScriptChanges(stored))


def test_a_peak_that_was_not_measured_is_no_pass():
    stored = comparison(3)
    for one in stored.trials:
        one.peak_bytes = None
    opening = as_markdown(ScriptChanges(stored)).partition("\n")[0]
    assert opening.startswith("Not settled") and "peak memory could not be measured" in opening


def test_a_finding_has_gone_only_if_every_look_agrees():
    leak, edited = found("retained_graph", "a"), found("retained_graph", "a, edited")
    other, flickering, fresh = (
        found("retained_graph", "b"),
        found("costly_line"),
        found("wide_type"),
    )
    stored = comparison(3)
    stored.before.looks = [
        Look(findings=x, could_tell=True) for x in ([leak, other, flickering], [leak, other])
    ]
    stored.after.looks = [Look(findings=[other, fresh], could_tell=True)] * 2
    changes = ScriptChanges(stored)
    assert vars(changes.findings) == {
        "gone": [leak],
        "new": [fresh],
        "staying": [other],
        "unsure": [flickering],
    }
    assert changes.verdict == "no_change"
    for findings, could_tell in (([edited, other], True), ([], False)):
        stored.after.looks = [Look(findings=findings, could_tell=could_tell)]
        assert ScriptChanges(stored).findings.gone == []


@pytest.mark.parametrize(
    ("not_checked", "is_gone"),
    [
        ({}, True),
        ({"dense_gradient": ["operators"]}, True),
        ({"wasted_work": ["operators"]}, True),  # another of its forms
        ({"wasted_work": ["operators", "values"]}, False),
        ({"wasted_work": []}, False),
    ],
)
def test_a_finding_that_was_not_looked_for_again_is_not_gone(not_checked, is_gone):
    stored = comparison(3, {})
    padding = Found(kind="wasted_work", where="a.py:3", code="", cost="", needs=["values"])
    stored.before.looks = [Look(findings=[padding], could_tell=True)]
    stored.after.looks = [Look(findings=[], could_tell=True, not_checked=not_checked)]
    changes = ScriptChanges(stored)
    assert (changes.findings.gone, changes.findings.unsure)[not is_gone] == [padding]
    assert ("diagnose did not check" in as_markdown(changes)) is bool(not_checked)


FAST, UNSEEDED, OTHER = {"step_s": 0.003}, {"loss": None}, {"loss": 2.0}


def of(**columns):
    return {"columns": columns}


# Before, after, what is accepted; and the exit code and the report's first words.
VERDICTS = {
    "faster": ({}, FAST, [], 0, "Improvement: mean step time 10 ms → 3 ms"),
    "trade-off": (
        {},
        FAST | {"peak_bytes": 300 * MIB},
        [],
        1,
        "Trade-off: mean step time 10 ms → 3 ms, but peak",
    ),
    "its price accepted": ({}, FAST | {"peak_bytes": 300 * MIB}, ["peak"], 0, "Accepted trade-off"),
    "another price accepted": ({}, FAST | {"peak_bytes": 300 * MIB}, ["growth"], 1, "Trade-off"),
    "a price for nothing": ({}, {"peak_bytes": 300 * MIB}, ["peak"], 1, "Regression"),
    "slower set-up": ({}, {"set_up_s": 3}, [], 1, "Regression: whole run"),
    "set-up under --steps": ({"was_stopped": True}, {"set_up_s": 3}, [], 0, "No change: "),
    "memory that falls": ({}, {"leak_bytes": -MIB}, [], 0, "No change: "),
    "other losses": ({}, FAST | OTHER, [], 4, "Losses differ: mean step time"),
    "only other losses": ({}, OTHER, [], 4, "Losses differ"),
    "other losses accepted": ({}, FAST | OTHER, ["losses"], 0, "Improvement"),
    "after lost its seed": ({}, FAST | UNSEEDED, [], 4, "Losses differ"),
    "unseeded": (UNSEEDED, FAST | UNSEEDED, [], 0, "Improvement"),
    "unseeded, and learning less": (UNSEEDED, FAST | OTHER, [], 4, "Losses differ"),
    "not finite": ({}, FAST | {"first_nonfinite_step": 7}, ["losses"], 1, "Regression: the losses"),
    "not finite in both": (
        {"first_nonfinite_step": 7},
        FAST | {"first_nonfinite_step": 7},
        [],
        4,
        "Not settled",
    ),
    "no training": ({}, FAST | {"trains": False}, [], 1, "Regression: after never updates"),
    "only after trains": ({"trains": False}, {}, [], 4, "Not compared: only after trains"),
    "ends just before the end": (
        {"steps": 99},
        FAST | {"steps": 96},
        [],
        1,
        "Regression: after stops",
    ),
    "drops a last batch": ({"steps": 99}, FAST | {"steps": 98}, [], 0, "Improvement"),
    "a shorter evaluation": (
        {"trains": False},
        {"trains": False, "steps": 9},
        [],
        4,
        "Not compared",
    ),
    "more epochs": ({}, {"steps": 40}, [], 4, "Not compared: they do not do the same work"),
    "smaller batches": (
        UNSEEDED,
        FAST | UNSEEDED | of(samples=4),
        [],
        1,
        "Regression: time per sample",
    ),
    "larger batches": (
        UNSEEDED,
        UNSEEDED | {"step_s": 0.2} | of(samples=3200),
        [],
        0,
        "Improvement: time per sample",
    ),
    "larger batches, ending early": (
        UNSEEDED | {"steps": 80},
        UNSEEDED | of(samples=64),
        [],
        1,
        "Regression: after stops",
    ),
    "shorter sequences": (
        UNSEEDED | of(tokens=4096),
        UNSEEDED | FAST | of(tokens=512),
        [],
        1,
        "Regression: time per token",
    ),
    "a key-value cache": (
        UNSEEDED | {"trains": False} | of(tokens=4096),
        UNSEEDED | FAST | {"trains": False} | of(tokens=32),
        [],
        0,
        "Improvement: mean step",
    ),
    "a loop over time as one call": (
        UNSEEDED | of(samples=640, input_values=6400),
        UNSEEDED | FAST | of(input_values=6400),
        [],
        0,
        "Improvement: mean step",
    ),
    "a second view of each batch": (
        UNSEEDED,
        UNSEEDED | {"step_s": 0.02} | of(samples=64, calls_per_backward=2),
        [],
        1,
        "Regression: mean step",
    ),
    "work that was not seen": (UNSEEDED | of(samples=None), UNSEEDED | FAST, [], 4, "Not settled"),
    "workers that got ahead in our pauses": (
        {},
        {"step_s": 0.008, "works_ahead": True} | of(paused_s=0.002),
        [],
        4,
        "No change shown",
    ),
}


@pytest.mark.parametrize("name", VERDICTS)
def test_what_passes(name):
    before, after, accepted, exit_code, words = VERDICTS[name]
    changes = ScriptChanges(comparison(6, after, before=before, accepted=accepted))
    assert (exit_code_of(changes), as_markdown(changes)[: len(words)]) == (exit_code, words)


@pytest.mark.parametrize(
    ("after", "verdict", "rounds_due"),
    [
        ({"noise": 0.05}, "improvement", 3),
        ({"noise": 0.3}, "unsettled", 4),  # it may be much slower
        ({"noise": 0.02, "step_s": 0.012}, "unsettled", 4),  # it looks slower
    ],
)
def test_a_clear_gain_waits_only_until_a_large_loss_is_ruled_out(after, verdict, rounds_due):
    changes = ScriptChanges(comparison(3, after, before={"leak_bytes": MIB}))
    assert (changes.verdict, changes.rounds_due) == (verdict, rounds_due)
    assert "mean step time is open at" in as_markdown(changes).partition("\n")[0]


@pytest.mark.parametrize(
    ("costs", "code", "before", "fields", "verdict"),
    [
        (["step_time"], "old", {}, {}, "regression"),
        (["step_time"], "old", {}, {"is_silenced": True}, "no_change"),
        (["step_time"], "old", {"step_s": 0.1}, {}, "improvement"),
        (["peak"], "old", {"step_s": 0.1}, {}, "regression"),
        (["growth"], "old", {"step_s": 0.1}, {}, "regression"),
        (["growth"], "old", {"leak_bytes": MIB}, {}, "improvement"),
        (["growth"], "after.py", {"leak_bytes": MIB}, {}, "regression"),  # a line of the diff
    ],
)
def test_a_new_finding_is_a_regression_unless_the_fix_uncovered_it(
    costs, code, before, fields, verdict
):
    stored = comparison(3, before=before)
    stored.before.looks = [Look(findings=[], could_tell=True)]
    stored.after.looks = [
        Look(findings=[found("a_kind", code, costs=costs, **fields)], could_tell=True)
    ]
    assert ScriptChanges(stored).verdict == verdict
    stored.before.looks[0].notes = stored.after.looks[0].findings
    assert ScriptChanges(stored).verdict != "regression"


@given(st.floats(-6, 6), st.integers(0, 99), st.integers(0, 199))
def test_rounding_may_build_up_in_the_losses_and_an_edit_may_not(exponent, seed, edited_step):
    steps = np.arange(200)
    losses = 10**exponent * np.exp(-steps / 50)
    drift = np.minimum(1e-7 * 1.1**steps, 3e-3) * np.random.default_rng(seed).uniform(0.3, 1, 200)
    assert drift_between(losses, losses * (1 + drift)).outcome == "close"
    edited = drift_between(losses, losses * (1 + 1e-3 * (steps >= edited_step)))
    assert (edited.outcome, edited.first_different_step) == ("different", edited_step + 1)


@given(st.floats(0.5, 1.5), st.integers(0, 99))
def test_a_change_is_that_of_the_figures_beside_it_and_counts_from_the_margin(ratio, seed):
    draw = np.random.default_rng(seed)
    speeds = np.exp(draw.normal(0, 0.1, (2, 24)))
    times_s = speeds * np.exp(draw.normal(0, 0.01, (2, 24))) * [[1], [ratio]]
    one = change_in_time(STEP_TIME, times_s.tolist(), speeds.tolist())
    assert one.change.value == pytest.approx(one.after.value / one.before.value)
    assert one.outcome not in ("better", "worse") or abs(one.change.value - 1) > 0.1


def test_the_page_and_the_csv_files_have_the_same_figures(tmp_path):
    changes = ScriptChanges(comparison(7, {"stall_s": 0.05, "leak_bytes": MIB, "noise": 0.1}))
    write_report(changes, tmp_path, ["svg"])
    summary, rows = read_csv(tmp_path / "summary.csv")[1], read_csv(tmp_path / "changes.csv")
    names = {
        "step_time_s": "s",
        "peak_memory_bytes": "bytes",
        "memory_growth_bytes_per_step": "bytes",
    }
    for (name, unit), row, shown in zip(
        names.items(), rows, changes_table(changes).rows, strict=False
    ):
        assert summary[name] == row["after"]
        assert shown[2].startswith(format_quantity(float(row["after"]), unit))
    assert len(rows) == len(changes_table(changes).rows) == 4


def test_on_a_gpu_the_hosts_memory_is_judged_too():
    device = {"host_peak_bytes": MIB} | of(device_peak_bytes=MIB, device_allocated_bytes=MIB)
    stored = comparison(3, device | {"leak_bytes": MIB}, before=device)
    stored.environment.device = "cuda"
    assert as_markdown(ScriptChanges(stored)).startswith("Regression: growth of host memory")


def test_fewer_steps_are_no_early_stop_once_the_data_is_no_longer_read_twice():
    stored = comparison(6, UNSEEDED | {"steps": 200}, before=UNSEEDED | {"steps": 400})
    stored.before.looks = [Look(findings=[found("duplicated_data")], could_tell=True)]
    stored.after.looks = [Look(findings=[], could_tell=True)]
    assert as_markdown(ScriptChanges(stored)).startswith("Improvement: whole run 5 s → 3 s")


@pytest.mark.parametrize("steps", [12, 40])
def test_a_small_leak_counts_however_few_the_steps(steps):
    stored = comparison(3, {"steps": steps, "leak_bytes": 6000}, before={"steps": steps})
    assert ScriptChanges(stored).verdict == "regression"
