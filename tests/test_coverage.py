"""What was not checked is said, and never reads as passed."""

import json
import sys

import pytest
from helpers import diagnose, script
from recordings import MAIN_PID, judged, made_up

from pitfalls.capture.compat.autograd import can_read_saved_tensors
from pitfalls.capture.compat.torch_names import NEEDED_NAMES
from pitfalls.diagnose.engine.diagnosis import diagnosis_of
from pitfalls.diagnose.entry.command import exit_code_of
from pitfalls.diagnose.render.json_report import as_json
from pitfalls.diagnose.render.text import as_text
from pitfalls.store.diagnosis_folder import Accepted, DiagnosisFolder
from pitfalls.store.records.coverage import Coverage
from pitfalls.store.records.process import Unseen

LOOP = """import contextlib, torch
from torch import nn
model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
def train():
    for _ in range(20):
        optimizer.zero_grad()
        model(torch.randn(32, 64)).square().mean().backward()
        optimizer.step()
"""
PROFILED = f"{LOOP}with torch.profiler.profile():\n    train()"
# torch itself may need the name, so the script puts it back.
HIDE = """import functools, torch.autograd.profiler_legacy
*owners, name = {path!r}.split(".")
owner = functools.reduce(getattr, owners, torch)
torch.put_back = functools.partial(setattr, owner, name, vars(owner)[name])
delattr(owner, name)
"""
pytestmark = pytest.mark.skipif(
    not can_read_saved_tensors(), reason="this torch has a gap of its own"
)
IN_NATIVE_TYPES = ("_C._FunctionBase._sequence_nr",)


def gaps(diagnosis):
    return {source for x in diagnosis.not_checked for source in x.sources}


def unchecked(diagnosis):
    return {x.kind for x in diagnosis.not_checked}


def test_an_ordinary_script_is_checked_for_everything(watch, tmp_path):
    said = watch(tmp_path / script(tmp_path, f"{LOOP}train()"))
    assert (said.verdict, said.not_checked) == ("no_findings", [])
    assert "not checked" not in as_text(said).lower()


@pytest.mark.parametrize(
    ("source", "path"),
    [
        (source, x)
        for source, paths in NEEDED_NAMES.items()
        for x in paths
        if x not in IN_NATIVE_TYPES
    ],
)
def test_a_private_name_that_torch_lacks_is_a_gap(source, path, watch, tmp_path):
    name = script(tmp_path, f"import torch; torch.put_back()\n{LOOP}train()")
    said = watch(tmp_path / name, before_watch=HIDE.format(path=path))
    assert said.not_checked and all(path in x.reasons[0] for x in said.not_checked)
    if source == "steps":
        assert said.verdict == "could_not_tell" and "retained_graph" in unchecked(said)
    else:
        assert (said.verdict, gaps(said)) == ("no_findings", {source})


NO_THREADS = """import _thread
def refuse(*_): raise RuntimeError("can't start new thread")
_thread.start_new_thread = refuse"""
SUBCLASS = """class Sharded(torch.Tensor): pass
model[0].weight = nn.Parameter(model[0].weight.detach().as_subclass(Sharded))
train()"""
LONG_FORWARD = """def count(*_):
    for _ in range(3000):
        pass
model[0].register_forward_hook(count)
train()"""
OBSTACLES = {
    "a_profiler_from_before": (
        "import torch; torch.kept = torch.profiler.profile(); torch.kept.start()",
        "train(); torch.kept.stop()",
        {"operators"},
    ),
    "a_python_profiler": (
        "",
        "import cProfile; cProfile.runctx('train()', globals(), {}, 'out.prof')",
        # From 3.12 on it uses sys.monitoring, and leaves the profile function to us.
        {"operators", "joins"} if sys.version_info < (3, 12) else set(),
    ),
    "a_debugger": ("", "import sys; sys.settrace(lambda *_: None); train()", {"operators"}),
    "a_thread": (
        "",
        "import threading; t = threading.Thread(target=train); t.start(); t.join()",
        {"operators"},
    ),
    "compiled_code": ("", "model = torch.compile(model, backend='eager'); train()", {"operators"}),
    "torchscript": ("", "model = torch.jit.script(model); train()", {"operators"}),
    "a_log_that_ends_early": ("", LONG_FORWARD, {"operators"}),
    "a_tensor_subclass": ("", SUBCLASS, {"values"}),
    "a_name_that_goes_later": ("", "del torch.autograd._profiler_enabled; train()", {"operators"}),
    "no_threads": (NO_THREADS, "train()", {"time_samples", "peak_memory"}),
    "no_gil": (
        "import sys; sys._is_gil_enabled = lambda: False; sys._current_frames = None",
        "train()",
        {"time_samples", "peak_memory"},
    ),
    "no_heap_count": (
        "import pitfalls.probes.memory as m; m._heap_reader = lambda: None",
        "train()",
        {"live_memory", "pass_memory"},
    ),
    "other_profiler_settings": (
        "import torch; torch._C._profiler.ProfilerConfig = lambda: None",
        "train()",
        {"operators"},
    ),
    "no_compiler_notes": (
        "import torch._dynamo.utils as m; del m.get_compilation_metrics",
        "train()",
        {"compiler"},
    ),
    "no_table_of_figures": (
        "import sys; sys.modules['matplotlib.pyplot'] = sys",
        "train()",
        {"figures"},
    ),
}


@pytest.mark.parametrize("name", OBSTACLES)
def test_what_keeps_a_collector_from_its_evidence_is_a_gap(name, watch, tmp_path, monkeypatch):
    before_watch, ending, expected = OBSTACLES[name]
    monkeypatch.chdir(tmp_path)
    said = watch(tmp_path / script(tmp_path, LOOP + ending), before_watch=before_watch)
    assert said.verdict == "no_findings" and expected <= gaps(said) <= expected | {"lines"}


def test_a_profiler_that_starts_after_a_step_was_logged_leaves_no_gap(watch, tmp_path):
    text = LOOP.replace("for _ in range(20):", "for step in range(20):\n      with profiled(step):")
    text += "profiled = lambda n: torch.profiler.profile() if n > 15 else contextlib.suppress()\n"
    assert watch(tmp_path / script(tmp_path, text + "train()")).not_checked == []


def test_a_gap_is_in_every_report_and_fails_only_a_strict_gate(tmp_path):
    done, report = diagnose(tmp_path, "--out", "out", script(tmp_path, PROFILED))
    kinds = [x["kind"] for x in report["not_checked"]]
    assert (done.returncode, report["verdict"]) == (0, "no_findings")
    assert {"kind": "dense_gradient", "reason": "the script runs a profiler of its own"} in report[
        "not_checked"
    ]
    assert f"no findings in 20 steps. {len(kinds)} kinds not checked." in done.stderr
    for text in (done.stderr, (tmp_path / "out/report.html").read_text()):
        assert "dense_gradient" in text.partition("Not checked")[2]
    assert 'class="verdict no_findings"' in text  # only with `checked` is it green
    assert "retained_graph" not in kinds
    launch, recordings = DiagnosisFolder(tmp_path / "out").load()
    for ignored, code in (([], 4), (kinds[1:], 4), (kinds, 0)):
        launch.accepted = Accepted(ignore=ignored)
        assert exit_code_of(diagnosis_of(launch, recordings), is_strict=True) == code


def test_a_gap_in_one_process_is_one_of_the_run_until_it_is_closed():
    gap = Coverage({"values": "why"})
    assert "dead_gradients" in unchecked(
        judged(made_up(40), made_up(40, lambda n: [], gap, pid=MAIN_PID + 1))
    )
    assert judged(made_up(40, lambda n: [], gap, Coverage({}))).not_checked == []


def test_a_second_thread_that_trains_leaves_unchecked_all_that_needs_steps():
    said = judged(made_up(40, lambda n: [], Unseen("thread")))
    assert "retained_graph" in unchecked(said) and exit_code_of(said, is_strict=True) == 4


def test_too_few_steps_leave_unchecked_all_that_needs_them():
    said = judged(made_up(9))
    assert "retained_graph" in unchecked(said) and "graph_break" not in unchecked(said)


def test_an_older_recording_has_unknown_coverage():
    said = judged(made_up(40), format_version=2)
    assert json.loads(as_json(said))["not_checked"] is None
    assert "Not checked: unknown" in as_text(said)
