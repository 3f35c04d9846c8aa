"""Memory limits on one worker, and how to tell that it hit one."""

import errno
import mmap
import resource

from pitfalls.probes.process_status import process_status_bytes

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


def host_limit_is_enforced() -> bool:
    """Try it: gVisor, under many hosted GPUs, accepts the limit and ignores it."""
    if "VmData" not in process_status_bytes():
        return False
    before = resource.getrlimit(resource.RLIMIT_DATA)
    try:
        limit_host_memory(4 * 2**20, threads=1)
        mmap.mmap(-1, 16 * 2**20, flags=mmap.MAP_PRIVATE).close()
    except (OSError, ValueError) as error:
        return is_out_of_memory(error, budgeted=True)
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
    return False


def limit_host_memory(budget_bytes: int, threads: int) -> None:
    """Make allocations fail above the budget. Linux only, and needs no privileges."""
    idle_data_bytes = process_status_bytes()["VmData"]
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
