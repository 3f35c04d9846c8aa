"""`pitfalls compare --against`: the old side is the old code, and the repository stays as it is."""

import json
import os
import signal
import subprocess
import sys

import pytest
from helpers import PITFALLS, pitfalls, wait_until

from pitfalls.compare.revision import Revision
from pitfalls.diagnose.launch.script import run_script
from pitfalls.diagnose.launch.target import target_of
from pitfalls.errors import UsageError
from pitfalls.store.diagnosis_folder import DiagnosisFolder, Launch


def git(folder, *arguments):
    person = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    command = ["git", "-C", folder, *person, "-c", "protocol.file.allow=always", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def commit(folder, files):
    write(folder, files)
    git(folder, "init", "-b", "main"), git(folder, "add", ".")
    git(folder, "commit", "--no-gpg-sign", "-m", "Change")


def contents(folder):
    return {x: x.read_bytes() for x in folder.rglob("*") if x.is_file()}


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    (tmp_path / "scratch").mkdir(), (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


SHOWING = """import json, pathlib, shutil, subprocess, sys
import beside, installed.inner, deleted, grown, vendored.part
shown = [x.AGE for x in (beside, installed.inner, deleted, grown, vendored.part)]
shown += [pathlib.Path(x).read_text() for x in (*sys.argv[2:], "data/set", "../outside")]
shutil.rmtree("data")
shown.append(subprocess.getoutput("git rev-parse HEAD"))
try:
    import installed.added
except ImportError:
    pathlib.Path(sys.argv[1]).write_text(json.dumps(shown))
"""


@pytest.mark.parametrize("name", ["show.py", "untracked.py", "tools/untracked.py"])
def test_the_old_side_imports_the_old_modules_and_finds_untracked_data(name, tree, tmp_path):
    old, new = "AGE = 'old'", "AGE = 'new'"
    commit(tmp_path / "library", {"part.py": old})
    modules = ["beside.py", "src/installed/inner.py", "src/deleted.py", "grown.py"]
    files = {
        ".gitignore": "data",
        "show.py": SHOWING,
        "settings": "old",
        "src/installed/__init__.py": "",
    }
    commit(tree, dict.fromkeys(modules, old) | files)
    git(tree, "submodule", "add", str(tmp_path / "library"), "vendored"), commit(tree, {})
    (tree / "src/deleted.py").unlink(), (tree / "grown.py").unlink()
    write(tree, dict.fromkeys([*modules[:2], "vendored/part.py", "src/installed/added.py"], new))
    git(tree, "add", "src")
    write(tree, {"grown/__init__.py": new, "settings": "new", name: SHOWING})
    write(tree, {"data/set": "data", "../outside": "outside"})
    before, shown = contents(tree), tmp_path / "shown.json"

    # As an editable install does, it names the working tree by its absolute path.
    words = [
        f"PYTHONPATH={tree / 'src'}{os.pathsep}{tree}",
        name,
        str(shown),
        str(tree / "settings"),
    ]
    folder, revision = DiagnosisFolder(tmp_path / "out"), Revision.named("main")
    with revision.checked_out(target_of(words)) as target, folder.claimed():
        run_script(target, folder, Launch())
    head = git(tree, "rev-parse", "HEAD")
    assert json.loads(shown.read_text()) == [*["old"] * 6, "data", "outside", head]
    assert "-AGE = 'old'" in revision.diff() and "vendored/part.py" in revision.diff()
    assert contents(tree) == before and not os.path.exists(target.folder)


def test_a_revision_or_a_script_that_is_not_there(tree):
    commit(tree, {"a.py": ""}), commit(tree, {"b.py": ""})
    for name in ("mian", "--all", ""):
        with pytest.raises(UsageError, match="has no revision"):
            Revision.named(name)
    with (
        pytest.raises(UsageError, match=r"main~1 has no b\.py"),
        Revision.named("main~1").checked_out(target_of(["b.py"])),
    ):
        pass


TRAINING = """import sys, torch, store
torch.manual_seed(0)
model = torch.nn.Linear(256, 256)
for step in range(int(sys.argv[1])):
    loss = model(torch.randn(256, 256)).mean()
    loss.backward()
    store.keep(torch.ones(2**18))
"""


def test_a_leak_in_a_module_since_the_revision_is_a_regression_with_its_diff(tree, tmp_path):
    commit(tree, {"train.py": TRAINING, "store.py": "keep = len\n"})
    write(tree, {"store.py": "keep = [].append\n"})
    done = pitfalls("compare", "--against", "main", "train.py 30", "--out", tmp_path / "out")
    assert done.returncode == 1 and "growth of live memory per step" in done.stdout.split("\n")[0]
    report = (tmp_path / "out/report.md").read_text()
    assert "+keep = [].append" in report and "--against main 'train.py 30'" in report
    assert str(tmp_path) not in report + (tmp_path / "out/comparison.json").read_text()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_the_tree_the_index_and_the_stash_alone(number, tree, tmp_path):
    waiting = "import pathlib, sys, time; pathlib.Path(sys.argv[1]).touch(); time.sleep(600)"
    commit(tree, {"train.py": waiting, "notes": "committed"})
    write(tree, {"notes": "stashed"}), git(tree, "stash")
    write(tree, {"notes": "staged"}), git(tree, "add", "notes"), write(tree, {"notes": "edited"})
    os.utime(tree / "train.py", (0, 0))  # so that a refresh would rewrite the index
    before, ready = contents(tree), tmp_path / "ready"
    with subprocess.Popen(
        [*PITFALLS, "compare", "--against", "main", f"{sys.executable} train.py {ready}"],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(ready.exists)
        process.send_signal(number)
    assert (process.returncode, contents(tree)) == (130, before)
    assert not list((tmp_path / "scratch").iterdir())
