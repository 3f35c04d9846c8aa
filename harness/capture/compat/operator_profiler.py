"""Logs operators with torch's legacy profiler.

`torch.profiler` prints to stderr, and takes the profile function for its stacks.
"""

from typing import Any, ClassVar

import torch

from pitfalls.capture.compat.torch_names import torch_name

MARK = "pitfalls line "
LABEL = "pitfalls wait "
NODE_PREFIX = "autograd::engine::evaluate_function: "
OPTIMIZER_PREFIX = "Optimizer."


def profiler_config(*, times_cuda: bool = False) -> Any:
    profiler = torch_name("_C._profiler")
    switches = (True, False, False, False, False)  # shapes, memory, stacks, flops, modules
    try:
        state = profiler.ProfilerState.CUDA if times_cuda else profiler.ProfilerState.CPU
        return profiler.ProfilerConfig(state, *switches, profiler._ExperimentalConfig())
    except (AttributeError, TypeError):
        return None


class OperatorProfiler:
    running: "ClassVar[OperatorProfiler | None]" = None
    _autograd: Any = torch.autograd

    def __init__(self, *, times_cuda: bool) -> None:
        """With `times_cuda`, each event also goes into the current stream. End it before a fork."""
        self.times_cuda, self._is_on = times_cuda, False

    def start(self) -> bool:
        config = profiler_config(times_cuda=self.times_cuda)
        if config is not None and not is_profiler_on():
            self._is_on, OperatorProfiler.running = True, self
            self._autograd._enable_profiler_legacy(config)
        return self._is_on

    def mark(self, name: str) -> None:
        handle = self._autograd._record_function_with_args_enter(name)
        self._autograd._record_function_with_args_exit(handle)

    def stop(self) -> list[list[Any]]:
        """Each thread's events, and this one's first. If a signal breaks into it, call it again.

        Autograd runs an accelerator's nodes in threads of its own.
        """
        is_on = self._is_on and is_profiler_on()
        threads = self._autograd._disable_profiler_legacy() if is_on else []
        self._is_on, OperatorProfiler.running = False, None
        return sorted(filter(None, threads), key=lambda x: x[0].name() != "__start_profile")


def is_profiler_on() -> bool:
    return bool(OperatorProfiler._autograd._profiler_enabled())


def is_scripts_profiler_on() -> bool:
    can_tell = torch_name("autograd._profiler_enabled") is not None
    return can_tell and OperatorProfiler.running is None and is_profiler_on()
