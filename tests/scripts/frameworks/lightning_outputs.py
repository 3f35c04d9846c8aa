"""Trains a classifier with Lightning, and prints each epoch's accuracy."""
import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.set_num_threads(1)
torch.manual_seed(0)


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        blocks = [nn.Sequential(nn.Linear(64, 64), nn.LayerNorm(64), nn.GELU()) for _ in range(3)]
        self.net = nn.Sequential(*blocks, nn.Linear(64, 5000))
        self.outputs = []

    def training_step(self, batch, index):
        inputs, labels = batch
        logits = self.net(inputs)
        loss = nn.functional.cross_entropy(logits, labels)
        self.outputs.append({"loss": loss, "logits": logits, "labels": labels})
        self.log("loss", loss)
        return loss

    def on_train_epoch_end(self):
        hits = [(out["logits"].argmax(1) == out["labels"]).float().mean() for out in self.outputs]
        print(f"accuracy {torch.stack(hits).mean():.4f}")
        self.outputs.clear()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-3)


loader = DataLoader(TensorDataset(torch.randn(19200, 64), torch.randint(5000, (19200,))), batch_size=128)
trainer = L.Trainer(
    max_epochs=2,
    accelerator="cpu",
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(Classifier(), loader)
print(f"loss {trainer.callback_metrics['loss']:.4f}")
