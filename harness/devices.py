"""What can be said of a device from its name alone."""

DEVICE_TYPES = ("cpu", "lazy", "cuda", "mps")

LAZY_NOTICE = (
    "`lazy` is not a GPU. It is PyTorch's lazy-tensor backend, which queues work for a second "
    "CPU thread. The waits are real, but its speed and memory are a CPU's, its copies never "
    "block, and its queue holds one step, so the host waits in `submit` to hand over the next."
)
EMULATED_NOTICE = (
    "This CUDA device is emulated, and is not a GPU: torch's allocators, streams and copies are "
    "real, but the kernels are the CPU's. The run checks logic, and no figure from it is fit "
    "to cite."
)


def is_emulated(gpu_name: str | None) -> bool:
    """An emulator says so in the name that it gives torch."""
    return "not a GPU" in (gpu_name or "")


def device_type(name: str) -> str:
    return name.partition(":")[0]


def device_of_rank(name: str, rank: int) -> str:
    """Each rank has a GPU of its own, counted from the one that is named."""
    kind, _, index = name.partition(":")
    return f"cuda:{int(index or 0) + rank}" if kind == "cuda" and rank else name


def has_own_memory(name: str) -> bool:
    return device_type(name) in ("cuda", "mps", "xpu")
