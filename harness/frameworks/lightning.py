"""Lightning, with torchmetrics."""

from functools import partial

from pitfalls.frameworks.advice import ACTIVATIONS, EVALUATION, SAVING, Advice, Setting, is_off

_argument = partial(Setting, "lightning.Trainer")
_logged = partial(Setting, "lightning", calls=("log", "log_dict"))
_CURVES = ("AUROC", "AveragePrecision", "PrecisionRecallCurve", "ROC")
_SAVING = "lightning.Trainer.save_checkpoint"

ADVICE = (
    Advice(
        ("anomaly_mode",),
        _argument("detect_anomaly", "_detect_anomaly"),
        "Pass detect_anomaly=True only while hunting a NaN.",
        when=bool,
    ),
    Advice(
        EVALUATION,
        _argument("val_check_interval"),
        "Raise val_check_interval, or pass limit_val_batches.",
        "lightning.",
        lambda value: type(value) is int or value != 1,  # 1.0 is a whole epoch
    ),
    Advice(
        EVALUATION,
        _argument("check_val_every_n_epoch"),
        "Raise check_val_every_n_epoch, or pass limit_val_batches.",
        "lightning.",
    ),
    Advice(
        SAVING,
        Setting("lightning.ModelCheckpoint", "every_n_train_steps", "_every_n_train_steps"),
        "Raise every_n_train_steps.",
        _SAVING,
        bool,
    ),
    Advice(
        SAVING,
        Setting("lightning.ModelCheckpoint", "every_n_epochs", "_every_n_epochs"),
        "Give Trainer a ModelCheckpoint with a larger every_n_epochs.",
        _SAVING,
    ),
    Advice(
        ("worker_restarts.EACH_EPOCH",),
        _argument("reload_dataloaders_every_n_epochs"),
        "Remove reload_dataloaders_every_n_epochs, and give the DataLoader "
        "persistent_workers=True.",
        when=bool,
    ),
    Advice(
        ("duplicated_data.IN_RANKS",),
        _argument("use_distributed_sampler", "_accelerator_connector.use_distributed_sampler"),
        "Pass use_distributed_sampler=True.",
        when=is_off,
    ),
    Advice(
        ("wide_type.WIDE_WEIGHTS",),
        _argument("precision", "_accelerator_connector._precision_flag"),
        "Unless the precision is needed, pass precision='32-true'.",
        when=lambda value: value == "64-true",
    ),
    Advice(
        ACTIVATIONS,
        _argument("accumulate_grad_batches"),
        "Lower the DataLoader's batch_size, and raise accumulate_grad_batches as much. Or pass "
        "precision='bf16-mixed'.",
    ),
    Advice(
        ("needless_collective.EACH_PASS",),
        None,
        "Run all but the last pass under optimizer.toggle_model(sync_grad=False).",
        "lightning.LightningModule.manual_backward",
    ),
    Advice(
        ("needless_collective.ONE_BY_ONE",),
        Setting("torchmetrics.Metric", "dist_sync_on_step"),
        "Remove dist_sync_on_step. compute() exchanges the totals anyway.",
        "torchmetrics.",
        bool,
    ),
    Advice(
        ("needless_collective.ONE_BY_ONE",),
        _logged("sync_dist"),
        "With sync_dist=True, also pass on_step=False and on_epoch=True.",
        "lightning.",
        bool,
    ),
    Advice(
        ("retained_graph",),
        _logged("enable_graph"),
        "Remove enable_graph=True.",
        "lightning.LightningModule.log",
        bool,
    ),
    Advice(
        ("growing_container",),
        Setting("torchmetrics.Metric", "thresholds", calls=_CURVES),
        "Call the metric's reset() after each compute(). Or pass thresholds=200, so that it keeps "
        "no predictions. Each update() then compares its batch with every threshold, which takes "
        "time and memory.",
        "torchmetrics.",
        is_off,
    ),
    Advice(
        ("growing_container.LEAK",),
        None,
        "Call the metric's reset() after each compute().",
        "torchmetrics.",
    ),
    Advice(
        ("host_sync.READ", "host_sync.MASKED"),
        Setting("torchmetrics.Metric", "validate_args", calls=("Accuracy", "F1Score", *_CURVES)),
        "Pass validate_args=False to the metric.",
        "torchmetrics.",
        bool,
    ),
)
