"""A user's healthy script, with steps of about 20 ms. It needs nothing but torch.

Prints a step's seconds, and the loop's time over that of plain products that no probe touches.
"""

import gc
import random
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator

import torch
from torch import nn

STEPS = 200
BUFFER_ITEMS = 500_000
WIDTH = 128
BATCH = 12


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


def plain() -> Callable[[], object]:
    return training(lambda: torch.randn(BATCH, 16, WIDTH))


def replay() -> Callable[[], object]:
    def play(count: int) -> Iterator[tuple[torch.Tensor, int, float]]:
        return ((state, random.randrange(4), random.random()) for state in torch.randn(count, 8))

    buffer = deque(play(BUFFER_ITEMS), maxlen=BUFFER_ITEMS)

    def batch() -> torch.Tensor:
        buffer.extend(play(64))
        states = torch.stack([state for state, _, _ in random.sample(buffer, BATCH)])
        return states.repeat(1, 2 * WIDTH).view(BATCH, 16, WIDTH)

    return training(batch)


def predictions() -> Callable[[], object]:
    model = transformer().eval()

    @torch.no_grad()
    def step() -> None:
        outputs.append(model(torch.randn(42, 16, WIDTH)))

    return step


def main(subject: str) -> None:
    torch.set_num_threads(1)
    step = {"plain": plain, "replay": replay, "predictions": predictions}[subject]()
    matrix, product = torch.randn(256, 256), torch.empty(256, 256)
    gc.collect()  # so that no full collection falls inside the loop
    loop_s = reference_s = 0.0
    for _ in range(STEPS):
        started_s = time.perf_counter()
        step()
        middle_s = time.perf_counter()
        for _ in range(16):
            torch.mm(matrix, matrix, out=product)
        loop_s += middle_s - started_s
        reference_s += time.perf_counter() - middle_s
    print(loop_s / STEPS, loop_s / reference_s)


if __name__ == "__main__":
    outputs: list[torch.Tensor] = []
    main(sys.argv[1])
    print(len(torch.cat(outputs)) if outputs else 0)
