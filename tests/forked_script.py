"""Runs a script as `python script.py` would, in a fork that has torch imported already."""

import multiprocessing
import os
import runpy
import sys

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["torch", "torch._dynamo", "torchvision"])


def _become_script(path, arguments, out_path):
    for name in [name for name in sys.modules if name.partition(".")[0] == "pitfalls"]:
        del sys.modules[name]
    sys.modules["pitfalls"] = None  # so that importing it fails
    with open(out_path, "w") as out:
        os.dup2(out.fileno(), 1)
    sys.argv = [str(path), *arguments]
    runpy.run_path(str(path), run_name="__main__")


def output_of(path, *arguments):
    out_path = path.with_suffix(".out")
    process = _CONTEXT.Process(target=_become_script, args=(path, arguments, out_path))
    process.start()
    process.join(300)
    process.kill()
    assert process.exitcode == 0
    return out_path.read_text()
