"""Accelerate."""

from pitfalls.frameworks.advice import ACTIVATIONS, Advice, Setting, is_off

_ACCELERATOR = Setting("accelerate.Accelerator")
_ACCUMULATION = Setting(
    "accelerate.Accelerator",
    "gradient_accumulation_steps",
    "gradient_state.plugin_kwargs.num_steps",
)
_IN_BACKWARD = "accelerate.Accelerator.backward"

ADVICE = (
    Advice(
        ("needless_collective.EACH_PASS",),
        Setting("accelerate.GradientAccumulationPlugin", "sync_each_batch"),
        "Remove sync_each_batch=True.",
        _IN_BACKWARD,
        bool,
    ),
    Advice(
        ("needless_collective.EACH_PASS",),
        None,
        "Give Accelerator gradient_accumulation_steps, and run each pass with its optimizer.step() "
        "under `with accelerator.accumulate(model):`.",
        _IN_BACKWARD,
    ),
    Advice(
        ("needless_collective.CONSTANT_BUFFERS",),
        Setting("accelerate.Accelerator", "kwargs_handlers", "ddp_handler"),
        "Pass kwargs_handlers=[DistributedDataParallelKwargs(broadcast_buffers=False)].",
    ),
    Advice(
        ("duplicated_data.IN_RANKS",),
        _ACCELERATOR,
        "Use the loader that accelerator.prepare(loader) returns.",
    ),
    Advice(
        ("host_sync.COPY", "host_sync.PAGEABLE"),
        Setting("accelerate.DataLoaderConfiguration", "non_blocking"),
        "Give Accelerator dataloader_config=DataLoaderConfiguration(non_blocking=True), and the "
        "DataLoader pin_memory=True.",
        "accelerate.DataLoaderShard.",
        is_off,
    ),
    Advice(
        ACTIVATIONS,
        _ACCUMULATION,
        "Lower the DataLoader's batch_size, raise gradient_accumulation_steps as much, and run "
        "each pass under `with accelerator.accumulate(model):`. Or pass mixed_precision='bf16'.",
    ),
)
