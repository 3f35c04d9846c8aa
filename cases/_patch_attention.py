"""The patch attention model of `attention_low_ram` and `attention_subnormals`."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from pitfalls.api import Run

IMAGE_PX = 128
PATCH_PX = 32
PATCHES = (IMAGE_PX // PATCH_PX) ** 2
STEM_FEATURES = 36  # 6×6, after two rounds of convolution and pooling
CLASSES = 25


class PatchAttention(nn.Module):
    """Returns logits. At the reported sizes it has 42,311,225 parameters."""

    def __init__(self, channels: int, attention_width: int, feed_forward: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            *(nn.Conv2d(1, channels, 3), nn.MaxPool2d(2), nn.Dropout(0.1)),
            *(nn.Conv2d(channels, channels, 3), nn.MaxPool2d(2), nn.Dropout(0.1)),
            *(nn.Flatten(2), nn.Linear(STEM_FEATURES, attention_width), nn.ReLU()),
        )
        self.attentions = nn.ModuleList(
            nn.MultiheadAttention(attention_width, 4, dropout=0.2, batch_first=True)
            for _ in range(PATCHES)
        )
        self.dropout = nn.Dropout(0.2)
        self.norm = nn.LayerNorm(attention_width)
        encoder_width = channels * attention_width
        self.encoder = nn.TransformerEncoderLayer(encoder_width, 16, feed_forward, batch_first=True)
        self.head = nn.Sequential(
            *(nn.Flatten(), nn.Linear(PATCHES * encoder_width, 512), nn.ReLU()),
            *(nn.Linear(512, 128), nn.ReLU(), nn.Linear(128, CLASSES)),
        )

    def embed(self, position: int, patch: Tensor) -> Tensor:
        rows = self.stem(patch)
        attended, _ = self.attentions[position](rows, rows, rows)
        embedded: Tensor = self.norm(rows + self.dropout(attended))
        return embedded.flatten(1)

    def classify(self, embedded: list[Tensor]) -> Tensor:
        logits: Tensor = self.head(self.encoder(torch.stack(embedded, dim=1)))
        return logits

    def forward(self, images: Tensor) -> Tensor:
        return self.classify([self.embed(*patch) for patch in patches_of(images)])


def patches_of(images: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Each position, with that patch of every image."""
    tiles = images.unfold(1, PATCH_PX, PATCH_PX).unfold(2, PATCH_PX, PATCH_PX)
    return enumerate(tiles.reshape(-1, PATCHES, 1, PATCH_PX, PATCH_PX).unbind(1))


def build(run: Run, batch_size: int) -> tuple[PatchAttention, Iterator[tuple[Tensor, Tensor]]]:
    """The model, and the same four batches each epoch: unnormalised images, random labels."""
    sizes = run.params
    model = PatchAttention(sizes.channels, sizes.attention_width, sizes.feed_forward)
    images = (torch.rand(4, batch_size, IMAGE_PX, IMAGE_PX) < 0.1) * 255.0
    labels = torch.randint(CLASSES, (4, batch_size))
    images, labels = images.to(run.device), labels.to(run.device)
    batches = ((images[step % 4], labels[step % 4]) for step in range(run.step_count))
    return model.to(run.device), batches
