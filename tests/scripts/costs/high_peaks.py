"""High peaks, each beside its fix. A mark names the kind that its line must get."""

import numpy as np
import torch
from common import mlp, play, updater
from torch import nn


def teacher_with_gradients(is_faulty):
    teacher = nn.Sequential(*(mlp(256, 256, 256) for _ in range(6)))
    student = mlp(256, 8, 256)
    update = updater(student)
    for _ in range(10):
        inputs = torch.randn(2048, 256)
        with torch.set_grad_enabled(is_faulty):
            targets = teacher(inputs).detach()  # <unused_graph
        update((student(inputs) - targets).square().mean())


def distances_by_broadcast(is_faulty):
    model, codes = mlp(16, outputs=64), torch.randn(512, 64)
    update = updater(model)
    for _ in range(10):
        points = model(torch.randn(320, 16))
        if is_faulty:
            distances = (points[:, None] - codes).norm(dim=2)  # <large_temporary
        else:
            distances = torch.cdist(points, codes)
        update(distances.amin(1).mean())


def neighbours_by_expand_and_gather(is_faulty):
    model = mlp(8, outputs=64)
    update = updater(model)
    for _ in range(10):
        points, near = model(torch.randn(800, 8)), torch.randint(800, (800, 8))
        if is_faulty:
            index = near[..., None].expand(-1, -1, 64)
            found = points.expand(800, -1, -1).gather(1, index)  # <dense_gradient
        else:
            found = points[near]
        update(found.square().mean())


def box_filter_by_unfold(is_faulty):
    model = nn.Conv2d(1, 1, 1)
    update = updater(model)
    for _ in range(10):
        images = torch.rand(2, 1, 256, 256)
        if is_faulty:
            patches = nn.functional.unfold(images, 15, padding=7)  # <large_temporary
            smooth = patches.mean(1).view_as(images)
            del patches
        else:
            smooth = nn.functional.avg_pool2d(images[..., :64, :64], 15, 1, 7).mean()
        update((model(images) - smooth).square().mean())


def whole_data_set_in_one_call(is_faulty):
    model, data = mlp(8, 512), torch.randn(60_000, 8)
    update = updater(model)
    for rows in data[:1024].split(64):
        update(model(rows).square().mean())
    with torch.no_grad():
        for rows in data.split(60_000 if is_faulty else 200):
            model(rows)  # <memory_spike


def mostly_zeros_kept_dense(is_faulty):
    rows, columns = torch.arange(6000).repeat(5), torch.randint(6000, (30_000,))
    edges = torch.sparse_coo_tensor(torch.stack([rows, columns]), torch.rand(30_000))
    if is_faulty:
        edges = edges.to_dense()  # <redundant_data
    model, features = mlp(4), torch.randn(6000, 4)
    update = updater(model)
    for _ in range(10):
        update((edges @ model(features)).square().mean())


def windows_stored_as_copies(is_faulty):
    series = np.random.rand(30_000, 8).astype("f4")
    windows = np.lib.stride_tricks.sliding_window_view(series, (128, 8))[:, 0]
    if is_faulty:
        windows = np.array(windows)  # <redundant_data
    model = mlp(8)
    update = updater(model)
    for _ in range(12):
        batch = windows[np.random.randint(len(windows), size=16)]
        update(model(torch.from_numpy(batch)).square().mean())


def pixels_kept_as_floats(is_faulty):
    images = torch.randint(256, (20_000, 784), dtype=torch.uint8)
    if is_faulty:
        images = images.float()  # <wide_type
    model = mlp(784)
    update = updater(model)
    for batch in images[:768].split(64):
        update(model(batch / 255).square().mean())


def losses_summed_before_backward(is_faulty):
    model = mlp(16, 1024)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    for _ in range(10):
        optimizer.zero_grad()
        total = 0
        for _ in range(8):
            loss = model(torch.randn(2048, 16)).square().mean()  # <late_release
            if is_faulty:
                total = total + loss
            else:
                loss.backward()
        if is_faulty:
            total.backward()
        optimizer.step()


def graph_retained_for_nothing(is_faulty):
    model = nn.Sequential(*(mlp(128, 128, 128) for _ in range(6)))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    for _ in range(10):
        optimizer.zero_grad()
        loss = model(torch.randn(4096, 128)).square().mean()
        loss.backward(retain_graph=is_faulty)  # <late_release
        optimizer.step()


play(globals())
