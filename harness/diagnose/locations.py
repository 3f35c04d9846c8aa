"""Tells the user's code from libraries, and finds the user's line behind an event."""

import os
import sys
from collections.abc import Iterator
from functools import cache
from types import FrameType
from typing import NamedTuple

HARNESS_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_LIBRARY_FOLDERS = (os.path.dirname(os.__file__) + os.sep, HARNESS_FOLDER)
_CO_OPTIMIZED = 0x1
_users_places: list[str] = []


class Location(NamedTuple):
    file: str
    line: int


def count_as_users(path: str) -> None:
    """The script or package under diagnosis is the user's, even if it is installed."""
    _users_places.append(path)
    is_user_file.cache_clear()


@cache
def is_user_file(file: str) -> bool:
    if any(file == place or file.startswith(place + os.sep) for place in _users_places):
        return True
    if file.startswith(("<", *_LIBRARY_FOLDERS)):
        return False
    return not {"site-packages", "dist-packages"}.intersection(file.split(os.sep))


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    """From `frame` outwards."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def user_frames(frame: FrameType | None) -> Iterator[FrameType]:
    return (outer for outer in stack(frame) if is_user_file(outer.f_code.co_filename))


def user_location(frame: FrameType | None) -> Location | None:
    found = next(user_frames(frame), None)
    return Location(found.f_code.co_filename, found.f_lineno) if found else None


def read_locals(frame: FrameType) -> dict[str, object]:
    """A copy of a frame's variables. Never call this from a trace function on its own frame.

    Before Python 3.13, `f_locals` is a snapshot that stays on the frame, and would keep each value
    alive after the script lets go of it. So the snapshot is emptied, unless the script holds it.
    """
    snapshot = frame.f_locals
    variables = dict(snapshot)
    is_snapshot = sys.version_info < (3, 13) and frame.f_code.co_flags & _CO_OPTIMIZED
    if is_snapshot and sys.getrefcount(snapshot) <= 3:  # the frame, this name and the argument
        snapshot.clear()
    return variables
