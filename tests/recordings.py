"""Recordings for the tests of `diagnose`: made up, or taken from a script in a fork."""

from forked_script import run_watched

from pitfalls.diagnose.engine.diagnosis import diagnosis_of
from pitfalls.store.diagnosis_folder import DiagnosisFolder, Launch, Recording
from pitfalls.store.records.heap import HeapSnapshot, Holding, Stored
from pitfalls.store.records.location import Location
from pitfalls.store.records.process import LoopFound, Step

KIB, MIB = 2**10, 2**20
MAIN_PID = 100
IDLE_BYTES = 100 * MIB
TRAINING, FORWARD = 0, 1


def at(line):
    return Location("train.py", line, f"line {line}")


def held(container, count, item_bytes, item="tensor", **fields):
    """`count` items in a list."""
    size_bytes = count * item_bytes
    fields = {"visible_bytes": size_bytes, "kept": count > 1, "container": container, **fields}
    path = fields.pop("path", f"{container}[*]")
    return (
        Holding("main", path, item, count, size_bytes, entries=count, **fields) if count else None
    )


def single(path, size_bytes, **fields):
    return Holding("main", path, "tensor", 1, size_bytes, size_bytes, **fields)


def stored(path, line, **fields):
    return Stored("main", path, at(line), **fields)


def made_up(loops=40, holdings=lambda n: [], *records, pid=MAIN_PID, kind=None, **series):
    """A snapshot in every step. `loops` is a number of training steps, or each step's loop.

    Each of `series` is a field of `Step` by step, or `unheld_bytes`.
    """
    loops = [TRAINING] * loops if isinstance(loops, int) else loops
    unheld_bytes = series.pop("unheld_bytes", lambda n: 0)
    made = [LoopFound(x, kind or ("training", "forward")[x]) for x in sorted(set(loops))]
    steps, before = {}, {}
    for n, loop in enumerate(loops, 1):
        steps[loop] = steps.get(loop, 0) + 1
        now = {(x.scope, x.path): x for x in holdings(n) if x}
        live_bytes = IDLE_BYTES + sum(x.size_bytes for x in now.values()) + unheld_bytes(n)
        fields = {"time_s": 0.01, **{name: read(n) for name, read in series.items()}}
        made.append(Step(loop, steps[loop], live_bytes=live_bytes, **fields))
        changed = [x for key, x in now.items() if before.get(key) != x]
        made.append(
            HeapSnapshot(dict(steps), None, changed, [key for key in before if key not in now])
        )
        before = now
    return Recording(pid, [*made, *records])


def judged(*recordings, exit_code=0, **launch):
    return diagnosis_of(Launch(pid=MAIN_PID, exit_code=exit_code, **launch), list(recordings))


def watched_in_fork(folder, path, *arguments, before_watch="", ending="finished"):
    """The same watch without the command, in a fork that spares each test torch's import."""
    store = DiagnosisFolder(folder)
    with store.claimed():
        process = run_watched(folder, path, arguments, before_watch)
        store.write_launch(Launch(pid=process.pid, exit_code=process.exitcode))
    diagnosis = diagnosis_of(*store.load())
    assert (diagnosis.script, diagnosis.probe_error) == (ending, None)
    return diagnosis
