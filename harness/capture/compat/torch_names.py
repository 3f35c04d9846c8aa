"""torch's private names, and the evidence that is lost with each."""

from typing import Any

import torch

from pitfalls.store.records.coverage import Source
from pitfalls.store.records.operators import Wait

RUN_BACKWARD = "_engine_run_backward"
"""The one function behind Tensor.backward, autograd.backward and autograd.grad."""
LOADER_ITERATOR = "utils.data.dataloader._BaseDataLoaderIter.__init__"
CREATE_FETCHER = "utils.data.dataloader._DatasetKind.create_fetcher"
SAVED_TENSOR_DATA = "_C._autograd.SavedTensor.data"
PROFILER_STARTS = (
    "autograd.profiler._prepare_profiler",
    "autograd.profiler._enable_profiler",
    "autograd.profiler_legacy._enable_profiler_legacy",
)
DEVICE_STATS = "_C._accelerator_getDeviceStats"
PEAK_RESETS = ("_C._cuda_resetPeakMemoryStats", "_C._accelerator_resetPeakStats")
HISTORY_SNAPSHOT = "_C._cuda_memorySnapshot"
HISTORY_CALLS = (
    "_C._cuda_record_memory_history",
    "_C._cuda_record_memory_history_legacy",
    "_C._cuda_isHistoryEnabled",
    HISTORY_SNAPSHOT,
)
HISTORY_NAMES = (
    *HISTORY_CALLS,
    *("cuda._lazy_call", "cuda.memory._record_memory_history", "cuda.memory._snapshot"),
)
WAITS_WITHOUT_OPERATOR: dict[str, Wait] = {
    **{f"_{x}_emptyCache": "empty_cache" for x in ("accelerator", "cuda", "mps", "xpu")},
    **dict.fromkeys(("_cuda_synchronize", "_xpu_synchronize", "synchronize"), "synchronize"),
    **dict.fromkeys(("_accelerator_synchronizeDevice", "_mps_deviceSynchronize"), "synchronize"),
}
"""By the name of the C function."""
NO_DISPATCH = "_C._DisableTorchDispatch"
RECORD_FUNCTIONS = "autograd._enable_record_function"
PARAMETERS, BUFFERS, MODULES = MODULE_TABLES = "_parameters", "_buffers", "_modules"
HOOK_TABLE_SUFFIX = "_hooks"
CALL_METHODS = COMPILED_CALL, PLAIN_CALL = "_compiled_call_impl", "_call_impl"
"""All that torch's own `Module.__call__` does is to pick one."""
_PROFILER = (
    "autograd._enable_profiler_legacy",
    "autograd._disable_profiler_legacy",
    "autograd._profiler_enabled",
    "autograd._record_function_with_args_enter",
    "autograd._record_function_with_args_exit",
)
NEEDED_NAMES: dict[Source, tuple[str, ...]] = {
    "steps": ("nn.Module.__call__", f"autograd.{RUN_BACKWARD}"),
    # Without the starts, our log could not make way for a profiler of the script's.
    "operators": (*_PROFILER, *PROFILER_STARTS),
    "autograd_graphs": ("autograd._get_sequence_nr", "_C._FunctionBase._sequence_nr"),
    "saved_tensors": (SAVED_TENSOR_DATA,),
    "loaders": (LOADER_ITERATOR, CREATE_FETCHER),
}


def torch_name(path: str) -> Any:
    """None if this torch has no such thing. It triggers no lazy import."""
    found: Any = torch
    for name in path.split("."):
        found = getattr(found, "__dict__", {}).get(name)
    return found
