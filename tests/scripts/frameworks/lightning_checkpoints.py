"""Trains a classifier with Lightning, keeping the latest checkpoint."""
import tempfile

import pytorch_lightning as pl
import torch
from torch import nn
from torch.utils.data import DataLoader

torch.set_num_threads(1)
torch.manual_seed(0)


class Autoencoder(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(*(nn.Linear(128, 128) for _ in range(12)))

    def training_step(self, batch, index):
        return nn.functional.mse_loss(self.net(batch), batch)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


folder = tempfile.TemporaryDirectory()
checkpoints = pl.callbacks.ModelCheckpoint(folder.name, every_n_train_steps=1)
trainer = pl.Trainer(max_epochs=1, callbacks=[checkpoints], accelerator="cpu", logger=False, enable_progress_bar=False)
trainer.fit(Autoencoder(), DataLoader(torch.randn(800, 128), batch_size=8))
