"""What `diagnose` says of slow steps and high peaks, in scripts that really run."""

import os
import sys

import pytest
from helpers import diagnose, script
from replays import marks_of, script_runs

MIB = 2**20
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs glibc's heap and /proc")


COST_RUNS = {name: run for name, run in script_runs().items() if name.startswith("cost.")}


@on_linux
@pytest.mark.slow
@pytest.mark.parametrize("name", COST_RUNS)
def test_a_live_run_agrees_with_its_replay(name, watch):
    """Near a bound, the machine's speed decides between a finding and a note."""
    path, arguments, planted = COST_RUNS[name]
    said = watch(path, *arguments)
    every = marks_of([*said.findings, *said.notes])
    assert {x[:2] for x in planted} <= {x[:2] for x in every}
    assert planted or said.verdict == "no_findings"


PHASES = """import time, torch
class Slow(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone())
    backward = staticmethod(lambda _, x: wait("backward") or x)
class Model(torch.nn.Linear):
    def forward(self, x):
        return wait("forward") or Slow.apply(super().forward(x))
class Optimizer(torch.optim.SGD):
    def step(self):
        wait("optimizer")
class Rows(torch.utils.data.Dataset):
    __len__ = lambda _: 14
    __getitem__ = lambda _, n: wait("loading") or torch.ones(2)
def wait(phase):
    if phase == {phase!r}:
        time.sleep(0.05)
model = Model(2, 2)
optimizer = Optimizer(model.parameters())
workers = dict(num_workers=1, multiprocessing_context="fork") if {workers} else {{}}
for rows in torch.utils.data.DataLoader(Rows(), **workers):
    model(rows).sum().backward()
    optimizer.step()
    wait("other")
"""


@pytest.mark.parametrize(
    ("phase", "workers"),
    [*((x, 0) for x in ("loading", "forward", "backward", "optimizer", "other")), ("loading", 1)],
)
def test_time_is_put_in_the_phase_and_line_where_it_was_spent(phase, workers, watch, tmp_path):
    times = watch(tmp_path / script(tmp_path, PHASES.format(phase=phase, workers=workers))).times
    assert max(times.by_phase, key=times.by_phase.get) == phase
    costliest = next(x for x in times.by_line if x.during != "set_up")
    during = "workers" if workers else "steps"
    assert (costliest.location.code, costliest.during) == ("time.sleep(0.05)", during)


def test_a_waiting_thread_is_told_from_a_busy_one_without_its_own_clock(watch, tmp_path):
    """As on macOS."""
    name = script(tmp_path, PHASES.format(phase="loading", workers=0))
    said = watch(tmp_path / name, before_watch="import time; del time.pthread_getcpuclockid")
    (wait,) = (x for x in (*said.findings, *said.notes) if x.kind.name == "loader_wait")
    assert "waits in turn" in wait.message.cause and said.not_checked == []


CLOSURE = """import torch
model = torch.nn.Linear(4, 4).to({0!r})
optimizer = torch.optim.Adam(model.parameters())
def closure():
    loss = model(torch.ones(4, device={0!r})).sum()
    loss.item()
    loss.backward()
for _ in range(12):
    optimizer.step(closure)
"""


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_closures_operators_are_logged_and_the_optimizers_own_are_not(device, watch, tmp_path):
    """Lightning runs each whole step as one."""
    said = watch(tmp_path / script(tmp_path, CLOSURE.format(device)))
    reads = [x for x in (*said.findings, *said.notes) if x.kind.name == "host_sync"]
    assert [x.location.line for x in reads] == [6]


KNOWN_SIZES = """import torch
table = torch.ones(8 * 2**20)
model = torch.nn.Sequential(torch.nn.Linear(1024, 2048), *(torch.nn.Tanh() for _ in range(12)))
optimizer = torch.optim.Adam(model.parameters())
for _ in range(12):
    optimizer.zero_grad()
    loss = model(torch.rand(1024, 1024) * table[0]).sum()
    loss.backward()
    optimizer.step()
"""


@on_linux
def test_a_healthy_report_says_where_time_and_memory_went(tmp_path):
    # On Intel CPUs MKL keeps 8 MiB of its own buffers, which are no part of the planted sizes.
    environment = os.environ | {"MKL_DISABLE_FAST_MM": "1"}
    done, report = diagnose(tmp_path, script(tmp_path, KNOWN_SIZES), env=environment)
    assert (done.returncode, report["findings"], report["waiting_per_step_s"]) == (0, [], None)
    assert list(report["time_by_phase"]) == ["loading", "forward", "backward", "optimizer", "other"]
    shares = [x["share"] for x in report["time_by_line"]]
    assert shares == sorted(shares, reverse=True) and 0.9 < sum(shares) <= 1 + 1e-9
    assert {("train.py", 7), ("train.py", 8)} <= {
        (x["file"], x["line"]) for x in report["time_by_line"] if x["time_per_step_s"] > 0
    }

    peak = report["peak"]
    kinds_mib = {kind: size_bytes / MIB for kind, size_bytes in peak["by_kind"].items()}
    assert sum(peak["by_kind"].values()) == peak["bytes"] and not peak["ran_out"]
    assert kinds_mib["parameters"] == pytest.approx(8, abs=0.1)
    assert kinds_mib["optimizer_state"] == pytest.approx(16, abs=0.1)
    assert kinds_mib["inputs"] == pytest.approx(4, abs=0.1)
    assert kinds_mib["other"] == pytest.approx(32, abs=8)
    assert kinds_mib["activations"] == pytest.approx(104, abs=14)
    assert peak["stack"][0]["line"] in (7, 8) and peak["by_line"][0]["line"] == 7
    assert "Time: steps of" in done.stderr and "Peak: " in done.stderr


TOO_LARGE = """import numpy as np, torch
def spread(points):
    return {}
model = torch.nn.Linear(2, 2)
spread(model(torch.ones(1, 2)))
"""


@pytest.mark.parametrize("request_code", ["points + torch.empty(2**48, 2)", "np.empty(2**48)"])
def test_running_out_in_the_first_step_is_explained(request_code, tmp_path):
    done, report = diagnose(tmp_path, script(tmp_path, TOO_LARGE.format(request_code)))
    peak = report["peak"]
    assert [(x["kind"], x["line"]) for x in report["findings"]] == [("out_of_memory", 3)]
    assert (done.returncode, peak["ran_out"], peak["requested_bytes"]) == (3, True, 2**51)
    assert [x["line"] for x in peak["stack"]] == [3, 5]
    assert "could not tell" not in done.stderr


@on_linux
def test_a_kill_while_memory_climbs_is_explained(tmp_path):
    text = """import os, time, torch
kept = []
for _ in range(16):
    kept.append(torch.ones(2**23)); time.sleep(0.02)
os.kill(os.getpid(), 9)
"""
    _, report = diagnose(tmp_path, script(tmp_path, text))
    assert [(x["kind"], x["line"]) for x in report["findings"]] == [("out_of_memory", 4)]
    assert report["script"] == "killed" and report["peak"]["bytes"] > 256 * MIB


def test_an_error_that_the_script_catches_is_not_running_out(watch, tmp_path):
    text = """import contextlib, torch
model = torch.nn.Linear(2, 2)
for rows in (2**48, *[1] * 12):
    with contextlib.suppress(RuntimeError):
        model(torch.ones(1, 2).expand(rows, 2)).sum().backward()
"""
    said = watch(tmp_path / script(tmp_path, text))
    assert (said.findings, said.memory.has_run_out) == ([], False)


@on_linux
def test_a_logged_step_does_not_multiply_the_resident_size(watch, tmp_path):
    """Its 400 gradients of 4 MiB each took new memory while the log was on."""
    log = tmp_path / "log"
    text = f"""import resource, torch
def highest_kib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
table = torch.ones(400, 2600, requires_grad=True)
optimizer = torch.optim.SGD([table])
for step in range(4):
    sum(table[n].tanh().sum() for n in range(400)).backward()
    optimizer.step()
    first_kib = highest_kib() if step == 0 else first_kib
open({str(log)!r}, "w").write(str(highest_kib() - first_kib))
"""
    said = watch(tmp_path / script(tmp_path, text))
    every = (y for x in (*said.findings, *said.notes) for y in (x, *x.also))
    assert "dense_gradient" in [x.kind.name for x in every]
    assert int(log.read_text()) * 1024 < 100 * MIB


@pytest.mark.parametrize(("bias", "expected"), [(-100, ["dead_gradients"]), (100, [])])
def test_gradients_that_are_zero_from_the_start(bias, expected, watch, tmp_path):
    text = f"""import torch
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU())
torch.nn.init.constant_(model[0].bias, {bias})
optimizer = torch.optim.SGD(model.parameters())
for _ in range(30):
    optimizer.zero_grad()
    (model(torch.randn(4, 8)) - 1).square().mean().backward()
    optimizer.step()
"""
    assert [x.kind.name for x in watch(tmp_path / script(tmp_path, text)).findings] == expected
