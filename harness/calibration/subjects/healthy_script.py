"""A user's healthy script: `healthy_script.py SUBJECT BATCH STEPS`. It needs nothing but torch.

Prints the seconds of its set-up and of each step. With `in_turn`, each step waits for a line.
"""

import gc
import random
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator

import torch
from torch import nn

BUFFER_ITEMS = 500_000
WIDTH = 128


def transformer() -> nn.Module:
    layer = nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, dropout=0.0, batch_first=True)
    return nn.TransformerEncoder(layer, 4)


def training(batch: Callable[[], torch.Tensor]) -> Callable[[], object]:
    model = transformer()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)
    losses = []

    def step() -> None:
        inputs = batch()
        loss = nn.functional.mse_loss(model(inputs), inputs)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

    return step


def plain(batch_size: int) -> Callable[[], object]:
    return training(lambda: torch.randn(batch_size, 16, WIDTH))


def replay(batch_size: int) -> Callable[[], object]:
    def play(count: int) -> Iterator[tuple[torch.Tensor, int, float]]:
        return ((state, random.randrange(4), random.random()) for state in torch.randn(count, 8))

    buffer = deque(play(BUFFER_ITEMS), maxlen=BUFFER_ITEMS)

    def batch() -> torch.Tensor:
        buffer.extend(play(64))
        states = torch.stack([state for state, _, _ in random.sample(buffer, batch_size)])
        return states.repeat(1, 2 * WIDTH).view(batch_size, 16, WIDTH)

    return training(batch)


def predictions(batch_size: int) -> Callable[[], object]:
    model = transformer().eval()

    @torch.no_grad()
    def step() -> None:
        outputs.append(model(torch.randn(batch_size, 16, WIDTH)))

    return step


def main(subject: str, batch_size: int, steps: int, waits: bool) -> None:
    torch.set_num_threads(1)
    started_s = time.perf_counter()
    step = {"plain": plain, "replay": replay, "predictions": predictions}[subject](batch_size)
    gc.collect()  # so that no full collection falls inside the loop
    print(time.perf_counter() - started_s, flush=True)
    for _ in range(steps):
        if waits:
            input()
        started_s = time.perf_counter()
        step()
        print(time.perf_counter() - started_s, flush=True)
    if waits:
        sys.stdin.read()  # an exit would disturb the other's last step


if __name__ == "__main__":
    outputs: list[torch.Tensor] = []
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), "in_turn" in sys.argv)
    print(len(torch.cat(outputs)) if outputs else 0)
