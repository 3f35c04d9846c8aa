"""A trainer whose validation history keeps graphs, and is emptied each epoch."""

from dataclasses import dataclass

import torch
from torch import nn


@dataclass(slots=True)
class Record:
    labels: torch.Tensor
    logits: torch.Tensor


class Smoother(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(64))

    def forward(self, features):
        self.mean = 0.1 * features.mean(0) + 0.9 * self.mean  # <retained_graph trainer.model[1].mean
        return features


class Trainer:
    def __init__(self):
        self.model = nn.Sequential(nn.Linear(32, 64), Smoother(), nn.Tanh(), nn.Linear(64, 4))
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01)
        self.history = {"train": [], "val": []}

    def batches(self, count):
        for _ in range(count):
            yield torch.randn(64, 32), torch.randint(4, (64,))

    def train(self):
        for inputs, labels in self.batches(12):
            loss = nn.functional.cross_entropy(self.model(inputs), labels)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            self.history["train"].append(loss.item())

    def validate(self):
        for inputs, labels in self.batches(10):
            logits = self.model(inputs)  # made
            self.history["val"].append(Record(labels, logits))  # <retained_graph trainer.history['val'][*].logits
        self.history["val"] = []


def main():
    trainer = Trainer()
    for _ in range(3):
        trainer.train()
        trainer.validate()


main()
