"""Trainer, generation and tokenizers."""

from functools import partial

from pitfalls.frameworks.advice import (
    ACTIVATIONS,
    EVALUATION,
    SAVING,
    WEIGHTS,
    Advice,
    Setting,
    is_off,
)

_argument = partial(Setting, "transformers.TrainingArguments")
_IN_TRAINER = "transformers.Trainer."
_SAVING = "transformers.Trainer._save_checkpoint"
_EVALUATING = "transformers.Trainer.evaluation_loop"
_GATHERED = (
    "quadratic_copy",
    "growing_container.LEAK",
    "out_of_memory.OTHER",
    "memory_spike.BRIEF",
)

ADVICE = (
    Advice(
        ("loader_wait",),
        _argument("dataloader_num_workers"),
        "Raise dataloader_num_workers, so that loading runs beside the steps.",
        _IN_TRAINER,
    ),
    Advice(
        ("worker_restarts.EACH_EPOCH",),
        _argument("dataloader_persistent_workers"),
        "Pass dataloader_persistent_workers=True, or dataloader_num_workers=0 if the batches are "
        "cheap.",
        _IN_TRAINER,
        is_off,
    ),
    Advice(
        SAVING,
        _argument("save_strategy"),
        "Pass save_strategy='steps', with a large save_steps.",
        _SAVING,
        lambda value: value != "steps",
    ),
    Advice(SAVING, _argument("save_steps"), "Raise save_steps.", _SAVING),
    Advice(
        EVALUATION,
        _argument("eval_strategy"),
        "Pass eval_strategy='steps', with a large eval_steps, or give Trainer a smaller "
        "eval_dataset.",
        _EVALUATING,
        lambda value: value == "epoch",
    ),
    Advice(
        EVALUATION,
        _argument("eval_steps"),
        "Raise eval_steps, or give Trainer a smaller eval_dataset.",
        _EVALUATING,
        bool,
    ),
    Advice(
        _GATHERED,
        Setting("transformers.Trainer", "preprocess_logits_for_metrics"),
        "Pass preprocess_logits_for_metrics, a function that keeps of each batch's logits only "
        "what compute_metrics needs, such as their argmax.",
        _EVALUATING,
        is_off,
    ),
    Advice(
        _GATHERED,
        _argument("batch_eval_metrics"),
        "Pass batch_eval_metrics=True, and let compute_metrics add up one batch at a time.",
        _EVALUATING,
        is_off,
    ),
    Advice(
        ACTIVATIONS,
        _argument("per_device_eval_batch_size"),
        "Lower per_device_eval_batch_size.",
        _EVALUATING,
    ),
    Advice(
        ACTIVATIONS,
        _argument("per_device_train_batch_size"),
        "Lower per_device_train_batch_size, and raise gradient_accumulation_steps as much. Or pass "
        "activation_checkpointing=True, which older releases call gradient_checkpointing.",
    ),
    Advice(
        WEIGHTS,
        _argument("optim"),
        "Pass optim='adafactor', which keeps less state, or train only adapters.",
        when=lambda value: str(value).startswith("adamw_torch"),
    ),
    Advice(
        ("large_temporary.ALL_AT_ONCE",),
        _argument("optim"),
        "Pass optim='adamw_torch_fused'.",
        _IN_TRAINER,
        lambda value: value == "adamw_torch",
    ),
    Advice(
        ("host_sync.EMPTY_CACHE",),
        _argument("torch_empty_cache_steps"),
        "Remove torch_empty_cache_steps, or raise it.",
        _IN_TRAINER,
        bool,
    ),
    Advice(
        ("host_sync.PAGEABLE",),
        _argument("dataloader_pin_memory"),
        "Pass dataloader_pin_memory=True, with accelerator_config={'non_blocking': True}.",
        _IN_TRAINER,
        is_off,
    ),
    Advice(
        ("host_sync.READ",),
        _argument("logging_steps"),
        "Raise logging_steps. Each log reads the loss.",
        _IN_TRAINER,
        lambda value: value == 1,
    ),
    Advice(
        ("needless_collective.CONSTANT_BUFFERS",),
        _argument("ddp_broadcast_buffers"),
        "Pass ddp_broadcast_buffers=False.",
    ),
    Advice(
        ("large_temporary.ATTENTION",),
        Setting(
            "transformers.PreTrainedConfig",
            "attn_implementation",
            "_attn_implementation_internal",
            ("from_pretrained", "from_config"),
        ),
        "Pass attn_implementation='sdpa', and do not ask for output_attentions.",
        when=lambda value: value == "eager",
    ),
    Advice(
        ("repeated_work.WHOLE_TEXT",),
        Setting("transformers.GenerationConfig", "use_cache", calls=("generate",)),
        "Pass use_cache=True to generate.",
        "transformers.GenerationMixin.",
        lambda value: value is False,
    ),
    Advice(
        ("wasted_work.PADDING",),
        Setting("transformers", "padding"),
        "Pass padding='longest' for each batch. Or leave padding out here, and let "
        "DataCollatorWithPadding pad each batch.",
        when=lambda value: value == "max_length",
    ),
    Advice(
        ("recompiles",),
        Setting("transformers.DataCollatorWithPadding", "pad_to_multiple_of"),
        "Pass pad_to_multiple_of=64, which leaves few shapes.",
        when=is_off,
    ),
)
