"""The real command: it changes nothing in a script, and it sees all of the script's processes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from forked_script import output_of
from helpers import ROOT, diagnose, script

from pitfalls.diagnose.engine.diagnosis import diagnosis_of
from pitfalls.diagnose.launch.script import run_script
from pitfalls.diagnose.launch.target import Target
from pitfalls.store.diagnosis_folder import DiagnosisFolder, Launch

HARM = ROOT / "tests" / "scripts" / "harm"
PRELUDE = """
import multiprocessing, os, subprocess, sys, threading, torch
from torch.utils.data import DataLoader, Dataset

def train(rank=0, leaks=True, steps=24):
    model, kept = torch.nn.Linear(8, 512), []
    for _ in range(steps):
        output = model(torch.ones(64, 8))
        output.sum().backward()
        if leaks:
            kept.append(output.detach())
"""
LEAK_LINE = 11


@pytest.mark.parametrize(
    "name", ["operators", "compiled", "tools", "interrupts", "objects", "threads", "peaks"]
)
def test_a_script_does_the_same_when_it_is_watched(name, tmp_path):
    arguments = [HARM / f"{name}.py", "--steps", "2", "--", "-m"]
    plain = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert plain.returncode == (5 if name == "objects" else 0), plain.stderr
    done, report = diagnose(tmp_path, *arguments)
    assert (done.stdout, report["script_exit_code"]) == (plain.stdout, plain.returncode)
    assert "retained_graph" in done.stderr or "growing_container" in done.stderr  # it did look
    assert "observer.cpp" not in done.stderr  # torch's complaint about a profiler left on


@pytest.mark.parametrize(
    "action", ["profiles", "sets_a_profile_function", "threads", "forks", "interrupts"]
)
@pytest.mark.parametrize("first_step", [6, 10, 12])
def test_a_script_does_the_same_while_its_allocations_are_logged(
    action, first_step, watch, tmp_path, monkeypatch
):
    """The log begins near the eighth step, and lasts for five."""
    monkeypatch.syspath_prepend(HARM)
    path, arguments = (
        Path(shutil.copy(HARM / "unheld_leak.py", tmp_path)),
        [action, str(first_step)],
    )
    into_file = f"import sys; sys.stdout = open({str(tmp_path / 'watched')!r}, 'w')"
    (finding,) = watch(path, *arguments, before_watch=into_file).findings
    assert (tmp_path / "watched").read_text() == output_of(path, *arguments) != ""
    assert finding.location is None or "Py_IncRef" in finding.location.code
    assert finding.location or action not in ("threads", "interrupts")


def test_a_log_that_cannot_end_beside_the_scripts_profiler_leaves_nothing(tmp_path):
    arguments = [HARM / "unheld_leak.py", "profiles_to_the_end", "10"]
    plain = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    (scratch := tmp_path / "scratch").mkdir()
    done, report = diagnose(tmp_path, *arguments, env={**os.environ, "TMPDIR": str(scratch)})
    assert (done.stdout, report["script_exit_code"]) == (plain.stdout, 0)
    assert [(x["kind"], x["line"]) for x in report["findings"]] == [("unexplained_growth", None)]
    assert "emray" not in done.stderr and not list(scratch.glob("pitfalls-*"))


def test_the_installations_own_sitecustomize_still_runs(tmp_path):
    script(tmp_path, "print('customized')", "sitecustomize.py")
    name = script(tmp_path, "import sys; print(sys.modules['sitecustomize'].__file__)")
    done, _ = diagnose(tmp_path, name, env={**os.environ, "PYTHONPATH": str(tmp_path)})
    assert done.stdout.splitlines()[-2:] == ["customized", str(tmp_path / "sitecustomize.py")]


def named(report):
    return {(x["line"], x["holder"], x["process"]) for x in report["findings"]}


def test_it_names_the_one_spawned_rank_that_leaks(tmp_path):
    text = """
def rank_one_leaks(rank):
    train(leaks=rank == 1)
if __name__ == "__main__":
    torch.multiprocessing.spawn(rank_one_leaks, nprocs=2)
"""
    _, report = diagnose(tmp_path, script(tmp_path, PRELUDE + text))
    assert named(report) == {(LEAK_LINE, "kept[*]", "rank 1")}
    assert [x["name"] for x in report["processes"]] == ["rank 0", "rank 1"]


def test_torchrun_is_watched_and_stopped_by_steps(tmp_path):
    name = script(tmp_path, PRELUDE + "train(leaks=os.environ['RANK'] == '0', steps=10**6)")
    launcher = ["torchrun", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    done, report = diagnose(tmp_path, "--steps", "20", *launcher, name)
    assert (done.returncode, report["script"], report["steps"]) == (1, "stopped", 20)
    assert (named(report), report["not_watched"]) == ({(LEAK_LINE, "kept[*]", "rank 0")}, [])


def test_loader_workers_are_watched_however_they_start(tmp_path):
    text = """
class Clips(Dataset):
    def __init__(self, method):
        self.method, self.fork, self.spawn, self.forkserver = method, [], [], []
    def __len__(self):
        return 80
    def __getitem__(self, index):
        if self.method == "fork":
            self.fork.append(torch.ones(50_000))
        elif self.method == "spawn":
            self.spawn.append(torch.ones(50_000))
        else:
            self.forkserver.append(torch.ones(50_000))
        return index
if __name__ == "__main__":
    for method in ("fork", "spawn", "forkserver"):
        loader = DataLoader(Clips(method), 4, num_workers=1, multiprocessing_context=method)
        print(len(list(loader)))
"""
    done, report = diagnose(tmp_path, script(tmp_path, PRELUDE + text))
    assert (done.stdout, report["not_watched"]) == ("20\n" * 3, [])
    assert named(report) == {
        (line, f"dataset.{method}[*]", "DataLoader worker 0")
        for line, method in ((20, "fork"), (22, "spawn"), (24, "forkserver"))
    }


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists what a process has loaded")
def test_a_process_out_of_reach_is_never_called_healthy(tmp_path):
    text = """
train(leaks="child" in sys.argv)
if "child" not in sys.argv:
    subprocess.run([sys.executable, "-I", __file__, "child"], check=True)
"""
    done, report = diagnose(tmp_path, script(tmp_path, PRELUDE + text))
    assert (done.returncode, report["verdict"]) == (4, "could_not_tell")
    assert "Not watched:" in done.stderr and "-I train.py child" in done.stderr


def test_a_child_that_outlives_the_script_is_named(tmp_path):
    text = """
import time
if "child" in sys.argv:
    open("started", "w").close()
    while not os.path.exists("report.json"):
        time.sleep(0.1)
else:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.Popen([sys.executable, __file__, "child"], **quiet)
    train(leaks=False)
    while not os.path.exists("started"):
        time.sleep(0.1)
"""
    done, report = diagnose(tmp_path, script(tmp_path, PRELUDE + text))
    assert report["verdict"] == "could_not_tell" and "outlived the script" in done.stderr


def test_steps_ends_a_script_that_waits_for_its_stopped_thread(tmp_path):
    text = """
threading.Thread(target=train, kwargs={"steps": 10**6}).start()
threading.Event().wait()
"""
    _, report = diagnose(tmp_path, "--steps", "20", script(tmp_path, PRELUDE + text))
    assert (report["script"], named(report)) == ("stopped", {(LEAK_LINE, "kept[*]", None)})


LOG_LEFT_ON = """import threading, torch
from pitfalls.capture.compat.operator_profiler import OperatorProfiler
model, is_on, met = torch.nn.Linear(2, 2), torch.autograd._profiler_enabled, []
def as_if_by_signal(method, after):
    def interrupted(log):
        result = method(log) if met or after else None
        if not met:
            met.append(is_on())
            raise TimeoutError
        return result
    return interrupted
def train():
    for _ in range(12):
        model(torch.ones(2)).sum().backward()
if (moment := {moment!r}) != "thread":
    method = getattr(OperatorProfiler, moment)
    setattr(OperatorProfiler, moment, as_if_by_signal(method, moment == "start"))
for _ in range(40):
    try:
        with torch.no_grad():
            model(torch.ones(2))
    except TimeoutError:
        pass
    if moment == "thread" and is_on():
        met.append(True)
        thread = threading.Thread(target=train)
        thread.start()
        thread.join()
        break
assert met == [True]
assert not is_on()
"""


@pytest.mark.parametrize("moment", ["start", "stop", "thread"])
def test_the_log_of_operators_ends_after_a_signal_or_a_change_of_thread(moment, watch, tmp_path):
    text = LOG_LEFT_ON.format(moment=moment)
    assert watch(tmp_path / script(tmp_path, text)).script == "finished"


def test_a_target_runs_in_its_own_folder_and_environment_and_is_still_watched(tmp_path):
    (tmp_path / "library").mkdir()
    script(tmp_path / "library", "import os; open(os.environ['NAME'], 'w').close()", "helper.py")
    script(tmp_path, PRELUDE + "import helper; train()")
    environment = {"NAME": "made", "PYTHONPATH": "library"}
    target = Target(
        "train.py", [sys.executable, "train.py"], folder=str(tmp_path), environment=environment
    )
    folder = DiagnosisFolder(tmp_path / "out")
    with folder.claimed():
        run_script(target, folder, Launch())
    (finding,) = diagnosis_of(*folder.load()).findings
    assert finding.location[:2] == ("train.py", LEAK_LINE) and (tmp_path / "made").exists()
