"""Loops with costs that look like faults, and that no fix would save."""

import io
import tempfile
import time

import numpy as np
import torch
from common import mlp, play, updater
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchvision import models, transforms


class Samples(Dataset):
    def __init__(self, count, read):
        self.count, self.read = count, read

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.read(index)


def small_convolution():
    return nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 16, 3))


def augmentation():
    pixels = np.random.randint(256, size=(1024, 32, 32, 3), dtype="u1")
    steps = [transforms.RandomCrop(32, 4), transforms.ColorJitter(0.2, 0.2), transforms.ToTensor()]
    augment = transforms.Compose([*steps, transforms.Normalize([0.5] * 3, [0.2] * 3)])
    model = small_convolution()
    update = updater(model)
    for images in DataLoader(Samples(768, lambda n: augment(Image.fromarray(pixels[n]))), 64):
        update(model(images).square().mean())


def decoding_images():
    file = io.BytesIO()
    Image.fromarray(np.random.randint(256, size=(96, 96, 3), dtype="u1")).save(file, "jpeg")

    def decode(index):
        return transforms.functional.to_tensor(Image.open(io.BytesIO(file.getvalue()))) + index

    model = small_convolution()
    update = updater(model)
    for images in DataLoader(Samples(192, decode), 16):
        update(model(images).square().mean())


def crops_of_files():
    with tempfile.TemporaryDirectory() as folder:
        for number in range(16):
            np.save(f"{folder}/{number}.npy", np.random.rand(3, 160, 160).astype("f4"))
        crops = Samples(128, lambda n: np.load(f"{folder}/{n % 16}.npy")[:, :48, :48].copy())
        model = small_convolution()
        update = updater(model)
        for images in DataLoader(crops, 8):
            update(model(images).square().mean())


def loader_made_in_the_loops_line():
    inputs, labels, model = torch.randn(6400, 16), torch.randint(4, (6400,)), mlp(16)
    update = updater(model)
    for _ in range(2):
        for rows, own in DataLoader(TensorDataset(inputs, labels), batch_size=64, shuffle=True):
            update(nn.functional.cross_entropy(model(rows), own))


def moving_average_of_weights():
    model, average = (nn.Sequential(*(mlp(256, 256, 256) for _ in range(8))) for _ in range(2))
    update = updater(model)
    for _ in range(30):
        update(model(torch.randn(2, 256)).square().mean())
        for slow, fast in zip(average.parameters(), model.parameters(), strict=True):
            slow.data.copy_(0.99 * slow.data + 0.01 * fast.data)


def policy_gradient():
    policy = mlp(4)
    update = updater(policy)
    for _ in range(12):
        state, logs = torch.randn(4), []
        for _ in range(100):
            choice = torch.distributions.Categorical(logits=policy(state))
            action = choice.sample()
            logs.append(choice.log_prob(action))
            state = state.roll(action.item()) * 0.99
        update(torch.stack(logs).mean())


def recurrent_cell():
    cell = nn.LSTMCell(32, 128)
    update = updater(cell)
    for _ in range(12):
        state, outputs = None, []
        for inputs in torch.randn(120, 16, 32):
            state = cell(inputs, state)
            outputs.append(state[0])
        update(torch.stack(outputs).square().mean())


def residual_network():
    model = models.resnet18(num_classes=4)
    update = updater(model)
    for _ in range(10):
        update(model(torch.randn(4, 3, 64, 64)).square().mean())


def frozen_backbone():
    backbone, head = small_convolution().requires_grad_(False), nn.Linear(16, 4)
    update = updater(head)
    for _ in range(16):
        features = backbone(torch.randn(16, 3, 64, 64))
        update(head(features.mean((2, 3))).square().mean())


def timing_a_model():
    model, inputs, times_s = small_convolution(), torch.randn(8, 3, 64, 64), []
    with torch.no_grad():
        for _ in range(40):
            started_s = time.perf_counter()
            outputs = model(inputs)
            elapsed_s = time.perf_counter() - started_s
            times_s.append(elapsed_s)
    return outputs


def full_batch_with_validation():
    model, inputs, held_out = mlp(64, 256), torch.randn(4000, 64), torch.randn(4000, 64)
    update = updater(model)
    for _ in range(20):
        update(model(inputs).square().mean())
        with torch.no_grad():
            model(held_out)


def gradient_penalty():
    critic = mlp(256, 512, 1)
    update = updater(critic)
    for _ in range(16):
        inputs = torch.randn(256, 256, requires_grad=True)
        scores = critic(inputs)
        (slopes,) = torch.autograd.grad(scores.sum(), inputs, create_graph=True)
        update(scores.mean() + (slopes.norm(dim=1) - 1).square().mean())


def replay_buffer_still_filling():
    buffer, model = torch.zeros(400_000, 64), mlp(64)
    update = updater(model)
    for step in range(1, 30):
        buffer[64 * (step - 1) : 64 * step] = torch.randn(64, 64)
        update(model(buffer[torch.randint(64 * step, (64,))]).square().mean())


def densely_joined_layers():
    layers = nn.ModuleList(nn.Conv2d(8 * (n + 1), 8, 1) for n in range(24))
    update = updater(layers)
    for _ in range(10):
        features = torch.randn(4, 8, 24, 24)
        for layer in layers:
            features = torch.cat([features, layer(features).relu()], 1)
        update(features.square().mean())


def wide_vocabulary():
    model = nn.Sequential(nn.Embedding(500, 32), nn.Linear(32, 12_000))
    update = updater(model)
    for _ in range(10):
        tokens = torch.randint(500, (1024,))
        update(nn.functional.cross_entropy(model(tokens), tokens))


def contrastive_loss():
    model = mlp(64, outputs=64)
    update = updater(model)
    for _ in range(12):
        first, second = model(torch.randn(2, 1024, 64))
        update(nn.functional.cross_entropy(first @ second.T, torch.arange(1024)))


def nucleus_sampling():
    model, token = nn.Sequential(nn.Embedding(30_000, 16), nn.Linear(16, 30_000)), torch.tensor([0])
    with torch.no_grad():
        for _ in range(40):
            chances, order = model(token).softmax(-1).sort(descending=True)
            chances[chances.cumsum(-1) > 0.9] = 0
            token = order.gather(1, chances.multinomial(1))[:, 0]


play(globals())
