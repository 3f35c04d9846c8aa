"""With `num_workers=0`, the default, the training process stops to decode every batch itself."""

import io

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from pitfalls.api import Run, Steps
from pitfalls.cases._common import CLASSES, sgd, train_step


def made_up_photo(side_px: int) -> bytes:
    patches = np.random.randint(256, size=(side_px // 16, side_px // 16, 3), dtype=np.uint8)
    file = io.BytesIO()
    Image.fromarray(patches).resize((side_px, side_px)).save(file, "JPEG", quality=90)
    return file.getvalue()


class Photos(Dataset[tuple[Tensor, int]]):
    image_size = (3, 32, 32)

    def __init__(self, run: Run) -> None:
        self.files = [made_up_photo(run.params.photo_px) for _ in range(CLASSES)]
        self.count = 2 * run.step_count * run.batch_size  # so that workers are busy to the end

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        label = index % CLASSES
        photo = Image.open(io.BytesIO(self.files[label])).resize(self.image_size[1:])
        return torch.from_numpy(np.array(photo)).permute(2, 0, 1) / 255, label


def build(run: Run) -> tuple[nn.Module, torch.optim.SGD, Photos]:
    channels = run.params.channels
    model = nn.Sequential(
        *(nn.Conv2d(3, channels, 3), nn.ReLU(), nn.Conv2d(channels, channels, 3), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, CLASSES)),
    ).to(run.device)
    return model, sgd(model), Photos(run)


def buggy(run: Run) -> Steps:
    model, optimizer, photos = build(run)
    loader = DataLoader(photos, run.batch_size)
    for batch in run.steps(loader):
        yield train_step(run, model, optimizer, batch)


def fixed(run: Run) -> Steps:
    model, optimizer, photos = build(run)
    loader = DataLoader(photos, run.batch_size, num_workers=1, multiprocessing_context="fork")
    for batch in run.steps(loader):
        yield train_step(run, model, optimizer, batch)


def four_workers(run: Run) -> Steps:
    model, optimizer, photos = build(run)
    loader = DataLoader(photos, run.batch_size, num_workers=4, multiprocessing_context="fork")
    for batch in run.steps(loader):
        yield train_step(run, model, optimizer, batch)
