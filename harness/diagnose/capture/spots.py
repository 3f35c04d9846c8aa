"""What a stack says that its thread is doing: the user's lines, the phase, and a library's work."""

import dis
import inspect
import os
from collections.abc import Container
from typing import NamedTuple

from pitfalls.diagnose.capture.places import HARNESS_FOLDER, Line, is_user_file
from pitfalls.diagnose.capture.stacks import Call
from pitfalls.store.cost_records import Activity, Phase


class Spot(NamedTuple):
    lines: tuple[Line, ...]
    """Innermost first."""
    phase: Phase
    activity: Activity | None


_Work = tuple[Phase | None, Activity | None]
_NOTHING: _Work = (None, None)
_ANY = "*"
_FETCHER: dict[str, _Work] = {_ANY: ("loading", None)}
# By a part of the file's path, and then by function. The first path that fits counts.
_LIBRARIES: dict[str, dict[str, _Work]] = {
    "<frozen importlib": {_ANY: (None, "import")},
    "/torch/_dynamo/convert_frame.py": {_ANY: (None, "compile")},
    "/torch/_dynamo/eval_frame.py": {"compile_wrapper": ("forward", "layer")},
    "/torch/autograd/graph.py": {"_engine_run_backward": ("backward", None)},
    "/torch/optim/": {_ANY: ("optimizer", None)},
    "/torch/utils/data/dataloader.py": {
        _ANY: ("loading", None),
        "_get_iterator": ("loading", "workers"),
        "_shutdown_workers": ("loading", "workers"),
        "_get_data": ("loading", "worker_wait"),
    },
    "/torch/utils/data/sampler.py": {"RandomSampler.__iter__": ("loading", "shuffle")},
    "/torch/utils/data/_utils/worker.py": {_ANY: ("loading", "worker_wait")},
    "/torch/utils/data/_utils/fetch.py": _FETCHER,
    "/torch/nn/modules/module.py": {
        "_call_impl": ("forward", None),
        "load_state_dict": (None, "load"),
    },
    "/torch/nn/modules/": {"forward": ("forward", "layer"), "__init__": (None, "new_module")},
    "/torch/nn/functional.py": {_ANY: ("forward", None)},
    "/torch/nn/parallel/distributed.py": {"_sync_buffers": (None, "buffers")},
    "/torch/distributed/distributed_c10d.py": {_ANY: (None, "collective")},
    "/torch/cuda/": {"synchronize": (None, "device_wait")},
    "/torch/accelerator/": {"synchronize": (None, "device_wait")},
    "/torch/_tensor_str.py": {_ANY: (None, "format")},
    "/torch/_tensor.py": {"__iter__": (None, "iterate")},
    "/torch/serialization.py": {"load": (None, "load"), "save": (None, "save")},
    "/numpy/_core/arrayprint.py": {_ANY: (None, "format")},
    "/pandas/core/indexing.py": {_ANY: (None, "row_lookup")},
    "/pandas/": {_ANY: (None, "pandas"), "iterrows": (None, "row_lookup")},
    "/matplotlib/pyplot.py": {"figure": (None, "new_figure"), "subplots": (None, "new_figure")},
    f"{os.path.dirname(os.__file__)}/copy.py": {"deepcopy": (None, "deep_copy")},
}
_USERS: dict[str, _Work] = {"user": _NOTHING}
_OURS: dict[str, _Work] = {"ours": _NOTHING}
_PROCESS_START: dict[str, _Work] = {"_bootstrap": _NOTHING}
_OTHER: dict[str, _Work] = {"": _NOTHING}
_WRAPPERS = ("events.py", "collector.py")
_LOOP_CODES = frozenset(
    code for name, code in dis.opmap.items() if "BACKWARD" in name or name == "RESUME"
)
_roles: dict[str, dict[str, _Work]] = {}


def forget_roles() -> None:
    _roles.clear()


def _role_of(file: str) -> dict[str, _Work]:
    if is_user_file(file):
        role = _USERS
    elif file.startswith(HARNESS_FOLDER):
        role = _OTHER if file.endswith(_WRAPPERS) else _OURS
    elif file.endswith("/multiprocessing/process.py"):
        role = _PROCESS_START
    else:
        role = next((work for part, work in _LIBRARIES.items() if part in file), _OTHER)
    _roles[file] = role
    return role


def spot_of(stack: list[Call], loop_code_ids: Container[int]) -> Spot | None:
    """None in the probes' own code. A generator is loading, unless the loop itself runs in it."""
    lines: list[Line] = []
    phase: Phase | None = None
    activity: Activity | None = None
    in_generator = in_closure = is_fetching = False
    for code, line, _ in stack:
        role = _roles.get(code.co_filename) or _role_of(code.co_filename)
        if role is _USERS:
            number = line or 0
            # Python gives up the GIL as a function begins, but the time was its caller's.
            if lines or number != code.co_firstlineno or code.co_name.startswith("<"):
                lines.append((code.co_filename, number))
            if code.co_flags & inspect.CO_GENERATOR and code.co_name != "<genexpr>":
                in_generator |= id(code) not in loop_code_ids
        elif role is _OURS:
            if not lines:
                return None
        elif role is _PROCESS_START and code.co_name == "_bootstrap":
            break  # beyond lie the frames of the parent that forked
        elif role is _OTHER or role is _PROCESS_START:
            activity = activity or (None if lines else "library")
        else:
            own_phase, own_activity = (
                role.get(code.co_name) or role.get(code.co_qualname) or role.get(_ANY, _NOTHING)
            )
            is_fetching |= role is _FETCHER
            # Within the user's line the outermost library counts, as it is what the line called.
            if own_activity and not (lines or is_fetching or activity in ("import", "compile")):
                activity = own_activity
            # An optimizer can call the whole step back as a closure.
            in_closure |= own_phase == "optimizer" and code.co_name == "step" and bool(lines)
            is_closure = own_phase == "optimizer" and (phase or in_closure)
            if own_phase and phase in (None, "forward") and not is_closure:
                phase = own_phase
    return Spot(tuple(lines), phase or ("loading" if in_generator else "other"), activity)


def position_in_users_code(call: Call) -> tuple[int, int, bool] | None:
    """The code, the instruction, and whether that is a loop's jump or a function's start."""
    code, _, instruction = call
    if _roles.get(code.co_filename) is not _USERS:
        return None
    return id(code), instruction, code.co_code[instruction] in _LOOP_CODES
