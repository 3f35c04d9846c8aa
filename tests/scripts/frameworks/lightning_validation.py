"""Trains a classifier with Lightning, validating within the epoch."""
import lightning as L
from lightning_common import QUIET, Classifier, loader

trainer = L.Trainer(max_epochs=1, val_check_interval=5, enable_checkpointing=False, **QUIET)
trainer.fit(Classifier(), loader(150), loader(60))
