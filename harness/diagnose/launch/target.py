"""What a command is asked to run: a script, a notebook, a module, or any command."""

import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.machinery import PathFinder
from pathlib import Path

from pitfalls.capture.source_files import lines_of
from pitfalls.diagnose.engine.accepted import commented_kinds
from pitfalls.diagnose.launch.notebook import code_cells, is_notebook
from pitfalls.errors import UsageError
from pitfalls.store.privacy import as_unicode
from pitfalls.store.records.location import cell_file

SETTING = re.compile(r"([A-Za-z_]\w*)=(.*)", re.ASCII | re.DOTALL)
SOURCE_SUFFIXES = (".py", ".ipynb", ".sh")


@dataclass(frozen=True)
class Target:
    name: str
    """Without its folder."""
    command: list[str]
    file: str | None = None
    source: str = ""
    folder: str = field(default_factory=os.getcwd)
    """Where it runs."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """On top of ours."""
    moved: tuple[str, str] | None = None
    """A folder, and the copy from which its modules are imported instead."""

    def given(self, arguments: Sequence[str]) -> "Target":
        return replace(self, command=[*self.command, *arguments])


def _module_target(name: str, environment: Mapping[str, str]) -> Target:
    """Only the top package is looked up, since a lookup below it would import it."""
    top = name.partition(".")[0]
    folders = [os.getcwd(), *environment.get("PYTHONPATH", "").split(os.pathsep)]
    with suppress(ImportError, ValueError):
        if PathFinder.find_spec(top, folders) or importlib.util.find_spec(top):
            return Target(as_unicode(name), [sys.executable, "-m", name])
    raise UsageError(f"cannot find the module {name}")


def _find_program(name: str, environment: Mapping[str, str]) -> str | None:
    """This environment's comes first, as if it were activated."""
    own = os.pathsep.join((os.path.dirname(sys.executable), os.environ.get("PATH", "")))
    return shutil.which(name, path=environment.get("PATH", own))


def _is_for_python(path: str) -> bool:
    with open(path, "rb") as file:
        start = file.read(512)
    if start.startswith(b"#!"):
        return b"python" in start.partition(b"\n")[0]
    return b"\0" not in start and not path.lower().endswith(".sh")


def _with_source(file: str, command: list[str]) -> Target:
    if is_notebook(file):
        sources = {cell_file(file, n): x.source for n, x in code_cells(Path(file)).items()}
    else:
        sources = {file: "\n".join(lines_of(file))}
    for name, source in sources.items():  # now, and not after an hour of training
        if problems := commented_kinds(name, source.split("\n"))[1]:
            raise UsageError(problems[0])
    shown = as_unicode(os.path.basename(file))
    return Target(shown, command, file, as_unicode("\n\n".join(sources.values())))


def _file_target(name: str) -> Target:
    if is_notebook(name):
        if importlib.util.find_spec("IPython") is None:
            raise UsageError("a notebook needs IPython in this environment: pip install ipython")
        runner = f"{__package__}.notebook_runner"
        return _with_source(name, [sys.executable, "-P", "-m", runner, name])
    if name.lower().endswith(".py") or _is_for_python(name):
        return _with_source(name, [sys.executable, name])
    if not os.access(name, os.X_OK):
        raise UsageError(f"{name} is not executable. Name its interpreter too, as in: bash {name}")
    command = [os.path.join(os.curdir, name)]
    is_text = name.lower().endswith(SOURCE_SUFFIXES)
    shown = as_unicode(os.path.basename(name))
    return _with_source(name, command) if is_text else Target(shown, command)


def _program_target(name: str, arguments: Sequence[str], environment: Mapping[str, str]) -> Target:
    """It goes by the name of the script that it is given, as in `torchrun train.py`."""
    if (program := _find_program(name, environment)) is None:
        what = "script" if name.lower().endswith(SOURCE_SUFFIXES) else "script or command"
        raise UsageError(f"cannot find the {what} {name}")
    scripts = (x for x in arguments if x.lower().endswith(SOURCE_SUFFIXES) and os.path.isfile(x))
    if script := next(scripts, None):
        return _with_source(script, [program])
    return Target(as_unicode(os.path.basename(name)), [program])


def target_of(words: Sequence[str]) -> Target:
    """As a shell reads them: any `NAME=value` settings, what to run, and its arguments."""
    environment, rest = {}, list(words)
    while rest and not os.path.isfile(rest[0]) and (setting := SETTING.fullmatch(rest[0])):
        environment[setting[1]] = setting[2]
        del rest[0]
    if rest in ([], ["-m"]):
        raise UsageError("name a script, a command, or -m and a module")
    name = rest.pop(0)
    if name == "-m":
        target = _module_target(rest.pop(0), environment)
    elif os.path.isfile(name):
        target = _file_target(name)
    else:
        target = _program_target(name, rest, environment)
    return replace(target, environment=environment).given(rest)
