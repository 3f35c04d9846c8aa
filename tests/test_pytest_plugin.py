"""`@pytest.mark.no_pitfalls`, in a project of a user's."""

import subprocess
import sys
from xml.etree import ElementTree

TESTS = """
import gc, unittest
import pytest, torch

pytestmark = pytest.mark.no_pitfalls

def train(keep, steps=16):
    model = torch.nn.Linear(256, 256)
    for _ in range(steps):
        output = model(torch.ones(256, 256))
        output.mean().backward()
        keep(output)

def leak():
    kept = []
    train(lambda output: kept.append(output))

def test_healthy(): train(id)
def test_leak(): leak()
def test_healthy_again(): train(id)
def test_too_short(): train(id, 3)
def test_skipped(): pytest.skip()

def test_own_failure():
    leak()
    raise ValueError("its own")

@pytest.mark.xfail(strict=True)
def test_known(): leak()

def test_comment():
    kept = []
    train(lambda output: kept.append(output))  # pitfalls: ignore[retained_graph]

def test_configured():
    kept = []
    train(lambda output: kept.append(output.detach()))

@pytest.mark.no_pitfalls(ignore="retained_graph")
def test_argument(): train(id)

class TestUnit(unittest.TestCase):
    def test_unit_leak(self): leak()
    def test_unit_failure(self): self.assertEqual("its own", "")
"""


def test_the_marker_fails_a_test_on_a_finding_or_when_it_could_not_tell(tmp_path):
    (tmp_path / "test_mine.py").write_text(TESTS)
    (tmp_path / "pyproject.toml").write_text('[tool.pitfalls]\nignore = ["growing_container"]')
    (tmp_path / "typo").mkdir()
    (tmp_path / "typo/pyproject.toml").write_text("[tool.pitfalls]\nignor = []")
    (tmp_path / "typo/test_typo.py").write_text(
        "import pytest\n@pytest.mark.no_pitfalls\ndef test_typo(): pass\ndef test_unmarked(): pass"
    )
    command = [sys.executable, "-m", "pytest", "--strict-markers", "-Werror", "--junitxml=out.xml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    outcomes = {
        test.get("name"): "".join(f"{x.tag}: {x.text}" for x in test if x.tag != "properties")
        for test in ElementTree.parse(tmp_path / "out.xml").iter("testcase")
    }
    passed = {
        "test_healthy",
        "test_healthy_again",
        "test_comment",
        "test_configured",
        "test_unmarked",
    }
    assert {name for name, text in outcomes.items() if not text} == passed, done.stdout
    for name, start, words in (
        ("test_leak", "failure", "test_mine.py:16: train(lambda output: kept.append(output))"),
        ("test_unit_leak", "failure", "retained_graph"),
        ("test_too_short", "failure", "could not tell. It saw 3 steps"),
        ("test_own_failure", "failure", "its own"),
        ("test_unit_failure", "failure", "its own"),
        ("test_skipped", "skipped", ""),
        ("test_known", "skipped", ""),
        ("test_argument", "error", "takes no arguments"),
        ("test_typo", "error", "Did you mean 'ignore'?"),
    ):
        assert outcomes[name].startswith(start) and words in outcomes[name], name
    assert "pitfalls: 2 silenced findings" in done.stdout
