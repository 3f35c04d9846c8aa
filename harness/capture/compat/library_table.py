"""What a library is doing, by the file and function in which a sample finds it."""

import os

from pitfalls.capture.compat.torch_names import RUN_BACKWARD
from pitfalls.store.records.time import Activity, Phase

Work = tuple[Phase | None, Activity | None]
NOTHING: Work = (None, None)
ANY = "*"
FETCHER: dict[str, Work] = {ANY: ("loading", None)}
DEFAULT_DEVICE_FILE = "/torch/utils/_device.py"
"""After `torch.set_default_device`, it passes on every call."""
SCALER_FILE = "/torch/amp/grad_scaler.py"
MODULE_CALL = "Module._call_impl"
PLUMBING = ("forward", "_conv_forward", "__call__", "__getattr__")
"""Functions whose names say nothing of the work."""
_SAVE: Work = (None, "save")
_EVALUATE: Work = (None, "evaluate")
_WAITS: dict[str, Work] = {
    "synchronize": (None, "device_wait"),
    "empty_cache": (None, "empty_cache"),
}
# By a part of the file's path, and then by function. The first path that fits counts.
LIBRARIES: dict[str, dict[str, Work]] = {
    "<frozen importlib": {ANY: (None, "import")},
    "/torch/_dynamo/convert_frame.py": {ANY: (None, "compile")},
    "/torch/_dynamo/eval_frame.py": {"compile_wrapper": ("forward", "layer")},
    "/torch/autograd/graph.py": {RUN_BACKWARD: ("backward", None)},
    "/torch/optim/": {ANY: ("optimizer", None)},
    "/torch/utils/data/dataloader.py": {
        ANY: ("loading", None),
        "_get_iterator": ("loading", "workers"),
        "_shutdown_workers": ("loading", "workers"),
        "_get_data": ("loading", "worker_wait"),
    },
    "/torch/utils/data/sampler.py": {"RandomSampler.__iter__": ("loading", "shuffle")},
    "/torch/utils/data/_utils/worker.py": {ANY: ("loading", "worker_wait")},
    "/torch/utils/data/_utils/fetch.py": FETCHER,
    "/torch/nn/modules/module.py": {
        "_call_impl": ("forward", None),
        "load_state_dict": (None, "load"),
    },
    "/torch/nn/modules/": {"forward": ("forward", "layer"), "__init__": (None, "new_module")},
    "/torch/nn/functional.py": {ANY: ("forward", None)},
    "/torch/nn/parallel/distributed.py": {"_sync_buffers": (None, "buffers")},
    "/torch/distributed/distributed_c10d.py": {ANY: (None, "collective")},
    **dict.fromkeys((f"/torch/{x}/" for x in ("accelerator", "cuda", "mps", "xpu")), _WAITS),
    "/torch/_tensor_str.py": {ANY: (None, "format")},
    "/torch/_tensor.py": {"__iter__": (None, "iterate")},
    "/torch/serialization.py": {"load": (None, "load"), "save": (None, "save")},
    "/transformers/trainer.py": {"_save_checkpoint": _SAVE, "evaluation_loop": _EVALUATE},
    "/modeling_utils.py": {"save_pretrained": _SAVE},  # of transformers and diffusers
    "/peft/peft_model.py": {"save_pretrained": _SAVE},
    "/accelerate/accelerator.py": {"save_state": _SAVE, "save_model": _SAVE},
    "/safetensors/": {"save_file": _SAVE},
    "/trainer/trainer.py": {"save_checkpoint": _SAVE},  # Lightning's, under both of its names
    "/stable_baselines3/common/evaluation.py": {ANY: _EVALUATE},
    "/stable_baselines3/common/callbacks.py": {"CheckpointCallback._on_step": _SAVE},
    "/stable_baselines3/common/base_class.py": {"save": _SAVE},
    "/torch_geometric/nn/conv/gcn_conv.py": {"gcn_norm": (None, "normalize_graph")},
    "/numpy/_core/arrayprint.py": {ANY: (None, "format")},
    "/pandas/core/indexing.py": {ANY: (None, "row_lookup")},
    "/pandas/": {ANY: (None, "pandas"), "iterrows": (None, "row_lookup")},
    "/matplotlib/pyplot.py": {"figure": (None, "new_figure"), "subplots": (None, "new_figure")},
    f"{os.path.dirname(os.__file__)}/copy.py": {"deepcopy": (None, "deep_copy")},
}
PROCESS_START: dict[str, Work] = {"_bootstrap": NOTHING}
