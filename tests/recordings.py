"""Recordings for the tests of `diagnose`: made up, or taken from a script in a fork."""

import multiprocessing
import os
import runpy
import sys

from pitfalls.diagnose.rules.judge import judge
from pitfalls.store.diagnosis_folder import DiagnosisFolder, Launch, Recording
from pitfalls.store.place import Place
from pitfalls.store.recording import Census, Holding, LoopFound, Step, Stored

KIB, MIB = 2**10, 2**20
MAIN_PID = 100
IDLE_BYTES = 100 * MIB
TRAINING, FORWARD = 0, 1


def at(line):
    return Place("train.py", line, f"line {line}")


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
    """A census in every step. `loops` is a number of training steps, or each step's loop.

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
        made.append(Census(dict(steps), None, changed, [key for key in before if key not in now]))
        before = now
    return Recording(pid, [*made, *records])


def judged(*recordings, exit_code=0, **launch):
    return judge(Launch(pid=MAIN_PID, exit_code=exit_code, **launch), list(recordings))


def _play(folder, path, arguments):
    from pitfalls.diagnose.capture import collector
    from pitfalls.diagnose.capture.session import Session, Settings
    from pitfalls.store.recording import RecordingWriter

    sys.argv = [path, *arguments]
    sys.path.insert(0, os.path.dirname(path))
    collector.attach()
    with Session(Settings(folder, os.getcwd()), RecordingWriter(folder)):
        runpy.run_path(path, run_name="__main__")


def watched_in_fork(folder, path, *arguments):
    """The same probes without the command, in a fork that spares each test torch's import."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", "torchvision", "recordings"])
    store = DiagnosisFolder(folder)
    with store.claimed():
        process = context.Process(
            target=_play, args=(str(folder), str(path), [*map(str, arguments)])
        )
        process.start()
        process.join()
        store.write_launch(Launch(pid=process.pid, exit_code=process.exitcode))
    diagnosis = judge(*store.load())
    assert (diagnosis.script, diagnosis.probe_error) == ("finished", None)
    return diagnosis
