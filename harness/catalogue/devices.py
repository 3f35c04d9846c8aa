"""What can be said of a device from its name alone."""

DEVICE_TYPES = ("cpu", "lazy", "cuda", "mps")

LAZY_NOTICE = (
    "`lazy` is not a GPU. It is PyTorch's lazy-tensor backend, which queues work for a second "
    "CPU thread. The waits are real, but its speed and memory are a CPU's, its copies never "
    "block, and its queue holds one step, so the host waits in `submit` to hand over the next."
)


def device_type(name: str) -> str:
    return name.partition(":")[0]


def device_of_rank(name: str, rank: int) -> str:
    """Each rank has a GPU of its own, counted from the one that is named."""
    kind, _, index = name.partition(":")
    return f"cuda:{int(index or 0) + rank}" if kind == "cuda" and rank else name


def has_own_memory(name: str) -> bool:
    return device_type(name) in ("cuda", "mps")
