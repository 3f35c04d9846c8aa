"""What the engine promises to a check, and the names that are stored or public."""

import dataclasses
import importlib
import json
import random
import re
import sys
import typing

import pytest
from helpers import ROOT
from recordings import MIB, at, held, judged, made_up, stored
from replays import NAMES, loaded

from pitfalls.catalogue.discovery import built_in_cases
from pitfalls.diagnose import checks
from pitfalls.diagnose.engine.accepted import accepted_for
from pitfalls.diagnose.engine.diagnosis import diagnosis_of
from pitfalls.diagnose.engine.discovery import Check, all_checks, kind_names
from pitfalls.diagnose.model import SPECIFIC_KINDS, Finding, Kind, Message
from pitfalls.diagnose.render.json_report import as_json
from pitfalls.diagnose.render.text import as_text
from pitfalls.reference.kinds_tables import kinds_tables
from pitfalls.store.diagnosis_folder import RECORD_TYPES, Accepted, DiagnosisFolder, Launch
from pitfalls.store.records import Record
from pitfalls.store.records.coverage import Coverage, Source
from pitfalls.store.records.operators import LineWork, StepWork
from pitfalls.store.records.time import StackTime, TimeSamples
from pitfalls.store.records.writer import RECORDING_VERSION

NEW_CHECK = '''"""A loop takes {LEAST_STEPS} steps."""
from pitfalls.diagnose.model import Finding, Kind, Message

LEAST_STEPS = 30
KIND = Kind("long_loop", "any_cost", needs=("operators",))
LONG = Message(cause="It takes {count} steps.", fix="Take fewer.")

def check(profile):
    if profile.timeline.steps >= LEAST_STEPS:
        yield Finding(LONG, count=profile.timeline.steps)
'''


def leak():
    return made_up(40, lambda n: [held("kept", n, MIB)], stored("kept", 7))


def test_one_file_is_a_whole_kind(tmp_path, monkeypatch, request):
    (tmp_path / "long_loop.py").write_text(NEW_CHECK)
    monkeypatch.setattr(checks, "__path__", [*checks.__path__, str(tmp_path)])
    request.addfinalizer(lambda: sys.modules.pop(f"{checks.__name__}.long_loop"))
    request.addfinalizer(all_checks.cache_clear)
    all_checks.cache_clear()
    importlib.invalidate_caches()

    assert "1. long_loop\n   cause    It takes 40 steps." in as_text(judged(made_up(40)))
    assert judged(made_up(40), accepted=accepted_for(None, ["long_loop"])).silenced
    blind = judged(made_up(20, lambda n: [], Coverage({"operators": "why"})))
    assert "long_loop" in [x.kind for x in blind.not_checked]
    assert "| `long_loop` | A loop takes 30 steps. |" in kinds_tables()


@pytest.mark.parametrize("check", all_checks(), ids=lambda x: x.kind.name)
def test_a_check_names_only_kinds_and_cases_that_exist(check):
    assert check.run.__module__ == f"{checks.__name__}.{check.kind.name}"
    others = {*check.kind.after, *(kind for x in check.messages for kind in x.superseded_by)}
    assert others <= {*kind_names(), SPECIFIC_KINDS}
    assert {x.case for x in check.messages} <= {*built_in_cases(), None}


def test_every_source_is_needed_by_some_check():
    needed = {source for check in all_checks() for source in check.needs}
    assert needed | {"steps"} == set(typing.get_args(Source))


BROKEN = Message(cause="{missing}", fix="")
FAILURES = {
    "raises": lambda profile: [1 / 0],
    "lacks_a_value": lambda profile: [Finding(BROKEN)],
    "has_no_such_message": lambda profile: [Finding(Message(cause="", fix=""))],
    "changes_the_profile": lambda profile: profile.timeline.live_bytes.fill(0),
    "changes_a_loop": lambda profile: setattr(profile.timeline.loops[0], "steps", 0),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_a_check_that_fails_costs_only_itself(failure):
    every = [
        Check(Kind("broken", "any_cost", order=0), (BROKEN,), FAILURES[failure], ""),
        *all_checks(),
    ]
    launch = Launch(pid=leak().pid, exit_code=0)
    said = diagnosis_of(launch, [leak()], every)
    assert said.findings == judged(leak()).findings != []
    assert [x.kind for x in said.not_checked] == ["broken"] and "broken failed" in said.probe_error
    assert diagnosis_of(launch, [made_up(40)], every).verdict == "could_not_tell"
    launch.accepted = Accepted(ignore=["broken"])
    assert diagnosis_of(launch, [made_up(40)], every).verdict == "no_findings"


@pytest.mark.parametrize("name", [x for x in NAMES if x.startswith("script.") or "figures" in x])
def test_the_order_in_which_checks_are_found_changes_nothing(name):
    launch, recordings = loaded(name)
    shuffled = random.Random(name).sample(all_checks(), len(all_checks()))
    assert as_json(diagnosis_of(launch, recordings, shuffled)) == as_json(
        diagnosis_of(*loaded(name))
    )
    assert recordings == loaded(name)[1]


def test_a_saving_says_whether_it_was_measured_or_assumed():
    slow = StackTime([at(3)], "other", "deep_copy", 1.0, 400)
    work = StepWork(0, [LineWork(at(3), 1)])
    for activity, basis, words in (("deep_copy", "assumed", "90%"), ("format", "measured", "100%")):
        samples = TimeSamples("steps", 0, 40, [dataclasses.replace(slow, activity=activity)])
        said = judged(made_up(40, lambda n: [], samples, work))
        assert json.loads(as_json(said))["findings"][0]["saves_basis"] == basis
        (line,) = (x for x in as_text(said).splitlines() if "saves" in x)
        assert basis in line and words in line


def keys_of(kind):
    """Nested as they are stored."""
    if dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        return {x.name: keys_of(hints[x.name]) for x in dataclasses.fields(kind)}
    return next(filter(None, map(keys_of, typing.get_args(kind))), None)


def spelled(keys):
    return " ".join(f"{name}({spelled(inner)})" if inner else name for name, inner in keys.items())


def test_the_stored_tags_and_keys_are_those_of_the_format():
    """A new tag or key needs a new version. One that is renamed or gone needs a migration."""
    assert set(RECORD_TYPES.values()) == set(Record.__subclasses__())
    now = {tag: spelled(keys_of(kind)) for tag, kind in RECORD_TYPES.items()}
    assert now == json.loads(
        (ROOT / f"tests/data/recording_{RECORDING_VERSION}/keys.json").read_text()
    )


def test_the_json_has_the_keys_of_the_manual_and_no_others():
    launch, recordings = DiagnosisFolder(ROOT / "tests/data/recording_3").load()
    report = json.loads(as_json(diagnosis_of(launch, recordings)))
    section = (
        (ROOT / "docs/diagnose-details.md").read_text(encoding="utf-8").split("## The JSON")[1]
    )
    tables = re.findall(r"(?:^\|.*\n)+", section, re.MULTILINE)[:2]
    top, finding = (
        {*re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|(.*?)\|", x, re.MULTILINE)))}
        for x in tables
    )
    assert (set(report), {*report["findings"][0], "silenced_by"}) == (top, finding)
    at_line = {"file", "cell", "line", "code"}
    assert set(report["time_by_line"][0]) == at_line | {
        "share",
        "time_per_step_s",
        "during",
        "waiting_s",
        "device_s",
        "parts",
    }
    assert set(report["peak"]) == {
        "bytes",
        "device",
        "memory",
        "reserved_bytes",
        "stack",
        "by_kind",
        "by_line",
        "ran_out",
        "requested_bytes",
    }
    assert set(report["peak"]["by_line"][0]) == at_line | {"bytes", "parts"}
    assert set(report["processes"][0]) == {"name", "steps"}
