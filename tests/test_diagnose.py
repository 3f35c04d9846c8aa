import json
import multiprocessing
import re
import signal
import subprocess
import sys

import pytest
import torch
from helpers import PITFALLS, ROOT, pitfalls, wait_until

from pitfalls.diagnose import host
from pitfalls.diagnose.ancestry import Ancestry, node_numbers

SCRIPTS = ROOT / "tests" / "scripts"
FAULTY = sorted(path for path in SCRIPTS.glob("*.py") if not path.name.startswith("healthy"))
LEAKY_LOOP = """
import os, pathlib, sys, time, torch
model, kept = torch.nn.Linear(8, 8), []
for step in range(1000):
    kept.append(model(torch.ones(8)))
    if step == 30:
        {}
"""


@pytest.fixture
def diagnose(tmp_path):
    def run(*arguments):
        done = pitfalls("diagnose", "--json", tmp_path / "report.json", *arguments, cwd=tmp_path)
        report = json.loads((tmp_path / "report.json").read_text())
        assert report["probe_error"] is None
        return done, report

    return run


@pytest.fixture
def watch(tmp_path):
    """The same probes without the command, in a fork that spares each test torch's import."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", "torchvision"])

    def run(*arguments):
        snapshot = tmp_path / "snapshot.json"
        process = context.Process(
            target=host.main, args=([str(snapshot), "0", "script", *map(str, arguments)],)
        )
        process.start()
        process.join()
        report = json.loads(snapshot.read_text())
        assert (report["script"], report["probe_error"]) == ("finished", None)
        return report

    return run


def script(folder, text, name="train.py"):
    (folder / name).write_text(text)
    return name


@pytest.mark.parametrize("path", FAULTY, ids=lambda path: path.stem)
def test_names_each_planted_fault_and_nothing_else(path, watch):
    lines = path.read_text().splitlines()
    expected = {
        (mark[1], None if line.startswith("#") else number, mark[2])
        for number, line in enumerate(lines, 1)
        if (mark := re.search(r"# <(\w+)(?: (\S+))?$", line))
    }
    report = watch(path)
    assert {(x["kind"], x["line"], x["holder"]) for x in report["findings"]} == expected
    made = {number for number, line in enumerate(lines, 1) if line.endswith("# made")}
    assert made <= {finding["made_at_line"] for finding in report["findings"]}


@pytest.mark.parametrize("path", sorted(SCRIPTS.glob("healthy*.py")), ids=lambda path: path.stem)
def test_is_silent_on_healthy_code_and_changes_no_output(path, diagnose):
    arguments = [path, "--steps", "2", "--", "-m"]
    done, report = diagnose(*arguments)
    assert (done.returncode, report["verdict"], report["findings"]) == (0, "no_findings", [])
    plain = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)
    assert done.stdout == plain.stdout


def test_a_buffer_still_levels_off_when_a_slow_machine_allows_few_looks(watch, tmp_path):
    no_budget = "import torch, pitfalls.diagnose.watcher as w; w.CALM_SHARE = w._ALLOWANCE_S = 0\n"
    name = script(tmp_path, no_budget + (SCRIPTS / "healthy_buffers.py").read_text())
    assert watch(tmp_path / name)["findings"] == []


# The case, its steps, and each finding: the kind, a part of the line to change, and the holder.
CATALOGUE = [
    ("attention_subnormals", 24, [("subnormals", "softmax(dim=1)", None)]),
    ("convlstm_state_list", 14, [("growing_container", "states.extend", "model.states[*][*]")]),
    (
        "tree_lstm_graph",
        16,
        [
            ("retained_graph", "losses.append", "losses[*]"),
            ("retained_graph", "node.state =", "batches[*][*].children[*].state[*]"),
        ],
    ),
    ("sequential_state", 3, [("huge_graph", "following[node] +=", None)]),
    ("item_sync", 12, [("note host_sync", "loss.item()", None)]),
    ("mask_sync", 12, [("note host_sync", "losses[mask]", None)]),
    ("loss_sum_tensor", 20, [("retained_graph", "total_loss += loss", "total_loss")]),
    ("ema_with_graph", 20, [("retained_graph", "self.running_power =", "model[1].running_power")]),
    ("retain_graph_state", 20, [("retained_graph", "loss, state =", "state")]),
    ("eval_without_no_grad", 14, [("retained_graph", "predictions.append", "predictions[*]")]),
    ("slice_pins_storage", 20, [("pinned_storage", "features.append", "features[*]")]),
    ("loader_cycle_cache", 60, [("growing_container", "run.steps(batches)", "batches[*][*]")]),
    ("hook_per_step", 20, [("hook_pileup", "register_forward_hook", "model[1]._forward_hooks")]),
    ("cat_in_loop", 30, [("quadratic_copy", "torch.cat", "embeddings")]),
    ("anomaly_mode_on", 12, [("anomaly_mode", "set_detect_anomaly", None)]),
    ("gc_every_step", 6, [("gc_per_step", "gc.collect()", None)]),
    ("reference_cycle", 400, [("unexplained_growth", None, None)]),
]
each_catalogue_case = pytest.mark.parametrize(
    ("case", "steps", "expected"), CATALOGUE, ids=[row[0] for row in CATALOGUE]
)


@each_catalogue_case
def test_names_the_fault_of_a_buggy_variant(case, steps, expected, watch):
    report = watch(ROOT / "tests" / "plain_run.py", case, "buggy", steps)
    assert len(report["findings"]) == sum(not kind.startswith("note") for kind, _, _ in expected)
    for kind, code, holder in expected:
        group = report["notes" if kind.startswith("note") else "findings"]
        found = [x for x in group if (x["kind"], x["holder"]) == (kind.split()[-1], holder)]
        assert any(code is None or code in x["code"] for x in found), group


@each_catalogue_case
def test_finds_nothing_in_a_fixed_variant(case, steps, expected, watch):
    report = watch(ROOT / "tests" / "plain_run.py", case, "fixed", max(steps, 12))
    collects_on_purpose = ["growing_container"] if case == "cat_in_loop" else []
    assert [finding["kind"] for finding in report["findings"]] == collects_on_purpose
    assert report["steps"] >= 10


def test_findings_exit_1_and_leave_stdout_to_the_script(diagnose):
    done, report = diagnose(SCRIPTS / "evaluation.py")
    assert (done.returncode, done.stdout, report["verdict"]) == (1, "", "findings")
    assert "Store.arrays[*]" in done.stderr and "pitfalls show" in done.stderr


def test_steps_stops_a_module_and_few_steps_are_not_called_healthy(diagnose, tmp_path):
    script(tmp_path, LEAKY_LOOP.replace("kept.append", "").format("pass"), "job.py")
    done, report = diagnose("--steps", "5", "-m", "job")
    assert (done.returncode, report["script"], report["steps"]) == (0, "stopped", 5)
    assert report["verdict"] == "could_not_tell" and "could not tell" in done.stderr


@pytest.mark.parametrize(
    ("ending", "outcome", "message"),
    [
        ("raise ValueError('own error')", "failed", "ValueError: own error"),
        ("torch.empty(2**50)", "failed", "allocate"),
        ("sys.exit(7)", "failed", "The script failed"),
        ("os.kill(os.getpid(), 9)", "killed", "signal 9"),
    ],
)
def test_reports_what_it_saw_before_the_script_ended(ending, outcome, message, diagnose, tmp_path):
    done, report = diagnose(script(tmp_path, LEAKY_LOOP.format(ending)))
    assert (done.returncode, report["script"]) == (3, outcome)
    assert [(x["kind"], x["line"]) for x in report["findings"]] == [("retained_graph", 5)]
    assert message in done.stderr and "host.py" not in done.stderr


def test_an_interrupt_still_gives_the_report(tmp_path):
    name = script(tmp_path, LEAKY_LOOP.format("pathlib.Path('ready').touch(); time.sleep(100)"))
    with subprocess.Popen(
        [*PITFALLS, "diagnose", name],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        # A test run started in the background would pass on its ignoring of SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until((tmp_path / "ready").exists)
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == 3
    assert "KeyboardInterrupt" in errors and "retained_graph" in errors


def test_a_very_deep_graph_is_freed_without_a_crash(diagnose, tmp_path):
    text = """
import torch
layer, total = torch.nn.Linear(1, 1), torch.zeros(1)
for step in range(40):
    total = total + layer(torch.ones(1))
    for _ in range(10_000 if step > 10 else 1):
        total = total + 1
del total
print("freed")
"""
    done, report = diagnose(script(tmp_path, text))
    assert (done.stdout, report["script"]) == ("freed\n", "finished")
    assert [finding["holder"] for finding in report["findings"]] == ["total"]


def test_ancestry_tells_a_descendant_from_a_sibling():
    weight = torch.ones(1, requires_grad=True)
    earlier = weight * 2
    assert Ancestry().descends_from([(earlier + 1).exp()], node_numbers([earlier]))
    assert not Ancestry().descends_from([(weight + 1).exp()], node_numbers([earlier]))


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["missing.py"],
        ["-m", "no_such_module"],
        ["--steps", "0", "x.py"],
        ["--json", "no/where.json", "x.py"],
    ],
)
def test_bad_usage(arguments, tmp_path):
    script(tmp_path, "print('ran')", "x.py")
    done = pitfalls("diagnose", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
