"""The checks of growth, and the verdict, on small made-up recordings."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from recordings import (
    FORWARD,
    KIB,
    MAIN_PID,
    MIB,
    TRAINING,
    at,
    held,
    judged,
    made_up,
    single,
    stored,
)

from pitfalls.diagnose.render.json_report import as_json
from pitfalls.diagnose.render.text import as_text
from pitfalls.diagnose.render.wording import cost_of
from pitfalls.store.diagnosis_folder import Recording
from pitfalls.store.records.autograd import Backwards, BusiestLine, Subnormals
from pitfalls.store.records.heap import Cycle, HeapSnapshot, Hooks, Use
from pitfalls.store.records.memory import Allocated
from pitfalls.store.records.operators import Operation, Sample
from pitfalls.store.records.process import Fault, Identity, LoopDropped, Stopped, Unseen
from pitfalls.store.records.time import Collections, StackTime, TimeSamples

PREDICTING = [FORWARD] * 40
EPOCHS = ([TRAINING] * 10 + [FORWARD] * 10) * 4


def kinds(*recordings, **launch):
    diagnosis = judged(*recordings, **launch)
    assert diagnosis.probe_error is None
    return [x.kind.name for x in diagnosis.findings] + [
        f"note {x.kind.name}" for x in diagnosis.notes
    ]


def leak(n):
    return [held("kept", n, MIB)]


def validated_by(n):
    return EPOCHS[:n].count(FORWARD)


def test_a_leak_has_its_holder_line_rate_and_share():
    diagnosis = judged(made_up(40, leak, stored("kept", 7, made_at=at(5))))
    (found,) = json.loads(as_json(diagnosis))["findings"]
    assert (found["kind"], found["holder"]) == ("growing_container", "kept[*]")
    assert (found["line"], found["made_at_line"], found["process"]) == (7, 5, None)
    assert (found["bytes_per_step"], found["growth_share"]) == (MIB, 1)
    assert (diagnosis.explained_share, "emptied" in found["cost"]) == (1, False)


@pytest.mark.parametrize(
    ("loops", "holdings", "expected"),
    [
        (40, lambda n: [held("losses", n, 32, "float")], []),
        (40, lambda n: [held("labels", n, KIB)], ["note growing_container"]),
        (40, lambda n: [held("log", 9000 * n, 32, "float")], ["growing_container"]),
        (7, leak, []),
        (80, lambda n: [held("cache", min(n, 12), 256 * KIB)], []),
        (80, lambda n: [held("cache", min(n, 40), MIB)], ["note growing_container"]),
        (40, lambda n: [held("recent", n, 256 * KIB, bound="capped")], []),
        (80, lambda n: [held("saved", min(n, 30), MIB, bound="replayed")], ["growing_container"]),
        (40, lambda n: [held("rebuilt", n, MIB, kept=False)], ["unexplained_growth"]),
        (600, lambda n: [held("checkpoints", n // 121, 4 * MIB)], ["growing_container"]),
        (600, lambda n: [held("best", min(3, n // 40), 4 * MIB)], []),
        (80, lambda n: [held("rollout", n % 20, MIB)], ["note growing_container"]),
        (80, lambda n: [held("handles", 40 * n, 400, "RemovableHandle")], ["growing_container"]),
        (EPOCHS, lambda n: [held("metric", validated_by(n), MIB)], ["growing_container"]),
        (
            EPOCHS,
            lambda n: [held("metric", max(0, (n - 1) % 20 - 9), MIB)],
            ["note growing_container"],
        ),
        (PREDICTING, leak, ["note growing_container"]),
        (PREDICTING, lambda n: [held("cache", n, MIB, bound="dataset")], ["growing_container"]),
        (40, lambda n: [held("rows", n, MIB, visible_bytes=n * KIB)], ["pinned_storage"]),
        (PREDICTING, lambda n: [held("rows", n, MIB, visible_bytes=n * KIB)], ["pinned_storage"]),
        (40, lambda n: [held("rows", n, KIB, visible_bytes=n * 4)], ["note pinned_storage"]),
        (PREDICTING, lambda n: [held("logits", n, KIB, graphs=n)], ["retained_graph"]),
        (80, lambda n: [held("logits", n % 20, KIB, graphs=n % 20)], ["retained_graph"]),
        (80, lambda n: [held("recent", min(n, 6), 4, graphs=min(n, 6))], ["note retained_graph"]),
        (80, lambda n: [held("micro", n % 4, KIB, graphs=n % 4)], []),
        (40, lambda n: [single("total", 4, graphs=1, extends_graph=n > 1)], ["retained_graph"]),
        (40, lambda n: [single("loss", 4, graphs=1)], []),
        (40, lambda n: [single("seen", n * 16 * KIB)], ["quadratic_copy"]),
        (PREDICTING, lambda n: [single("seen", n * 16 * KIB)], ["note quadratic_copy"]),
        (PREDICTING, lambda n: [single("seen", n * MIB)], ["quadratic_copy"]),
        (40, lambda n: [single("inputs", (n * 7 % 11 + 1) * 16 * KIB)], []),
    ],
)
def test_what_piles_up(loops, holdings, expected):
    assert kinds(made_up(loops, holdings)) == expected


def test_more_references_to_what_was_there_anyway_are_no_growth():
    assert kinds(made_up(40, leak, unheld_bytes=lambda n: -n * MIB)) == []


def test_only_what_was_emptied_is_said_to_be():
    (reset,) = judged(made_up(80, lambda n: [held("rollout", n % 20, MIB)])).notes
    assert "until it is emptied" in cost_of(reset)
    after_training = made_up([TRAINING] * 40 + [FORWARD] * 9, lambda n: leak(n * (n <= 40)))
    after_warm_up = made_up(80, lambda n: leak(n if n < 10 else n - 10))
    for recording in (after_training, after_warm_up):
        (found,) = judged(recording).findings
        assert "emptied" not in cost_of(found)


@pytest.mark.parametrize(
    ("use", "exit_code", "is_finding"),
    [("afterwards", 0, False), ("never", 0, True), (None, -9, True), ("in_loop", -9, False)],
)
def test_predictions_are_a_finding_if_nothing_used_them(use, exit_code, is_finding):
    uses = [Use("main", "kept", use)] if use else []
    assert (
        bool(judged(made_up(PREDICTING, leak, *uses), exit_code=exit_code).findings) is is_finding
    )


def test_a_reader_further_down_excuses_predictions_unless_the_script_dies_collecting_them():
    ahead = Use("main", "kept", "ahead")
    assert not judged(made_up(PREDICTING, leak, ahead)).findings
    assert judged(made_up(PREDICTING, leak, ahead), exit_code=-9).findings
    steps = len(PREDICTING)
    then_trains = made_up(PREDICTING + [TRAINING] * 9, lambda n: leak(min(n, steps)), ahead)
    assert not judged(then_trains, exit_code=-9).findings


def joins(line, loop=TRAINING, in_module=False, step_bytes=MIB):
    return [
        Sample(loop, n, False, [Operation("join", at(line), 1, 0.001, n * step_bytes, in_module)])
        for n in (3, 5, 8, 13)
    ]


def test_a_models_cache_is_a_note_where_a_loops_own_join_is_a_finding():
    for in_module, expected in ((True, "note quadratic_copy"), (False, "quadratic_copy")):
        records = stored("past", 9), *joins(9, FORWARD, in_module)
        assert kinds(made_up(PREDICTING, lambda n: [single("past", n * MIB)], *records)) == [
            expected
        ]


@pytest.mark.parametrize(
    ("shapes", "records", "expected"),
    [
        (lambda n: 1 + n // 5, (), []),
        (lambda n: 1, (), ["quadratic_copy"]),
        (lambda n: n, (), ["quadratic_copy"]),
        (lambda n: 1 + n // 5, (stored("logits", 9), *joins(9)), ["quadratic_copy"]),
    ],
)
def test_a_result_that_grows_with_the_inputs_is_no_copy(shapes, records, expected):
    def holdings(n):
        return [single("logits", (1 + n // 5) * MIB)]

    assert kinds(made_up(60, holdings, *records, input_shapes=shapes)) == expected


def test_a_result_that_grows_with_most_new_shapes_is_only_a_note():
    def holdings(n):
        return [single("logits", (n - n // 4) * MIB)]

    recording = made_up(60, holdings, Sample(TRAINING, 3, False, []), input_shapes=lambda n: n)
    assert kinds(recording) == ["note quadratic_copy"]


@pytest.mark.parametrize("was_stopped", [True, False])
def test_a_container_may_be_still_filling_only_if_the_run_was_cut_short(was_stopped):
    text = as_text(judged(made_up(40, leak, *[Stopped()] * was_stopped)))
    assert ("still filling" in " ".join(text.split())) is was_stopped


@pytest.mark.parametrize(("time_s", "expected"), [(0.6, "gc_per_step"), (0.1, "note gc_per_step")])
def test_a_rare_collection_is_a_finding_if_it_is_costly(time_s, expected):
    samples = TimeSamples("steps", TRAINING, 40, [StackTime([at(2)], "forward", "layer", 1.0, 99)])
    records = samples, Collections(TRAINING, at(3), 4, time_s)
    recording = made_up(40, lambda n: [], *records)
    assert kinds(recording) == [expected]


@pytest.mark.parametrize(
    ("rates_mib", "expected"),
    [({}, None), ({5: 1, 6: 0.1}, 5), ({5: 9}, None), ({5: 1, 6: 1}, None), ({5: 1, 7: 1}, 5)],
)
def test_an_unheld_leak_has_a_line_only_if_one_allocates_that_much(rates_mib, expected):
    """Line 7 makes what a variable holds."""
    allocated = Allocated(TRAINING, [(at(n), x * MIB) for n, x in rates_mib.items()])
    recording = made_up(40, leak, allocated, stored("kept", 7), unheld_bytes=lambda n: n * MIB)
    (finding,) = (x for x in judged(recording).findings if x.kind.name == "unexplained_growth")
    assert finding.location == (expected and at(expected))


def test_a_join_counts_only_if_it_gets_larger():
    assert kinds(made_up(20, lambda n: [], *joins(9))) == ["quadratic_copy"]
    assert kinds(made_up(20, lambda n: [], *joins(9, step_bytes=0))) == []


def test_a_small_graph_hides_no_larger_growth():
    def total(n):
        return single("total", 4, graphs=1, extends_graph=n > 1, graph_bytes_per_step=5 * KIB)

    named = judged(made_up(40, lambda n: [total(n), *leak(n)], unheld_bytes=lambda n: n * 5 * KIB))
    costs = [(x.kind.name, x.bytes_per_step) for x in named.findings]
    assert costs == [("growing_container", MIB), ("retained_graph", 5 * KIB)]
    unnamed = judged(made_up(40, lambda n: [total(n)], unheld_bytes=lambda n: n * MIB))
    assert [x.kind.name for x in unnamed.findings] == ["unexplained_growth", "retained_graph"]
    assert unnamed.explained_share < 0.01


def test_a_note_hides_no_larger_growth():
    recording = made_up(
        80, lambda n: [held("rollout", n % 10, MIB)], unheld_bytes=lambda n: n * MIB
    )
    assert kinds(recording) == ["unexplained_growth", "note growing_container"]


@given(st.lists(st.integers(64, 4096), min_size=1, max_size=4, unique=True))
def test_findings_come_costliest_first(sizes_kib):
    recording = made_up(20, lambda n: [held(f"x{kib}", n, kib * KIB) for kib in sizes_kib])
    findings = judged(recording).findings
    assert [x.bytes_per_step / KIB for x in findings] == sorted(sizes_kib, reverse=True)
    assert sum(x.growth_share for x in findings) == pytest.approx(1, abs=0.01)


def test_all_that_one_line_keeps_is_one_finding():
    def holdings(n):
        parts = (held("saved", n, 16 * KIB, path=f"saved[*].{name}") for name in "abcdefgh")
        return [*parts, held("more", n, 128 * KIB)]

    (found,) = judged(made_up(40, holdings, stored("saved", 7), stored("more", 7))).findings
    assert found.bytes_per_step == 256 * KIB


def test_a_sawtooth_is_a_cycle_only_if_the_collector_cuts_it():
    def teeth(n):
        return n % 20 * MIB

    assert kinds(made_up(80, unheld_bytes=teeth, collected=lambda n: n // 20)) == [
        "reference_cycle"
    ]
    assert kinds(made_up(80, unheld_bytes=teeth, collected=lambda n: n // 7)) == []
    rollout = made_up(80, lambda n: leak(n % 20), collected=lambda n: n // 20)
    assert kinds(rollout) == ["note growing_container"]


def test_a_cycle_that_was_seen_needs_no_collection():
    cycle = Cycle(at(12), "Batch", "batch", 3, MIB)
    (found,) = judged(made_up(40, lambda n: [], cycle, unheld_bytes=lambda n: n * MIB)).findings
    assert (found.kind.name, found.location, found.holder) == ("reference_cycle", at(12), "batch")


def test_open_descriptors_with_a_holder_and_without():
    def labels(n):
        return [held("labels", n, 64, descriptors=n)]

    (found,) = judged(made_up(PREDICTING, labels, descriptors=lambda n: 9 + n)).findings
    assert (found.kind.name, found.holder, found.count) == ("open_descriptors", "labels[*]", 1)
    assert found.message.case == "worker_tensors_kept"
    assert not judged(made_up(80, labels, descriptors=lambda n: 9)).findings
    assert kinds(made_up(80, descriptors=lambda n: 9 + n)) == ["open_descriptors"]
    assert kinds(made_up(80, descriptors=lambda n: 9 + 40 * (n > 30))) == []


@pytest.mark.parametrize(
    ("series", "expected"),
    [
        ({"unheld_bytes": lambda n: n * 128 * KIB}, ["unexplained_growth"]),
        ({"python_blocks": lambda n: n * 4096}, ["unexplained_growth"]),
        ({"unheld_bytes": lambda n: n * 8 * KIB}, []),
        ({"unheld_bytes": lambda n: 90 * MIB * (n > 25)}, []),
        ({"unheld_bytes": lambda n: min(n, 30) * MIB}, []),
        (
            {"unheld_bytes": lambda n: n * 128 * KIB, "input_shapes": lambda n: n},
            ["note unexplained_growth"],
        ),
        ({"time_s": lambda n: 0.001 * n}, ["unexplained_growth"]),
        (
            {"time_s": lambda n: 0.001 * n, "input_shapes": lambda n: 1 + n // 8},
            ["note unexplained_growth"],
        ),
        (
            {"time_s": lambda n: 0.001 * n, "input_shapes": lambda n: min(n, 8)},
            ["unexplained_growth"],
        ),
        ({"time_s": lambda n: 0.01 + 0.05 * (n > 30)}, []),
    ],
)
def test_growth_that_nothing_holds(series, expected):
    assert kinds(made_up(60, **series)) == expected


def test_steps_may_get_slower_as_episodes_get_longer():
    passes = Backwards(at(3), 1, 100, 0.001), Backwards(at(3), 60, 900, 0.01)
    recording = made_up(60, lambda n: [], *passes, time_s=lambda n: 0.001 * n)
    assert kinds(recording) == ["note unexplained_growth"]


@pytest.mark.parametrize(("late_s", "line"), [((0.9, 0.1), 3), ((0.55, 0.45), None)])
def test_a_slowdown_has_a_line_only_if_that_has_most_of_it(late_s, line):
    def stretch(times_s):
        spent = [StackTime([at(n)], "forward", "layer", x, 9) for n, x in enumerate(times_s, 3)]
        return TimeSamples("steps", TRAINING, 20, spent)

    stretches = map(stretch, ((0.1, 0.1), late_s, late_s))
    (finding,) = judged(made_up(60, lambda n: [], *stretches, time_s=lambda n: n / 1000)).findings
    assert finding.location == (line and at(line))


def test_a_note_that_asks_for_nothing_has_no_line_to_change():
    waiting = TimeSamples("steps", TRAINING, 60, [StackTime([at(3)], "other", None, 0.6, 200)])
    text = as_text(judged(made_up(60, lambda n: [], waiting)))
    assert "   at       train.py:3" in text and "   change" not in text


def reads(time_s, on_accelerator, steps=(3, 5, 8)):
    read = Operation("read", at(9), 1, time_s)
    return [Sample(TRAINING, n, on_accelerator, [read] * (n in steps)) for n in (3, 5, 8)]


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([Hooks(at(3), 20, 18)], ["hook_pileup"]),
        ([Hooks(at(3), 20, 18), Hooks(at(3), 0, 0)], []),
        ([Backwards(at(3), 20, 20_000, 0.2)], ["huge_graph"]),
        ([Backwards(at(3), 20, 5_000, 0.05), BusiestLine(at(2))], ["note huge_graph"]),
        ([Backwards(at(3), 20, 20_000, 10.0)], []),
        ([Backwards(at(3), 20, None, 0.2)], []),
        ([Backwards(at(3), 20, 30, 0.01, anomaly_passes=20)], ["anomaly_mode"]),
        ([Backwards(at(3), 20, 30, 0.01, anomaly_passes=2)], []),
        ([Subnormals(0.3, 7, at(3))], ["subnormals"]),
        ([Subnormals(0.02, 7, at(3))], ["note subnormals"]),
        ([Subnormals(0.001, 7, at(3))], []),
        ([Collections(TRAINING, at(3), 20, 2.0)], ["gc_per_step"]),
        ([Collections(TRAINING, at(3), 4, 0.4)], ["note gc_per_step"]),
        (reads(0.005, True), ["note host_sync"]),  # nothing shows that the host had other work
        (reads(0.0001, True), ["note host_sync"]),
        (reads(0.005, False), ["note host_sync"]),
        (reads(0.005, True, steps=(3, 8)), []),
    ],
)
def test_costs_in_time(records, expected):
    assert kinds(made_up(20, lambda n: [], *records)) == expected


def test_a_read_on_a_cpu_is_shown_only_when_asked_for():
    diagnosis = judged(made_up(20, lambda n: [], *reads(0.001, False)))
    assert as_text(diagnosis) == "pitfalls diagnose: no findings in 20 steps."
    assert "host_sync" in as_text(diagnosis, all_notes=True) and "host_sync" in as_json(diagnosis)


def test_what_grew_within_one_step_is_forgotten():
    recording = made_up(
        [FORWARD] * 30 + [TRAINING] * 12, lambda n: leak(n * (n <= 30)), LoopDropped(FORWARD)
    )
    assert (kinds(recording), judged(recording).steps) == ([], 12)


def test_processes_are_merged_and_named():
    ranks = [
        made_up(40, leak, stored("kept", 7), Identity(MAIN_PID, rank=n), pid=n) for n in (0, 1)
    ]
    worker = made_up(40, leak, stored("kept", 3), Identity(1, worker=2), pid=9, kind="fetch")
    diagnosis = judged(*ranks, worker)
    named = {x.location.line: x.process for x in diagnosis.findings}
    assert named == {7: "rank 0, rank 1", 3: "DataLoader worker 2 of rank 1"}
    assert diagnosis.steps == 40


@pytest.mark.parametrize(
    ("recordings", "launch"),
    [
        ([made_up(9)], {}),
        ([made_up(40)], {"unwatched": ["python -I train.py"]}),
        ([made_up(40), Recording(7, [])], {"outliving": [7]}),
        ([made_up(PREDICTING), made_up(3, pid=7)], {}),
        ([made_up(40, pid=7, kind="fetch")], {}),
        ([made_up(40, lambda n: [], Fault("KeyError: 3"))], {}),
        ([Recording(MAIN_PID, made_up(40).records, is_cut=True)], {}),
    ],
)
def test_no_findings_covers_only_what_was_watched(recordings, launch):
    assert judged(*recordings, **launch).verdict == "could_not_tell"


def test_it_says_what_was_not_watched_and_whose_fault_it_was():
    text = as_text(judged(made_up(40, lambda n: [], Unseen("compiled"), Fault("KeyError: 3"))))
    assert "Not watched: the inside of compiled" in text
    assert "a fault in pitfalls, not in your script: KeyError: 3" in text


@pytest.mark.parametrize(
    ("exit_code", "stopped_pid", "ending"),
    [
        (0, None, "finished"),
        (4, None, "failed"),
        (-2, None, "interrupted"),
        (-9, None, "killed"),
        (None, None, "killed"),
        (0, MAIN_PID, "stopped"),
        (1, MAIN_PID, "failed"),
        (1, 7, "stopped"),
    ],
)
def test_endings(exit_code, stopped_pid, ending):
    stopped = [Recording(stopped_pid, [Stopped()])] if stopped_pid else []
    assert judged(*stopped, exit_code=exit_code).script == ending


@given(
    st.lists(st.sampled_from([TRAINING, FORWARD]), max_size=40),
    st.lists(st.integers(-3, 3), min_size=41, max_size=41),
    st.booleans(),
)
def test_any_history_is_judged_into_valid_json(loops, changes, has_graphs):
    def holdings(n):
        count = abs(n + sum(changes[:n]))
        graphs = {"graphs": count * has_graphs, "descriptors": count}
        return [
            held("kept", count, MIB, **graphs),
            single("seen", count * MIB, extends_graph=has_graphs),
        ]

    diagnosis = judged(made_up(loops, holdings, descriptors=lambda n: n))
    assert diagnosis.probe_error is None
    json.loads(as_json(diagnosis), parse_constant=pytest.fail)


def test_a_key_cannot_steer_the_terminal():
    assert "\x1b" not in as_text(judged(made_up(40, lambda n: [held("a\x1b[2J", n, MIB)])))


def with_snapshots_at(steps, recording):
    records = [
        x
        for x in recording.records
        if not isinstance(x, HeapSnapshot) or sum(x.steps_by_loop.values()) in steps
    ]
    return Recording(recording.pid, records)


@pytest.mark.parametrize("last_snapshot", [11, 13, 16, 20])
@pytest.mark.parametrize("then_predicts", [False, True])
def test_a_filling_buffer_also_explains_the_steps_after_its_last_snapshot(
    last_snapshot, then_predicts
):
    loops = [TRAINING] * 20 + [FORWARD] * 5 * then_predicts
    recording = made_up(loops, lambda n: [held("history", n * (n <= 20), MIB, bound="capped")])
    diagnosis = judged(with_snapshots_at({2, 3, 4, 5, 6, last_snapshot, 21, 22}, recording))
    assert diagnosis.findings == []


def test_a_buffer_that_was_seen_full_explains_no_later_growth():
    recording = made_up(
        80,
        lambda n: [held("history", min(n, 15), MIB, bound="capped")],
        unheld_bytes=lambda n: n * MIB // 2,
    )
    assert [x.kind.name for x in judged(recording).findings] == ["unexplained_growth"]
