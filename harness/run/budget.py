"""Memory limits on one worker, and how to tell that it hit one."""

import errno
import resource
import sys
from contextlib import suppress
from pathlib import Path

import psutil

_DEFAULT_STACK_BYTES = 8 * 2**20
_OUT_OF_MEMORY_SIGNS = (
    "can't allocate memory",
    "cannot allocate memory",
    "not enough memory",
    "out of memory",
    "bad_alloc",
    "failed to allocate",
    "memory allocation fail",
)
# What oneDNN and Python say when an allocation of theirs fails. Both have other causes too.
_SIGNS_UNDER_A_BUDGET = ("could not create a primitive", "can't start new thread")


def mentions_out_of_memory(text: str, *, budgeted: bool) -> bool:
    signs = _OUT_OF_MEMORY_SIGNS + (_SIGNS_UNDER_A_BUDGET if budgeted else ())
    return any(sign in text.lower() for sign in signs)


def is_out_of_memory(error: BaseException, *, budgeted: bool) -> bool:
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    if isinstance(error, RuntimeError):
        return mentions_out_of_memory(str(error), budgeted=budgeted)
    return isinstance(error, MemoryError)


def limit_host_memory(idle_data_bytes: int, budget_bytes: int, threads: int) -> None:
    """Make allocations fail above the budget. Linux only, and needs no privileges."""
    stack_bytes, _ = resource.getrlimit(resource.RLIMIT_STACK)
    if stack_bytes == resource.RLIM_INFINITY:
        stack_bytes = _DEFAULT_STACK_BYTES
    # The limit counts each OpenMP thread's whole stack, though little of it is ever touched.
    allowed_bytes = idle_data_bytes + budget_bytes + (threads - 1) * stack_bytes
    _, hard_bytes = resource.getrlimit(resource.RLIMIT_DATA)
    if hard_bytes != resource.RLIM_INFINITY:
        allowed_bytes = min(allowed_bytes, hard_bytes)
    resource.setrlimit(resource.RLIMIT_DATA, (allowed_bytes, hard_bytes))


def lift_host_limit() -> None:
    _, hard_bytes = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (hard_bytes, hard_bytes))


def free_memory_bytes() -> int:
    """What the machine can spare, or what its container or Slurm job can if that is less."""
    free_bytes: int = psutil.virtual_memory().available
    if sys.platform == "linux":
        with suppress(OSError, IndexError):
            own_group = Path("/proc/self/cgroup").read_text().split("0::/")[1].strip()
            for group in (Path(own_group), *Path(own_group).parents):
                with suppress(OSError, ValueError, KeyError):  # no limit reads "max"
                    free_bytes = min(free_bytes, _group_free_bytes("/sys/fs/cgroup" / group))
    return free_bytes


def _group_free_bytes(group: Path) -> int:
    limit_bytes = int((group / "memory.max").read_text())
    used = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
    return limit_bytes - int(used["anon"])
