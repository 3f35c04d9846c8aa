"""The few places where the watcher attaches to torch. None of them changes a computation."""

import functools
import sys
import time
from threading import get_ident
from typing import TYPE_CHECKING, Any

import torch
from torch.compiler import is_compiling
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.hooks import RemovableHandle

from pitfalls.diagnose.locations import user_location

if TYPE_CHECKING:
    from pitfalls.diagnose.watcher import Watcher


class _Nesting:
    """Calls inside a module or a backward are parts of a step, never its end."""

    modules = 0
    backwards = 0


def _patch(owner: Any, name: str, replacement: Any) -> None:
    """Replace an attribute with a function that takes the original first. A missing one is left."""
    original = getattr(owner, name, None)
    if original is None:
        return

    @functools.wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return original(*args, **kwargs)
        return replacement(original, *args, **kwargs)

    setattr(owner, name, patched)


def attach(watcher: "Watcher") -> None:
    nesting = _Nesting()
    call_module = torch.nn.Module.__call__

    def is_watched() -> bool:
        return watcher.is_on and not nesting.backwards and get_ident() == watcher.thread

    # Written out rather than through _patch, since it runs for every layer.
    @functools.wraps(call_module)
    def call(self: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() or nesting.modules or not is_watched():
            return call_module(self, *args, **kwargs)
        # Losses and transforms have no weights, and may be called for each sample.
        has_weights = bool(self._parameters or self._modules)
        loop = watcher.before_forward(sys._getframe(1), args) if has_weights else None
        nesting.modules += 1
        try:
            output = call_module(self, *args, **kwargs)
        finally:
            nesting.modules -= 1
        if loop is not None:
            watcher.after_forward(loop, self, output)
        return output

    torch.nn.Module.__call__ = call  # type: ignore[method-assign]

    # Private, but the one function behind Tensor.backward, autograd.backward and autograd.grad.
    # Without it, steps are still found from optimizers and modules.
    def run_backward(original: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
        if nesting.modules or not is_watched():
            return original(outputs, *args, **kwargs)
        nesting.backwards += 1
        started_s = time.perf_counter()
        try:
            result = original(outputs, *args, **kwargs)
        finally:
            nesting.backwards -= 1
        watcher.after_backward(sys._getframe(1), outputs[0], time.perf_counter() - started_s)
        return result

    def after_optimizer(optimizer: torch.optim.Optimizer, *_: object) -> None:
        if not is_compiling() and is_watched():
            watcher.after_optimizer(sys._getframe(1), optimizer)

    def make_optimizer(original: Any, /, *args: Any, **kwargs: Any) -> None:
        watcher.steps.has_optimizer = True
        original(*args, **kwargs)

    def make_handle(original: Any, handle: Any, table: Any, **kwargs: Any) -> None:
        original(handle, table, **kwargs)
        if watcher.is_on:
            watcher.hooks.on_register(table, user_location(sys._getframe()), watcher.step)

    def set_anomaly(original: Any, enabled: bool, *args: Any, **kwargs: Any) -> None:
        if enabled and not torch.is_anomaly_enabled():
            watcher.anomaly.enabled_at = user_location(sys._getframe())
        original(enabled, *args, **kwargs)

    register_optimizer_step_post_hook(after_optimizer)
    _patch(torch.autograd, "_engine_run_backward", run_backward)
    _patch(torch.optim.Optimizer, "__init__", make_optimizer)
    _patch(RemovableHandle, "__init__", make_handle)
    _patch(torch, "set_anomaly_enabled", set_anomaly)
