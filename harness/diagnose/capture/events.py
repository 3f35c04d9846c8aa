"""The few places where the watch attaches to torch. None is an operator or a tensor's method."""

import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from inspect import isfunction
from time import perf_counter
from types import FrameType
from typing import Any, Protocol

import torch
from torch.autograd import anomaly_mode, profiler, profiler_legacy
from torch.compiler import is_compiling
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import dataloader, get_worker_info
from torch.utils.hooks import RemovableHandle

from pitfalls.diagnose.capture import collector
from pitfalls.diagnose.capture.errors import hide_own_frame
from pitfalls.diagnose.capture.patches import patch
from pitfalls.probes.internals import hide_from_compiler

_PROFILER_STARTS = (
    (profiler, "_prepare_profiler"),
    (profiler, "_enable_profiler"),
    (profiler_legacy, "_enable_profiler_legacy"),
)
_CALL_NAMES = ("_compiled_call_impl", "_call_impl")


class Nesting(threading.local):
    """Calls inside a module or a backward are parts of a step, never its end."""

    depth = 0


class Listener(Protocol):
    nesting: Nesting

    def awaits_backward(self) -> bool: ...

    def notify(self, event: str, frame: FrameType, *details: Any) -> Any: ...


def attach(listener: Listener, attachments: ExitStack) -> None:
    hide_from_compiler(type(listener).notify.__code__, with_callees=True)
    hide_from_compiler(type(listener).awaits_backward.__code__, with_callees=True)
    nesting, notify = listener.nesting, listener.notify

    def attach_to(owner: Any, name: str, wrap: Callable[[Any], Callable[..., Any]]) -> None:
        def hidden(original: Any) -> Callable[..., Any]:
            replacement = wrap(original)
            hide_from_compiler(replacement.__code__, with_callees=False)
            return replacement

        attachments.callback(patch(owner, name, hidden))

    def module_call(original: Any) -> Callable[..., Any]:
        # torch's own `__call__` only picks one of two methods. Doing that in its stead adds no
        # frame, so a recursive model reaches the same depth, and warnings name the same lines.
        picks = isfunction(original) and original.__code__.co_names == _CALL_NAMES

        def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return original(self, *args, **kwargs)
            depth = nesting.depth
            begun = None
            if not depth:
                begun = notify("before_forward", sys._getframe(1), self, args, kwargs)
            try:
                nesting.depth = depth + 1
                if not picks:
                    output = original(self, *args, **kwargs)
                elif self._compiled_call_impl is None:
                    output = self._call_impl(*args, **kwargs)
                else:
                    output = self._compiled_call_impl(*args, **kwargs)
            except BaseException as error:
                hide_own_frame(error)
                if not depth:
                    notify("on_error", sys._getframe(1), error)
                raise
            finally:
                nesting.depth = depth
            if begun is not None:
                notify("after_forward", sys._getframe(1), begun, self, output)
            return output

        return call

    def run_backward(original: Any) -> Callable[..., Any]:
        def backward(outputs: Any, *args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return original(outputs, *args, **kwargs)
            depth = nesting.depth
            if not depth and listener.awaits_backward():
                # Given inputs, as by autograd.grad, it leaves gradients only on those.
                fills_all = not args[3:] or not args[3]
                notify("before_backward", sys._getframe(1), outputs, fills_all)
            started_s = perf_counter()
            try:
                nesting.depth = depth + 1
                result = original(outputs, *args, **kwargs)
            except BaseException as error:
                hide_own_frame(error)
                if not depth:
                    notify("on_error", sys._getframe(1), error)
                raise
            finally:
                nesting.depth = depth
            if not depth:
                time_s, is_retained = perf_counter() - started_s, bool(args[1:]) and args[1] is True
                notify("after_backward", sys._getframe(1), outputs, time_s, is_retained)
            return result

        return backward

    def announcing(event: str) -> Callable[[Any], Callable[..., Any]]:
        def wrap(original: Any) -> Callable[..., Any]:
            def announce(*args: Any, **kwargs: Any) -> Any:
                if not is_compiling():
                    notify(event, sys._getframe(), args)
                try:
                    return original(*args, **kwargs)
                except BaseException as error:
                    hide_own_frame(error)
                    raise

            return announce

        return wrap

    def after_optimizer(optimizer: torch.optim.Optimizer, *_: object) -> None:
        if not is_compiling():
            notify("after_optimizer", sys._getframe(1), optimizer)

    def fetch_in_worker(original: Any) -> Callable[..., Any]:
        def fetch(self: Any, *args: Any) -> Any:
            try:
                batch = original(self, *args)
            except BaseException as error:
                hide_own_frame(error)
                raise
            notify("after_fetch", sys._getframe(), batch)
            return batch

        return fetch

    def create_fetcher(original: Any) -> Any:
        def create(*args: Any, **kwargs: Any) -> Any:
            fetcher = original(*args, **kwargs)
            notify("new_fetcher", sys._getframe(), fetcher)
            # A persistent worker makes a fetcher for each epoch.
            if get_worker_info() is not None and type(fetcher) not in fetcher_types:
                fetcher_types.add(type(fetcher))
                attach_to(type(fetcher), "fetch", fetch_in_worker)
            return fetcher

        return create

    fetcher_types: set[type] = set()
    attach_to(torch.nn.Module, "__call__", module_call)
    # The one function behind Tensor.backward, autograd.backward and autograd.grad.
    attach_to(torch.autograd, "_engine_run_backward", run_backward)
    attach_to(torch.optim.Optimizer, "__init__", announcing("new_optimizer"))
    attach_to(torch.nn.Module, "double", announcing("to_double"))
    attach_to(dataloader.DataLoader, "__init__", announcing("new_loader"))
    if hasattr(dataloader, "_BaseDataLoaderIter"):
        attach_to(dataloader._BaseDataLoaderIter, "__init__", announcing("new_iterator"))
    attach_to(RemovableHandle, "__init__", announcing("new_hook"))
    attach_to(anomaly_mode.set_detect_anomaly, "__init__", announcing("set_anomaly"))
    attach_to(anomaly_mode.detect_anomaly, "__enter__", announcing("set_anomaly"))
    for owner, name in _PROFILER_STARTS:
        attach_to(owner, name, announcing("own_profiler"))
    if hasattr(dataloader, "_DatasetKind"):
        attach_to(dataloader._DatasetKind, "create_fetcher", create_fetcher)

    hide_from_compiler(after_optimizer.__code__, with_callees=True)
    hide_from_compiler(collector.timed(int).__code__, with_callees=True)
    collector.listener.is_compiling = is_compiling
    collector.listener.after_collection = partial(notify, "after_collection")
    attachments.callback(setattr, collector.listener, "after_collection", None)
    # Under an id of its own, so that the script's hooks get the ids that they would without us.
    next_id, RemovableHandle.next_id = RemovableHandle.next_id, -1
    attachments.callback(register_optimizer_step_post_hook(after_optimizer).remove)
    RemovableHandle.next_id = next_id
