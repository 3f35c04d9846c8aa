"""The few places where the watch attaches to torch.

None is an operator or a tensor's method, since TorchScript, `torch.compile` and `torch.tensor`
recognise those.
"""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from inspect import isfunction
from time import perf_counter
from types import FrameType
from typing import Any, ParamSpec, Protocol

import torch
from torch.compiler import is_compiling
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import get_worker_info
from torch.utils.hooks import RemovableHandle

from pitfalls.capture import gc_hook
from pitfalls.capture.compat.device.history import AllocatorHistory
from pitfalls.capture.compat.dynamo import hide_from_compiler
from pitfalls.capture.compat.torch_names import (
    CALL_METHODS,
    COMPILED_CALL,
    CREATE_FETCHER,
    HISTORY_CALLS,
    HISTORY_SNAPSHOT,
    LOADER_ITERATOR,
    PEAK_RESETS,
    PLAIN_CALL,
    PROFILER_STARTS,
    RUN_BACKWARD,
    torch_name,
)
from pitfalls.capture.errors import hide_own_frame
from pitfalls.capture.events import Collector, ModuleCall
from pitfalls.capture.patches import patch
from pitfalls.capture.tracing.tracer import Nesting
from pitfalls.capture.user_code import WRAPPER_FILES

WRAPPER_FILES.add(__file__)
_Details = ParamSpec("_Details")
_Announcement = Callable[[Collector], Callable[[FrameType, tuple[Any, ...]], None]]
# By the function of torch's that is about to run.
_ANNOUNCEMENTS: dict[str, _Announcement] = {
    "optim.Optimizer.__init__": lambda to: to.new_optimizer,
    "nn.Module.double": lambda to: to.to_double,
    "utils.data.DataLoader.__init__": lambda to: to.new_loader,
    LOADER_ITERATOR: lambda to: to.new_iterator,
    "utils.hooks.RemovableHandle.__init__": lambda to: to.new_hook,
    "autograd.set_detect_anomaly.__init__": lambda to: to.set_anomaly,
    "autograd.detect_anomaly.__enter__": lambda to: to.set_anomaly,
    **dict.fromkeys(PROFILER_STARTS, lambda to: to.own_profiler),
    **dict.fromkeys(PEAK_RESETS, lambda to: to.own_memory_reset),
    "cuda.graphs.CUDAGraph.capture_begin": lambda to: to.own_graph_capture,
    "accelerator.graphs.Graph.capture_begin": lambda to: to.own_graph_capture,
    "amp.GradScaler.scale": lambda to: to.scale_loss,
}


class Listener(Protocol):
    nesting: Nesting

    def awaits_backward(self) -> bool: ...
    def before_forward(
        self, frame: FrameType, module: Any, args: Any, kwargs: Any, /
    ) -> ModuleCall | None: ...
    def after_forward(
        self, frame: FrameType, call: ModuleCall, module: Any, output: Any, /
    ) -> None: ...
    def before_backward(self, frame: FrameType, outputs: Any, fills_all: bool, /) -> None: ...
    def after_backward(
        self, frame: FrameType, outputs: Any, time_s: float, is_retained: bool, /
    ) -> None: ...
    def after_optimizer(self, frame: FrameType, optimizer: Any, /) -> None: ...
    def after_fetch(self, frame: FrameType, batch: Any, /) -> None: ...
    def before_own_history(self) -> None: ...
    def after_own_snapshot(self, snapshot: Any, /) -> None: ...
    def announce(
        self,
        event: Callable[[Collector], Callable[_Details, None]],
        /,
        *details: _Details.args,
        **_: _Details.kwargs,
    ) -> None: ...


def attach(listener: Listener, attachments: ExitStack) -> None:
    nesting, names = listener.nesting, Nesting.names
    attachments.callback(names.clear)

    def attach_to(owner: Any, name: str, wrap: Callable[[Any], Callable[..., Any]]) -> None:
        def hidden(original: Any) -> Callable[..., Any]:
            replacement = wrap(original)
            hide_from_compiler(replacement.__code__, with_callees=False)
            return replacement

        attachments.callback(patch(owner, name, hidden))

    def attach_at(path: str, wrap: Callable[[Any], Callable[..., Any]]) -> None:
        """What this torch lacks is reported as a gap."""
        owner, _, name = path.rpartition(".")
        if torch_name(path) is not None:
            attach_to(torch_name(owner), name, wrap)

    def module_call(original: Any) -> Callable[..., Any]:
        # Picking the method in torch's stead adds no frame, so a recursive model reaches the same
        # depth, and warnings name the same lines.
        picks = isfunction(original) and original.__code__.co_names == CALL_METHODS

        def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return original(self, *args, **kwargs)
            depth, outer = nesting.depth, nesting.module
            begun = None
            if not depth:
                begun = listener.before_forward(sys._getframe(1), self, args, kwargs)
            try:
                nesting.depth, nesting.module = depth + 1, names.get(id(self), outer)
                if not picks:
                    output = original(self, *args, **kwargs)
                elif getattr(self, COMPILED_CALL) is None:
                    output = getattr(self, PLAIN_CALL)(*args, **kwargs)
                else:
                    output = getattr(self, COMPILED_CALL)(*args, **kwargs)
            except BaseException as error:
                hide_own_frame(error)
                if not depth:
                    listener.announce(lambda to: to.on_error, sys._getframe(1), error)
                raise
            finally:
                nesting.depth, nesting.module = depth, outer
            if begun is not None:
                listener.after_forward(sys._getframe(1), begun, self, output)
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
                listener.before_backward(sys._getframe(1), outputs, fills_all)
            started_s = perf_counter()
            try:
                nesting.depth = depth + 1
                result = original(outputs, *args, **kwargs)
            except BaseException as error:
                hide_own_frame(error)
                if not depth:
                    listener.announce(lambda to: to.on_error, sys._getframe(1), error)
                raise
            finally:
                nesting.depth = depth
            if not depth:
                time_s, is_retained = perf_counter() - started_s, bool(args[1:]) and args[1] is True
                listener.after_backward(sys._getframe(1), outputs, time_s, is_retained)
            return result

        return backward

    def announcing(event: _Announcement) -> Callable[[Any], Callable[..., Any]]:
        def wrap(original: Any) -> Callable[..., Any]:
            def announce(*args: Any, **kwargs: Any) -> Any:
                if not is_compiling():
                    listener.announce(event, sys._getframe(), args)
                try:
                    return original(*args, **kwargs)
                except BaseException as error:
                    hide_own_frame(error)
                    raise

            return announce

        return wrap

    def using_history(is_snapshot: bool) -> Callable[[Any], Callable[..., Any]]:
        def wrap(original: Any) -> Callable[..., Any]:
            def use(*args: Any, **kwargs: Any) -> Any:
                if AllocatorHistory.is_calling:
                    return original(*args, **kwargs)
                listener.before_own_history()
                try:
                    result = original(*args, **kwargs)
                except BaseException as error:
                    hide_own_frame(error)
                    raise
                if is_snapshot:
                    listener.after_own_snapshot(result)
                return result

            return use

        return wrap

    def after_optimizer(optimizer: torch.optim.Optimizer, *_: object) -> None:
        if not is_compiling():
            listener.after_optimizer(sys._getframe(1), optimizer)

    def after_collection(frame: FrameType, time_s: float) -> None:
        listener.announce(lambda to: to.after_collection, frame, time_s)

    def fetch_in_worker(original: Any) -> Callable[..., Any]:
        def fetch(self: Any, *args: Any) -> Any:
            try:
                batch = original(self, *args)
            except BaseException as error:
                hide_own_frame(error)
                raise
            listener.after_fetch(sys._getframe(), batch)
            return batch

        return fetch

    def create_fetcher(original: Any) -> Any:
        def create(*args: Any, **kwargs: Any) -> Any:
            fetcher = original(*args, **kwargs)
            listener.announce(lambda to: to.new_fetcher, fetcher)
            # A persistent worker makes a fetcher for each epoch.
            if get_worker_info() is not None and type(fetcher) not in fetcher_types:
                fetcher_types.add(type(fetcher))
                attach_to(type(fetcher), "fetch", fetch_in_worker)
            return fetcher

        return create

    fetcher_types: set[type] = set()
    attach_at("nn.Module.__call__", module_call)
    attach_at(f"autograd.{RUN_BACKWARD}", run_backward)
    attach_at(CREATE_FETCHER, create_fetcher)
    for path, event in _ANNOUNCEMENTS.items():
        attach_at(path, announcing(event))
    for path in HISTORY_CALLS:
        attach_at(path, using_history(path == HISTORY_SNAPSHOT))

    hide_from_compiler(after_optimizer.__code__, with_callees=True)
    hide_from_compiler(gc_hook.timed(int).__code__, with_callees=True)
    gc_hook.listener.is_compiling = is_compiling
    gc_hook.listener.after_collection = after_collection
    attachments.callback(setattr, gc_hook.listener, "after_collection", None)
    # Under an id of its own, so that the script's hooks get the ids that they would without us.
    next_id, RemovableHandle.next_id = RemovableHandle.next_id, -1
    attachments.callback(register_optimizer_step_post_hook(after_optimizer).remove)
    RemovableHandle.next_id = next_id
