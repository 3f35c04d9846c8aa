"""How a watched script is stopped, by --steps or by a signal, and what commands it can be."""

import os
import signal
import subprocess
import sys

import pytest
from helpers import PITFALLS, diagnose, script, wait_until

PRELUDE = """import multiprocessing, time, torch
model = torch.nn.Linear(4, 1)
def backward():
    model(torch.ones(4)).sum().backward()
def evaluate(calls):
    with torch.no_grad():
        for _ in range(calls):
            model(torch.ones(4))
def sgd():
    return torch.optim.SGD(model.parameters(), lr=0.1)
def train(update, passes=1, between=lambda: None):
    for step in range(1, 1000):
        print(step)
        for _ in range(passes):
            backward()
        update()
        between()
"""
COUNTED = {
    "an evaluation before the optimizer is built": "evaluate(200); train(sgd().step)",
    "evaluations between steps": "train(sgd().step, between=lambda: evaluate(30))",
    "no optimizer": "train(lambda: None, between=lambda: evaluate(30))",
    "a compiled optimizer": "train(torch.compile(sgd().step, backend='aot_eager'), passes=3)",
}


@pytest.mark.parametrize("name", COUNTED)
def test_steps_and_the_heading_count_updates(name, tmp_path):
    done, report = diagnose(tmp_path, "--steps", "12", script(tmp_path, PRELUDE + COUNTED[name]))
    # An update that is not seen shows in the weights at the next backward.
    assert int(done.stdout.split()[-1]) == 12 + ("compiled" in name)
    assert (report["script"], report["steps"], report["saw_training"]) == ("stopped", 12, True)


def test_an_evaluation_counts_after_its_grace_time_and_the_report_says_so(tmp_path):
    done, report = diagnose(
        tmp_path, "--steps", "12", script(tmp_path, PRELUDE + "evaluate(10**9)")
    )
    assert (report["script"], report["steps"], report["saw_training"]) == ("stopped", 12, False)
    assert "It saw no training" in done.stderr and report["processes"][0]["steps"] > 100


@pytest.mark.slow
def test_a_process_that_evaluates_beside_a_training_does_not_use_the_steps_up(tmp_path):
    text = """
multiprocessing.get_context("fork").Process(target=evaluate, args=[10**9], daemon=True).start()
train(sgd().step, between=lambda: time.sleep(1))
"""
    done, _ = diagnose(tmp_path, "--steps", "14", script(tmp_path, PRELUDE + text))
    assert done.stdout.split()[-1] == "14"


def test_the_heading_has_every_step_of_a_child(tmp_path):
    text = 'multiprocessing.get_context("fork").Process(target=lambda: train(sgd().step)).start()'
    assert diagnose(tmp_path, script(tmp_path, PRELUDE + text))[1]["steps"] == 999


def test_a_script_that_swallows_the_stop_is_ended_and_loses_nothing_that_it_wrote(tmp_path):
    text = """
errors, update, log = [], sgd().step, open("log", "w")
for step in range(1000):
    try:
        backward()
        log.write("x")
        update()
    except BaseException as error:
        errors.append(error)
print("went on")
"""
    done, report = diagnose(tmp_path, "--steps", "12", script(tmp_path, PRELUDE + text))
    assert (done.stdout, report["script"], (tmp_path / "log").read_text()) == (
        "",
        "stopped",
        "x" * 12,
    )


COUNTING = """import os, pathlib, signal, sys, time
heard = []
signal.signal(int(sys.argv[1]), lambda *_: heard.append(1))
if "own_group" in sys.argv:
    os.setpgid(0, 0)
for round in range(2):
    pathlib.Path(f"ready{round}").touch()
    while len(heard) <= round:
        time.sleep(0.01)
    time.sleep(1.5)  # for a second one
    print(len(heard))
"""


@pytest.mark.parametrize(
    ("number", "send", "words"),
    [
        (signal.SIGINT, os.kill, "count.py {}"),
        (signal.SIGINT, os.killpg, "count.py {}"),
        (signal.SIGINT, os.killpg, "count.py {} own_group"),
        (signal.SIGINT, os.kill, "bash go.sh {}"),
        (signal.SIGINT, os.killpg, "bash go.sh {}"),
        (signal.SIGTERM, os.kill, "count.py {}"),
        (signal.SIGTERM, os.killpg, "count.py {}"),
    ],
)
def test_each_signal_reaches_the_script_once(number, send, words, tmp_path):
    script(tmp_path, COUNTING, "count.py")
    script(tmp_path, f'"{sys.executable}" count.py "$@"\necho over', "go.sh")
    with subprocess.Popen(
        [*PITFALLS, "diagnose", *words.format(int(number)).split()],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        for name in ("ready0", "ready1"):
            wait_until((tmp_path / name).exists)
            send(process.pid, number)
        assert process.communicate(timeout=60)[0].split()[:2] == ["1", "2"]


LEAKING = """import os, torch
model, kept = torch.nn.Linear(256, 256), []
for step in range(int(os.environ["STEPS"])):
    kept.append(model(torch.ones(256, 256)))
"""


@pytest.mark.parametrize("words", ["python train.py", "bash go.sh", "go.sh"])
def test_any_command_is_diagnosed_with_its_settings(words, tmp_path):
    script(tmp_path, LEAKING)
    (tmp_path / script(tmp_path, f'#!/bin/sh\n"{sys.executable}" train.py', "go.sh")).chmod(0o755)
    done, report = diagnose(tmp_path, "STEPS=30", *words.split())
    assert (done.returncode, report["steps"]) == (1, 30)
    assert [(x["kind"], x["line"]) for x in report["findings"]] == [("retained_graph", 4)]


def test_the_page_and_the_exit_code_outlive_a_reader_that_has_gone(tmp_path):
    command = [*PITFALLS, "diagnose", "--out", "out", "STEPS=30", script(tmp_path, LEAKING)]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        process.stdout.close()
    assert (
        process.returncode == 1 and "retained_graph" in (tmp_path / "out/report.html").read_text()
    )
