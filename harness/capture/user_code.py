"""Tells the user's code from libraries, and finds the user's line behind an event."""

import os
import sys
from collections.abc import Iterator
from functools import cache
from types import FrameType
from typing import Any

Line = tuple[str, int]
"""A file and a line number."""

HARNESS_FOLDER = os.path.join(sys.modules["pitfalls"].__path__[0], "")
WRAPPER_FILES: set[str] = set()
"""Ours, whose frames lie between the script and its own work. Each adds itself."""
_STANDARD_FOLDER = os.path.dirname(os.__file__) + os.sep
_INSTALLED = frozenset({"site-packages", "dist-packages"})
_PROGRAMS_FOLDER = os.path.dirname(sys.executable or "")
# Modules that a library has written or downloaded.
_FETCHED = ("torchinductor_", "/transformers_modules/", "/diffusers_modules/", "/torch/hub/")
_TYPED_IN = ("<ipython-input-", "<python-input-", "<stdin", "<timed exec>")

Main = tuple[str, str]
"""A module's name, if it is in a package, and its file."""

_chosen_main: Main | None = None


def choose_main(main: Main | None) -> Main | None:
    """In place of `__main__`, which may be a test runner. Returns the choice before."""
    global _chosen_main
    before, _chosen_main = _chosen_main, main
    forget_main()
    return before


def main_of(variables: dict[str, Any], file: str) -> Main:
    return getattr(variables.get("__spec__"), "name", ""), file


def _mains() -> Iterator[Main]:
    if _chosen_main:
        yield _chosen_main
        return
    for name in ("__main__", "__mp_main__"):
        variables = getattr(sys.modules.get(name), "__dict__", {})
        if type(file := variables.get("__file__")) is str:
            yield main_of(variables, file)


@cache
def _main_places() -> tuple[str, ...]:
    """The script, or the top package of `-m`. They are the user's even if they are installed."""
    places = []
    for name, file in _mains():
        if name.partition(".")[0] != "torch":
            for _ in range(name.count(".")):
                file = os.path.dirname(file)
            places.append(file + os.sep)
    return tuple(places)


def forget_main() -> None:
    """For when it is sure which module is the main one. During start-up it can be another."""
    _main_places.cache_clear()
    is_standard_file.cache_clear()
    is_user_file.cache_clear()


@cache
def is_torch_file(file: str) -> bool:
    return file.startswith(os.path.dirname(sys.modules["torch"].__file__ or "") + os.sep)


@cache
def is_standard_file(file: str) -> bool:
    """Python's own, generated, or ours."""
    if file.startswith("<"):
        return not file.startswith(_TYPED_IN) and file + os.sep not in _main_places()
    if file.startswith(HARNESS_FOLDER):
        return True
    return file.startswith(_STANDARD_FOLDER) and _INSTALLED.isdisjoint(file.split(os.sep))


@cache
def _installed_in(folder: str) -> frozenset[str]:
    """The files and folders there that a distribution lists, as after `pip install --target`."""
    names: set[str] = set()
    try:
        for info in (x for x in os.listdir(folder) if x.endswith(".dist-info")):
            with open(os.path.join(folder, info, "RECORD"), encoding="utf-8") as record:
                names.update(row.partition(",")[0].partition("/")[0] for row in record)
    except OSError as error:
        if error.errno is None:  # a signal handler's own, such as a TimeoutError
            raise
    return frozenset(names)


@cache
def library_of(file: str) -> str | None:
    """The top package of an installed file."""
    if "torch" in sys.modules and is_torch_file(file):  # which may be a checkout
        return "torch"
    parts = os.path.normpath(file).split(os.sep)
    searched = {os.path.abspath(x) for x in sys.path if type(x) is str and x}
    for depth in reversed(range(1, len(parts))):
        folder = os.sep.join(parts[:depth])
        is_searched = folder in searched
        if parts[depth - 1] in _INSTALLED or (
            is_searched and parts[depth] in _installed_in(folder)
        ):
            return None if file.startswith(HARNESS_FOLDER) else parts[depth].removesuffix(".py")
    return None


def _is_generated(file: str) -> bool:
    """`tempfile` makes its files private, and sets `tempdir` as it makes the first."""
    if os.path.dirname(file) == getattr(sys.modules.get("tempfile"), "tempdir", None):
        return not (os.path.isfile(file) and os.stat(file).st_mode & 0o077)
    return any(part in file for part in _FETCHED)


@cache
def is_user_file(file: str) -> bool:
    if is_standard_file(file):
        return False
    if (file + os.sep).startswith(_main_places()):
        return True
    is_program = os.path.dirname(file) == _PROGRAMS_FOLDER
    return not (is_program or library_of(file) or _is_generated(file))


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    """From `frame` outwards."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def user_frames(frame: FrameType | None) -> Iterator[FrameType]:
    return (outer for outer in stack(frame) if is_user_file(outer.f_code.co_filename))


def user_line(frame: FrameType | None) -> Line | None:
    found = next(user_frames(frame), None)
    return (found.f_code.co_filename, found.f_lineno or 0) if found else None


def user_lines(frame: FrameType | None) -> tuple[Line, ...]:
    """Innermost first."""
    return tuple((x.f_code.co_filename, x.f_lineno or 0) for x in user_frames(frame))
