"""The private parts of torch that `diagnose` uses. If one is gone, its function gives None."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from types import CodeType, GetSetDescriptorType
from typing import Any

import torch


def _find(path: str) -> Any:
    found: Any = torch
    for name in path.split("."):
        found = getattr(found, name, None)
    return found


def without_torch_function() -> AbstractContextManager[object]:
    """Inside, reading a tensor reaches no subclass's and no mode's `__torch_function__`."""
    disable: Callable[[], AbstractContextManager[object]]
    disable = getattr(torch._C, "DisableTorchFunction", nullcontext)
    return disable()


def hide_from_compiler(code: CodeType, *, with_callees: bool) -> None:
    """After a graph break, torch.compile takes up every frame that starts, ours included."""
    frames = _find("_C._dynamo.eval_frame")
    if hasattr(frames, "set_code_exec_strategy"):
        action = frames._FrameAction
        below = action.SKIP if with_callees else action.DEFAULT
        frames.set_code_exec_strategy(code, frames._FrameExecStrategy(action.SKIP, below))


def node_number(node: Any) -> int | None:
    """An autograd node's place in the order of creation."""
    read = getattr(node, "_sequence_nr", None)
    return read() if read else None


def can_read_saved_tensors() -> bool:
    return hasattr(_find("_C._autograd.SavedTensor"), "data")


def saved_tensors(node: Any) -> Iterator[Any]:
    """As they are stored, so that no unpack hook runs and nothing is recomputed."""
    for base in type(node).__mro__:
        for name, getter in vars(base).items():
            if name.startswith("_raw_saved_") and type(getter) is GetSetDescriptorType:
                try:
                    saved = getter.__get__(node)
                except RuntimeError:  # a backward has freed them
                    continue
                for one in saved if type(saved) is tuple else (saved,):
                    yield None if one is None else one.data


def saved_tensor(node: Any, name: str) -> Any:
    """One of `saved_tensors`, by the name of the operator's argument."""
    try:
        return getattr(getattr(node, f"_raw_saved_{name}", None), "data", None)
    except RuntimeError:
        return None


_use_count = _find("_C._storage_Use_Count")


def tensors_sharing(storage: torch.UntypedStorage) -> int | None:
    """Without `storage` itself, and without the base that views keep."""
    return max(1, _use_count(storage._cdata) - 2) if _use_count else None


@cache
def _operator_log_config() -> Any:
    profiler = _find("_C._profiler")
    needed = ("_enable_profiler_legacy", "_record_function_with_args_enter")
    if not all(hasattr(torch.autograd, name) for name in needed):
        return None
    switches = (True, False, False, False, False)  # shapes, memory, stacks, flops, modules
    try:
        state, experimental = profiler.ProfilerState.CPU, profiler._ExperimentalConfig()
        return profiler.ProfilerConfig(state, *switches, experimental)
    except (AttributeError, TypeError):
        return None


def incoming_bytes(node: Any, index: int) -> int:
    """Of the gradient that an autograd node gets at that input."""
    described = node._input_metadata[index]
    return int(math.prod(described.shape) * described.dtype.itemsize)


class OperatorLog:
    """The legacy profiler. Unlike `torch.profiler`, it keeps to one thread and prints nothing."""

    _is_on = False
    _autograd: Any = torch.autograd

    def start(self) -> bool:
        config = _operator_log_config()
        if config is not None and not self._autograd._profiler_enabled():
            self._is_on = True
            self._autograd._enable_profiler_legacy(config)
        return self._is_on

    def mark(self, name: str) -> None:
        handle = self._autograd._record_function_with_args_enter(name)
        self._autograd._record_function_with_args_exit(handle)

    def stop(self) -> list[Any]:
        """This thread's events, in order. If a signal breaks into it, call it again."""
        is_on = self._is_on and self._autograd._profiler_enabled()
        threads = self._autograd._disable_profiler_legacy() if is_on else []
        self._is_on = False
        return next((list(x) for x in threads if x and x[0].name() == "__start_profile"), [])
