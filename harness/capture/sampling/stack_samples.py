"""What a stack says that its thread is doing: the user's lines, the phase, and a library's work."""

import dis
import inspect
import sys
from collections.abc import Container
from types import CodeType
from typing import NamedTuple

from pitfalls.capture.compat.library_table import (
    ANY,
    DEFAULT_DEVICE_FILE,
    FETCHER,
    LIBRARIES,
    NOTHING,
    PROCESS_START,
    SCALER_FILE,
    Work,
)
from pitfalls.capture.compat.stacks import CopiedFrame
from pitfalls.capture.sampling.library_calls import Calls, calls_in
from pitfalls.capture.user_code import HARNESS_FOLDER, WRAPPER_FILES, Line, is_user_file
from pitfalls.store.records.time import TASKS, Activity, Phase


class StackSample(NamedTuple):
    lines: tuple[Line, ...]
    """Innermost first."""
    phase: Phase
    activity: Activity | None
    calls: Calls = ()
    """Under the innermost line."""


NOWHERE = StackSample((), "other", None)
_USERS: dict[str, Work] = {"user": NOTHING}
_OURS: dict[str, Work] = {"ours": NOTHING}
_OTHER: dict[str, Work] = {"": NOTHING}
_LOOP_CODES = frozenset(
    code for name, code in dis.opmap.items() if "BACKWARD" in name or name == "RESUME"
)
_FUSED_COMPARISON = dis.opmap["COMPARE_OP"] if sys.version_info < (3, 12) else None
_COMPARISON_BYTES = 6
_UNSPLIT = ("import", "compile")
_READS = ("item", "cpu")
_CALLING = frozenset(
    code for name, code in dis.opmap.items() if name in ("CALL", "PRECALL", "CACHE")
)
_LOAD_METHOD = dis.opmap["LOAD_METHOD" if sys.version_info < (3, 12) else "LOAD_ATTR"]
_roles: dict[str, dict[str, Work]] = {}


def forget_roles() -> None:
    _roles.clear()


def _role_of(file: str) -> dict[str, Work]:
    if is_user_file(file):
        role = _USERS
    elif file.startswith(HARNESS_FOLDER):
        role = _OTHER if file in WRAPPER_FILES else _OURS
    elif file.endswith("/multiprocessing/process.py"):
        role = PROCESS_START
    else:
        role = next((work for part, work in LIBRARIES.items() if part in file), _OTHER)
    _roles[file] = role
    return role


def stack_sample_of(
    stack: list[CopiedFrame], loop_code_ids: Container[int], module: Calls = ()
) -> StackSample | None:
    """None in the probes' own code. A generator is loading, unless the loop itself runs in it."""
    lines: list[Line] = []
    under: list[CodeType] = []
    task_depth: int | None = None
    phase: Phase | None = None
    activity: Activity | None = None
    in_generator = in_closure = is_fetching = False
    for code, line, _ in stack:
        role = _roles.get(code.co_filename) or _role_of(code.co_filename)
        if not lines:
            under.append(code)
        if role is _USERS:
            number = line or 0
            # Python gives up the GIL as a function begins, but the time was its caller's.
            if lines or number != code.co_firstlineno or code.co_name.startswith("<"):
                lines.append((code.co_filename, number))
            if code.co_flags & inspect.CO_GENERATOR and code.co_name != "<genexpr>":
                in_generator |= id(code) not in loop_code_ids
        elif role is _OURS:
            if not lines:  # a wait of ours only takes the place of one of the script's
                return StackSample((), "other", "probe_wait") if activity == "device_wait" else None
        elif role is PROCESS_START and code.co_name in role:
            break  # beyond lie the frames of the parent that forked
        elif role is _OTHER or role is PROCESS_START:
            activity = activity or (None if lines else "library")
        else:
            own_phase, own_activity = (
                role.get(code.co_name) or role.get(code.co_qualname) or role.get(ANY, NOTHING)
            )
            is_fetching |= role is FETCHER
            # Within the user's line the outermost library counts, as it is what the line called.
            if own_activity and not (lines or is_fetching or activity in _UNSPLIT):
                activity, task_depth = own_activity, len(under) if own_activity in TASKS else None
            # An optimizer can call the whole step back as a closure.
            in_closure |= own_phase == "optimizer" and code.co_name == "step" and bool(lines)
            is_closure = own_phase == "optimizer" and (phase or in_closure)
            if own_phase and phase in (None, "forward") and not is_closure:
                phase = own_phase
    calls = calls_in(under[:task_depth][::-1], module) if lines and activity not in _UNSPLIT else ()
    phase = phase or ("loading" if in_generator else "other")
    return StackSample(tuple(lines), phase, activity, calls)


def call_at(code: CodeType, instruction: int) -> tuple[str, int, int]:
    """By the instruction before it, since Python 3.11 makes a call at either of two."""
    raw = code.co_code
    while instruction > 0 and raw[instruction] in _CALLING:
        instruction -= 2
    return code.co_filename, code.co_firstlineno, instruction


def _called_method(call: CopiedFrame) -> str | None:
    """If the frame stands at the call of one that takes no arguments."""
    code, _, start = call
    raw, (_, _, at) = code.co_code, call_at(code, start)
    if at == start or raw[at] != _LOAD_METHOD:
        return None
    number = raw[at + 1] + (raw[at - 1] << 8 if raw[at - 2] == dis.EXTENDED_ARG else 0)
    if sys.version_info < (3, 12):
        return code.co_names[number]
    return code.co_names[number >> 1] if number & 1 else None  # or it is an attribute


def with_wait_named(
    sample: StackSample, stack: list[CopiedFrame], waiting_calls: Container[tuple[str, int, int]]
) -> StackSample:
    """On an accelerator. A logged step is too slow to wait as the others do."""
    innermost = next(x for x in stack if not x[0].co_filename.endswith(DEFAULT_DEVICE_FILE))
    has_work = sample.phase in ("loading", "optimizer") or sample.activity == "format"
    is_known = call_at(innermost[0], innermost[2]) in waiting_calls
    if has_work or not (is_known or _called_method(innermost) in _READS):
        return sample
    is_scalers = innermost[0].co_filename.endswith(SCALER_FILE)
    return sample._replace(activity="scaler" if is_scalers else "device_wait")


def position_in_users_code(call: CopiedFrame) -> tuple[int, int, bool] | None:
    """The code, the instruction, and whether that is a loop's jump or a function's start."""
    code, _, instruction = call
    if _roles.get(code.co_filename) is not _USERS:
        return None
    raw = code.co_code
    # Python 3.11 fuses a comparison of numbers with the jump after it.
    jump = instruction + _COMPARISON_BYTES * (raw[instruction] == _FUSED_COMPARISON)
    return id(code), instruction, raw[jump] in _LOOP_CODES
