"""`pitfalls compare` on real scripts."""

import json
import math
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from helpers import PITFALLS, ROOT, read_csv, script
from hypothesis import given
from hypothesis import strategies as st
from recordings import MIB

from pitfalls.cli import main
from pitfalls.compare import script_changes
from pitfalls.compare.sides import shown_side, side_target, words_of

STRESS = ROOT / "tests" / "scripts" / "stress"


@pytest.fixture(autouse=True)
def in_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "entry", json.loads((STRESS / "key.json").read_text()), ids=lambda entry: entry["name"]
)
def test_a_script_that_was_built_to_get_a_wrong_verdict(entry, tmp_path):
    shutil.copytree(STRESS, tmp_path, dirs_exist_ok=True)
    through = [sys.executable, entry["through"]] if "through" in entry else []
    done = subprocess.run(
        [*through, *PITFALLS, *entry["args"]],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == entry["exit_code"], done.stdout
    assert all(re.search(x, done.stdout) for x in entry["must_say"]), done.stdout
    assert not re.search(entry["must_not_say"] or "$^", done.stdout)
    assert {x.name for x in STRESS.glob("*.*")} <= {x.name for x in tmp_path.iterdir()}


RESUMING = """import json, pathlib, torch
torch.manual_seed(0)
state, model = pathlib.Path("state.json"), torch.nn.Linear(1, 1)
runs = json.loads(state.read_text()) if state.exists() else 0
for step in range(12):
    (model(torch.ones(1)).sum() + {}).backward()
state.write_text(json.dumps(runs + 1))
"""


@pytest.mark.parametrize("resumes", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_file_from_an_earlier_run_counts_if_it_changes_the_training(resumes, tmp_path, capsys):
    name = script(tmp_path, RESUMING.format("runs" if resumes else 0))
    main(["compare", name, name, *["--minutes", "1"] * (not resumes)])
    assert ("Not compared: train.py resumes from state.json" in capsys.readouterr().out) is resumes


@given(st.lists(st.text("ab '\"\\;|=$*", max_size=4), min_size=2, max_size=4))
def test_a_side_is_split_as_a_shell_would(words):
    assert words_of(shlex.join(words)) == words


def test_a_side_has_settings_a_command_and_arguments(tmp_path):
    script(tmp_path, "pass", "my train.py")
    assert side_target("my train.py", ["x"]).command == [sys.executable, "my train.py", "x"]
    side = "HF_TOKEN=s3cret N='1 2' python -O 'my train.py' --api-key s3cret --max-tokens 9"
    target = side_target(side, [])
    assert (target.environment["N"], target.file, target.command[1]) == ("1 2", "my train.py", "-O")
    assert "s3cret" not in shown_side(side) and "--max-tokens 9" in shown_side(side)
    assert side_target("-m json.tool", []).command[1:] == ["-m", "json.tool"]


LEAKING = """import os, sys, torch
with open("runs.txt", "a") as file:
    print(sys.argv[0], *sys.argv[1:], os.getpid(), file=file)
torch.manual_seed(0)
model, kept = torch.nn.Linear(256, 256), []
while True:
    output = model(torch.randn(256, 256))
    output.mean().backward()
    kept.append(output)
"""


def test_from_two_scripts_to_a_report_and_a_citation(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(script_changes, "LOOKS", (3,))  # so that no noise can make it take longer
    script(tmp_path, LEAKING.replace("kept.append(output)", "pass"), "sound.py")
    script(tmp_path, LEAKING, "leaky.py")
    command = [
        "compare",
        "sound.py",
        "leaky.py",
        "--steps",
        "24",
        "--out",
        "out",
        "--",
        "--out",
        "a b",
    ]
    assert main(command) == 1
    text = capsys.readouterr().out
    assert text.startswith("Regression") and "The losses are identical in all 24 steps" in text
    assert "| new   | retained_graph | leaky.py:9" in text
    runs = [line.rsplit(" ", 1) for line in (tmp_path / "runs.txt").read_text().splitlines()]
    assert len({pid for _, pid in runs}) == 10
    assert {x for x, _ in runs[4:6]} == {"sound.py --out a b", "leaky.py --out a b"}
    assert runs[4][0] == runs[7][0]  # each goes first once
    growth = read_csv(tmp_path / "out/changes.csv")[2]
    assert growth["outcome"] == "worse" and math.isclose(
        float(growth["change"]), MIB / 4, rel_tol=0.05
    )
    assert [row["variant"] for row in read_csv(tmp_path / "out/summary.csv")] == ["before", "after"]
    assert str(tmp_path) not in (tmp_path / "out/comparison.json").read_text()
    assert main(["cite", "out", "growth"]) == 0
    cited = capsys.readouterr().out
    assert (
        "(out/plots/growth.png)" in cited and "sound.py leaky.py --steps 24 -- --out 'a b'" in cited
    )
    assert (tmp_path / "out/plots/growth.png").is_file()


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_stored_comparison_opens_whole(version, tmp_path, capsys):
    stored = ROOT / f"tests/data/comparison_{version}"
    assert main(["report", str(stored), "--out", "out"]) == 0
    text = capsys.readouterr().out
    assert text.startswith("Improvement") and "| gone" in text and "identical" in text
    trials = json.loads((stored / "comparison.json").read_text())["trials"]
    assert len(read_csv(tmp_path / "out/steps.csv")) == sum(len(x["steps"]["loss"]) for x in trials)
    assert main(["cite", str(stored), "steptime"]) == 2
    assert "Did you mean 'step_time'?" in capsys.readouterr().err


CATCHING_THE_SIGNAL = """import os, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
time.sleep(1)  # until the command listens
os.kill(os.getppid(), signal.SIGTERM)
time.sleep(60)
"""


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["a.py", "missing.py"], 2, "cannot find the script missing.py"),
        (["a.py", "taken"], 2, "taken is a folder"),
        (["a.py"], 2, "two scripts or two runs"),
        (["a.py 'x", "a.py"], 2, "no closing quotation"),
        (["a.py > log", "a.py"], 2, "no shell runs"),
        (["SEED=1 ", "a.py"], 2, "name a script"),
        (["a.py", "a.py", "--accept", "peek"], 2, "Did you mean 'peak'"),
        (["a.py", "a.py", "--minutes", "nan"], 2, "above 0"),
        (["--against", "main", "a.py"], 2, "not a git repository"),
        (["--against", "main", "a.py", "a.py"], 2, "one script with --against"),
        (["endless.py", "a.py", "--minutes", "0.02"], 4, "The time ran out after 0 rounds"),
        (["taken", "taken", "--steps", "20"], 2, "for two scripts"),
        (["a.py", "a.py", "--steps", "3"], 2, "at least 10"),
        (["a.py", "a.py", "--lr", "3"], 2, "go after --"),
        (["a.py", "a.py", "--out", "taken"], 2, "holds report.md"),
        (["a.py", "a.py"], 4, "a.py took 0 steps"),
        (["failing.py", "failing.py", "--out", "out"], 3, "ZeroDivisionError"),
        (["interrupted.py", "a.py"], 130, ""),
    ],
)
def test_what_cannot_be_compared(arguments, code, words, tmp_path, capsys):
    script(tmp_path, "", "a.py"), script(tmp_path, "1 / 0", "failing.py")
    script(tmp_path, "import time; time.sleep(600)", "endless.py")
    script(tmp_path, CATCHING_THE_SIGNAL, "interrupted.py")
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/report.md").write_text("mine")
    assert main(["compare", *arguments]) == code
    assert words in "".join(capsys.readouterr())
