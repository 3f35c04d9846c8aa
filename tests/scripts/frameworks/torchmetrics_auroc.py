"""Trains a segmenter, and follows its AUROC over all pixels."""
import torch
import torchmetrics
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)

model = nn.Sequential(nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 1, 1))
optimizer = torch.optim.Adam(model.parameters())
auroc = torchmetrics.AUROC(task="binary")
for _ in range(80):
    images = torch.randn(4, 3, 64, 64)
    masks, logits = images[:, :1] > 0, model(images)
    nn.functional.binary_cross_entropy_with_logits(logits, masks.float()).backward()
    optimizer.step()
    optimizer.zero_grad()
    auroc.update(logits.detach().sigmoid(), masks.long())
print(auroc.compute())
