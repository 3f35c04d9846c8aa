"""How time and peak are summed up and priced, on small made-up recordings."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from recordings import MAIN_PID, MIB, TRAINING, at, judged, made_up

from pitfalls.diagnose.render.json_report import as_json
from pitfalls.diagnose.render.text import as_text
from pitfalls.store.records.autograd import Backwards, GraphShape, UnusedGraph
from pitfalls.store.records.compiler import Compiled, GraphBreak
from pitfalls.store.records.data import Loader, Replicated
from pitfalls.store.records.memory import Levels, Peak
from pitfalls.store.records.operators import (
    Calls,
    LineValues,
    LineWork,
    Operation,
    Sample,
    StepValues,
    StepWork,
)
from pitfalls.store.records.process import Identity
from pitfalls.store.records.time import Contention, StackTime, TimeSamples

STEPS = 40
LOADER_LINE, MODEL_LINE, OWN_LINE = 1, 2, 3


def spent(line, step_ms, phase="other", activity=None, samples=400, idle=0):
    time_s = STEPS * step_ms / 1000
    return StackTime([at(line)], phase, activity, time_s, samples, idle * time_s)


def model(step_ms, **fields):
    return spent(MODEL_LINE, step_ms, "forward", "layer", **fields)


def profile(*every):
    return TimeSamples("steps", TRAINING, STEPS, list(every))


def peak(size_mib, line=MODEL_LINE, kind="activations", **fields):
    kinds = ("parameters", "gradients", "optimizer_state", "activations", "inputs", "other")
    by_kind = dict.fromkeys(kinds, 0) | {kind: size_mib * MIB}
    return Peak(size_mib * MIB, [at(line)], by_kind, [(at(line), size_mib * MIB)], **fields)


def recorded(*records, **fields):
    return made_up(STEPS, lambda n: [], *records, **fields)


def kinds(*records, others=(), **launch):
    diagnosis = judged(recorded(*records), *others, **launch)
    assert diagnosis.probe_error is None
    return [x.kind.name for x in diagnosis.findings] + [
        f"note {x.kind.name}" for x in diagnosis.notes
    ]


@pytest.mark.parametrize(
    ("own_ms", "model_ms", "samples", "expected"),
    [
        (5, 5, 400, ["slow_conversion"]),
        (2, 8, 400, ["note slow_conversion"]),
        (0.5, 9.5, 400, []),
        (3, 7, 5, ["note slow_conversion"]),  # over the bound, but not by a standard error
        (5, 5, 2, []),
        (0.1, 0.1, 400, ["note slow_conversion"]),  # half of next to nothing
    ],
)
def test_avoidable_time_is_a_finding_if_it_is_surely_large(own_ms, model_ms, samples, expected):
    text = spent(OWN_LINE, own_ms, activity="format", samples=samples)
    assert kinds(profile(text, model(model_ms, samples=samples))) == expected


def test_the_saving_is_the_avoidable_part_of_the_measured_cost():
    loading = spent(LOADER_LINE, 30, "loading", idle=0.8)
    said = judged(recorded(profile(loading, model(10)), Loader(at(LOADER_LINE), 1, 0, 8, 1)))
    (finding,) = json.loads(as_json(said))["findings"]
    figures = [finding[x] for x in ("time_per_step_s", "saves_time_per_step_s", "saves_time_share")]
    assert figures == pytest.approx([0.030, 0.024, 0.6]) and finding["saves_peak_bytes"] is None


@pytest.mark.parametrize(
    ("graph_mib", "peak_mib", "set_up_mib", "expected"),
    [
        (80, 100, 0, ["unused_graph"]),
        (80, 100, 80, ["note unused_graph"]),  # the set-up's peak would stay
        (80, 100, 100, []),
        (8, 10, 0, ["note unused_graph"]),
        (2, 3, 0, []),
    ],
)
def test_avoidable_memory_is_a_finding_if_the_peak_would_fall(
    graph_mib, peak_mib, set_up_mib, expected
):
    graph = UnusedGraph([at(MODEL_LINE)], graph_mib * MIB, peak_mib * MIB)
    levels = Levels(TRAINING, set_up_mib * MIB, peak_mib * MIB)
    assert kinds(graph, levels, peak(peak_mib, kind="other")) == expected


@pytest.mark.parametrize(
    ("results", "runs", "expected"),
    [
        ("varying", 1, ["note costly_line"]),
        ("same", 1, ["repeated_work"]),
        ("varying", 5000, ["costly_line"]),
    ],
)
def test_a_slow_line_needs_evidence_that_it_is_avoidable(results, runs, expected):
    traced = StepValues(TRAINING, [LineValues(at(OWN_LINE), runs, results)])
    assert kinds(profile(spent(OWN_LINE, 8), model(2)), traced) == expected


def test_a_models_own_arithmetic_is_no_fault():
    assert kinds(profile(model(500)), peak(4000), Levels(TRAINING, 0, 4000 * MIB)) == []


@pytest.mark.parametrize(
    ("loading_ms", "idle", "contention", "loader", "expected"),
    [
        (10, 1, 0, {}, ["loader_wait"]),
        (10, 0, 0, {}, ["loader_wait"]),
        (10, 0, 0, {"spare_cores": 0}, []),
        (10, 0.6, 1.5, {"spare_cores": 0}, []),  # it waited for a core, not for a disk
        (10, 0, 0, {"batch_size": 256}, ["note loader_wait"]),
        (5, 0, 0, {}, ["note loader_wait"]),
        (5, 0, 0, {"on_accelerator": True}, ["loader_wait"]),
        (1, 1, 0, {}, []),
    ],
)
def test_loading_is_a_fault_only_if_it_could_overlap(
    loading_ms, idle, contention, loader, expected
):
    loading = spent(LOADER_LINE, loading_ms, "loading", idle=idle)
    made = replace(Loader(at(LOADER_LINE), 1, 0, 8, 1), **loader)
    assert kinds(profile(loading, model(10)), made, Contention(contention)) == expected


def worker(*records):
    return recorded(Identity(MAIN_PID, worker=0), *records, pid=MAIN_PID + 1, kind="fetch")


@pytest.mark.parametrize(("waiting_ms", "expected"), [(10, ["slow_conversion"]), (0.1, [])])
def test_a_workers_fault_counts_as_far_as_the_loop_waits(waiting_ms, expected):
    waiting = spent(LOADER_LINE, waiting_ms, "loading", "worker_wait")
    slow = worker(profile(spent(OWN_LINE, 10, "loading", "format")))
    said = judged(recorded(profile(waiting, model(10))), slow)
    assert [x.kind.name for x in said.findings] == expected
    lines = {x.location.line: x.during for x in said.times.by_line}
    assert lines == {MODEL_LINE: "steps", OWN_LINE: "workers"}


@pytest.mark.parametrize(
    ("width", "logged", "expected"),
    [(100, "mul", ["huge_graph"]), (3, "mul", []), (100, "multinomial", []), (100, None, [])],
    ids=["independent", "recurrence", "agent", "maybe_an_agent"],
)
def test_a_few_thousand_nodes_count_if_they_are_shown_to_be_independent(width, logged, expected):
    graph = Backwards(at(MODEL_LINE), STEPS, 2000, 0.02), GraphShape(TRAINING, 2000, width)
    line = LineWork(at(MODEL_LINE), 100, [Calls(logged, [[8]], 100, 0.01)], [])
    cut_before_backward = [StepWork(TRAINING, [line], is_whole=False)] if logged else []
    assert kinds(profile(model(40)), *graph, *cut_before_backward) == expected


@pytest.mark.parametrize(
    ("compiles", "in_loop_ms", "expected"), [(8, 150, ["recompiles"]), (3, 50, []), (8, 0, [])]
)
def test_warm_up_compiles_are_no_fault(compiles, in_loop_ms, expected):
    compiling = spent(MODEL_LINE, in_loop_ms, "forward", "compile")
    assert kinds(profile(compiling, model(10)), Compiled("f", [1.0] * compiles, 10, 3)) == expected


@pytest.mark.parametrize(
    ("reason", "expected"),
    [("Data-dependent branching", ["graph_break"]), ("Unsupported Tensor.backward() call", [])],
)
def test_a_break_that_every_compiled_step_has_is_no_fault(reason, expected):
    assert kinds(GraphBreak(at(OWN_LINE), reason)) == expected


@pytest.mark.parametrize(("passes", "expected"), [(4, ["needless_collective"]), (1, [])])
def test_gradients_reduced_more_than_once_in_a_step(passes, expected):
    waiting = spent(OWN_LINE, 10, "backward", idle=0.8)
    sent = Replicated(at(MODEL_LINE), passes, at(OWN_LINE), 0)
    assert kinds(profile(waiting, model(10)), sent) == expected


@pytest.mark.parametrize(("size_mib", "expected"), [(64, ["needless_collective"]), (0, [])])
def test_constant_buffers_sent_before_each_forward(size_mib, expected):
    sending = spent(MODEL_LINE, 10, "forward", "buffers")
    sent = Replicated(at(MODEL_LINE), 1, None, size_mib * MIB)
    assert kinds(profile(sending, model(10)), sent) == expected


@pytest.mark.parametrize(("calls", "expected"), [(8, ["needless_collective"]), (1, [])])
def test_small_values_exchanged_one_by_one(calls, expected):
    line = LineWork(at(OWN_LINE), calls, [Calls("c10d::allreduce_", [[]], calls, 1e-3)])
    exchanging = spent(OWN_LINE, 10, activity="collective")
    assert kinds(profile(exchanging, model(10)), StepWork(TRAINING, [line])) == expected


@pytest.mark.parametrize(
    ("is_rising", "exit_code", "expected"),
    [(True, -9, ["out_of_memory"]), (False, -9, []), (True, -15, []), (True, 0, [])],
)
def test_only_a_kill_during_a_climb_is_running_out(is_rising, exit_code, expected):
    assert kinds(peak(900, is_rising=is_rising), exit_code=exit_code) == expected


@pytest.mark.parametrize("on_accelerator", [True, False])
def test_waiting_for_a_device_is_told_from_the_hosts_work(on_accelerator):
    read = Sample(TRAINING, 2, on_accelerator, [Operation("read", at(OWN_LINE), 1, 0.006)])
    said = judged(recorded(profile(spent(OWN_LINE, 7), model(3)), read))
    report = json.loads(as_json(said))
    expected_s = pytest.approx(0.006) if on_accelerator else None
    assert report["waiting_per_step_s"] == report["time_by_line"][0]["waiting_s"] == expected_s
    assert ("It waits 6 ms for the device" in as_text(said)) is on_accelerator


@pytest.mark.parametrize(
    ("set_up_ms", "interpreted", "during", "expected"),
    [
        (500, 400, "set_up", ["costly_line"]),
        (500, 0, "set_up", ["note costly_line"]),
        (5, 400, "steps", []),
    ],
)
def test_set_up_counts_once_it_dwarfs_the_training(set_up_ms, interpreted, during, expected):
    set_up = TimeSamples("set_up", None, 0, [replace(spent(9, set_up_ms), interpreted=interpreted)])
    assert kinds(set_up, profile(model(10))) == expected
    assert judged(recorded(set_up, profile(model(10)))).times.by_line[0].during == during


def test_what_was_not_measured_is_null():
    report = json.loads(as_json(judged(recorded())))
    assert [report[x] for x in ("time_by_phase", "peak", "set_up_s")] == [None] * 3


PHASES = st.sampled_from(["loading", "forward", "backward", "optimizer", "other"])


@given(st.lists(st.tuples(st.integers(1, 9), st.floats(0.1, 100), PHASES), min_size=1))
def test_phases_add_up_to_the_step_and_lines_to_no_more(every):
    times = judged(recorded(profile(*(spent(*x) for x in every)))).times
    step_s = sum(step_ms for _, step_ms, _ in every) / 1000
    shares = [x.share for x in times.by_line]
    assert sum(times.by_phase.values()) == pytest.approx(step_s)
    assert shares == sorted(shares, reverse=True) and 0.95 <= sum(shares) <= 1 + 1e-9
    assert [x.time_per_step_s for x in times.by_line] == pytest.approx([x * step_s for x in shares])


@pytest.mark.parametrize(
    ("copy_mib", "expected"), [(16, "needless_copy"), (0.25, "note costly_line")]
)
def test_a_repeat_is_charged_only_the_time_that_its_size_explains(copy_mib, expected):
    repeat = Calls("repeat", [[64]], 1, 5e-3, copy=(64, int(copy_mib * MIB) // 4))
    work = StepWork(TRAINING, [LineWork(at(OWN_LINE), 1, [repeat])])
    assert kinds(profile(spent(OWN_LINE, 5), model(5)), work) == [expected]
