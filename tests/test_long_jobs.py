"""Time limits, reports while a job runs, and a recording that stays small."""

import json
import subprocess

import pytest
from helpers import PITFALLS, diagnose, pitfalls, script, wait_until
from hypothesis import given
from hypothesis import strategies as st
from recordings import KIB, MIB, TRAINING, at, held, judged, made_up, stored

from pitfalls.diagnose.profile.time import seconds
from pitfalls.store.diagnosis_folder import read_recording
from pitfalls.store.records import compaction, writer
from pitfalls.store.records.heap import HeapSnapshot
from pitfalls.store.records.process import Step
from pitfalls.store.records.time import Collections, StackTime, TimeSamples

ENDLESS = """import os, time, torch
model, kept = torch.nn.Linear(8, 1), []
optimizer = torch.optim.SGD(model.parameters())
try:
    while not os.path.exists("stop"):
        model(torch.ones(4, 8)).sum().backward()
        optimizer.step()
        kept.append(torch.ones(20_000))
        time.sleep(0.02)
finally:
    print(len(kept))
"""


def test_seconds_stops_a_script_which_cleans_up_and_after_leaves_its_start_out(tmp_path):
    done, report = diagnose(tmp_path, "--after", 15, "--seconds", 2, script(tmp_path, ENDLESS))
    assert (report["script"], done.returncode) == ("stopped", 1)
    assert 10 <= report["steps"] <= 101  # no more fit into two seconds
    assert int(done.stdout) > report["steps"] + 10
    assert "stopped by --seconds" in done.stderr and "first 15 s were left unwatched" in done.stderr
    assert [(x["line"], x["holder"]) for x in report["findings"]] == [(8, "kept[*]")]


def after_long_quiet(tmp_path, steps, climbing_steps, floats, pause_s):
    """Of 10,000 steady steps, hundreds could go by with no more than a count."""
    text = f"""import time, torch
model, kept = torch.nn.Linear(8, 1), []
optimizer = torch.optim.SGD(model.parameters())
for step in range({steps}):
    model(torch.ones(4, 8)).sum().backward()
    optimizer.step()
    if 10_000 <= step < 10_000 + {climbing_steps}:
        kept.append(torch.ones({floats}))
        time.sleep({pause_s})
"""
    return diagnose(tmp_path, script(tmp_path, text))[1]


def test_a_steady_loop_that_turns_slow_and_leaks_is_looked_at_again(tmp_path):
    report = after_long_quiet(tmp_path, 10_080, climbing_steps=80, floats=500_000, pause_s=0.05)
    assert report["steps"] == 10_080
    assert (8, "kept[*]") in [(x["line"], x["holder"]) for x in report["findings"]]


def test_a_late_climb_that_levels_off_is_no_leak(tmp_path):
    report = after_long_quiet(tmp_path, 20_000, climbing_steps=2000, floats=5000, pause_s=0.001)
    assert (report["steps"], report["findings"]) == (20_000, [])


def test_a_script_that_ends_before_after_is_not_passed(tmp_path):
    script(tmp_path, "", "stop")
    done, report = diagnose(tmp_path, "--after", 1000, script(tmp_path, ENDLESS))
    assert (done.returncode, report["verdict"]) == (4, "could_not_tell")


@pytest.mark.slow
def test_seconds_also_stops_a_script_that_takes_no_step(tmp_path):
    done, report = diagnose(
        tmp_path, "--seconds", 1, script(tmp_path, "import time; time.sleep(999)")
    )
    assert (done.returncode, report["script"]) == (4, "stopped")


@pytest.mark.parametrize(
    "words", ["--seconds 0", "--seconds nan", "--seconds inf", "--after -1", "--after 1h"]
)
def test_a_bad_time_is_refused(words, tmp_path):
    done = pitfalls("diagnose", *words.split(), script(tmp_path, ""), cwd=tmp_path)
    assert done.returncode == 2 and words.split()[0] in done.stderr


def test_a_running_job_has_a_report_and_says_a_finding_once(tmp_path):
    log, command = (
        tmp_path / "log",
        [*PITFALLS, "diagnose", "--out", "out", script(tmp_path, ENDLESS)],
    )
    with log.open("w") as file, subprocess.Popen(command, cwd=tmp_path, stderr=file) as job:
        try:
            wait_until(lambda: "pitfalls: by step" in log.read_text())
            during = pitfalls("report", "out", "--json", "now.json", cwd=tmp_path)
        finally:
            script(tmp_path, "", "stop")
    report = json.loads((tmp_path / "now.json").read_text())
    assert (report["script"], report["findings"][0]["line"]) == ("running", 8)
    assert "still running" in during.stdout and job.returncode == 1
    assert log.read_text().count("growing_container at train.py:8") == 1
    assert "running" not in pitfalls("report", "out", cwd=tmp_path).stdout


def test_a_leak_that_begins_late_is_found_and_a_saw_is_not():
    late = made_up(2000, unheld_bytes=lambda n: max(0, n - 1700) * 200 * KIB)
    (finding,) = judged(late).findings
    assert finding.bytes_per_step == pytest.approx(200 * KIB, rel=0.05)
    assert not judged(made_up(1990, unheld_bytes=lambda n: n % 500 * 200 * KIB)).findings


def written(folder, records):
    (folder / "processes").mkdir()
    recording, largest_bytes = writer.RecordingWriter(str(folder)), 0
    for record in records:
        recording.add(record)
        recording.flush()
        (path,) = folder.glob("processes/*.jsonl")
        largest_bytes = max(largest_bytes, path.stat().st_size)
    return read_recording(path), largest_bytes


def test_a_long_recording_stays_small_and_says_the_same(tmp_path):
    steps, records = 12_000, []
    whole = made_up(steps, lambda n: [held("kept", n, 100 * KIB)], stored("kept", 7))
    for number, record in enumerate(whole.records):
        spent = [StackTime([at(number % 5)], "forward", "layer", 1.0, 3)]
        records += [
            record,
            TimeSamples("steps", TRAINING, 1, spent),
            Collections(9, at(1), number, 0),
        ]
    short, largest_bytes = written(tmp_path, records)
    assert largest_bytes < 2.1 * MIB and len(short.records) < len(records) / 4
    assert seconds(x for one in short.of(TimeSamples) for x in one.spent) == len(whole.records)
    assert short.last(Collections) == records[-1] and short.last(Step).number == steps
    (before,), (after,) = judged(whole).findings, judged(short).findings
    assert (after.kind, after.location, after.holder) == (
        before.kind,
        before.location,
        before.holder,
    )
    assert after.total_bytes == pytest.approx(before.total_bytes, rel=0.01)


def states(lines):
    """What is held at each snapshot, by the number of its step."""
    now, found = {}, {}
    for tag, fields in map(json.loads, lines):
        if tag == Step.tag:
            number = fields["number"]
        elif tag == HeapSnapshot.tag:
            now |= {x["path"]: x["count"] for x in fields["changed"]}
            found[number] = now = {
                x: n for x, n in now.items() if ["main", x] not in fields["gone"]
            }
            now = dict(now)
    return found


@given(st.randoms(), st.integers(130, 700))
def test_each_snapshot_that_is_left_has_its_own_step_and_all_that_was_held(random, steps):
    counts = [[random.randrange(3) for _ in "ab"] for _ in range(20)]
    recording = made_up(steps, lambda n: [held(x, counts[n * n % 19][x == "a"], 8) for x in "ab"])
    lines = [json.dumps([x.tag, x], default=vars).encode() for x in recording.records]
    before, after = states(lines), states(compaction.compacted(lines))
    assert after.items() <= before.items() and steps in after and len(after) <= 128
