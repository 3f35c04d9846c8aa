"""Evaluation only, through a method that is not `__call__`, into a class attribute."""

import torch
from torch import nn

torch.set_num_threads(1)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(64, 512)
        self.second = nn.Linear(512, 512)

    def encode(self, inputs):
        return self.second(self.first(inputs).relu())


class Store:
    arrays = []


@torch.inference_mode()
def main():
    encoder = Encoder().eval()
    scores = []
    for _ in range(24):
        features = encoder.encode(torch.randn(64, 64))
        Store.arrays.append(features.numpy())  # <growing_container Store.arrays[*]
        scores.append(features.repeat(8, 1))
        torch.cat(scores)  # <quadratic_copy


main()
