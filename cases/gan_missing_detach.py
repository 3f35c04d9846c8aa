"""Without `detach`, the discriminator's backward runs on through the generator, for nothing."""

import torch
from torch import Tensor
from torch.nn import functional as F

from pitfalls.api import Run, Steps
from pitfalls.cases._common import mlp, random_batches, sgd


class Gan:
    def __init__(self, run: Run) -> None:
        self.run, self.width = run, run.params.width
        self.generator = mlp(self.width, self.width, run.params.generator_depth, self.width)
        self.discriminator = mlp(self.width, self.width, run.params.discriminator_depth, 1)
        self.generator_optimizer = sgd(self.generator.to(run.device))
        self.discriminator_optimizer = sgd(self.discriminator.to(run.device))

    def generate(self) -> Tensor:
        noise = torch.randn(self.run.batch_size, self.width, device=self.run.device)
        fakes: Tensor = self.generator(noise)
        return fakes

    def train_discriminator(self, real: Tensor, fakes: Tensor) -> None:
        with self.run.phase("discriminator"):
            losses = F.softplus(-self.discriminator(real)) + F.softplus(self.discriminator(fakes))
            self.discriminator_optimizer.zero_grad()
            losses.mean().backward()
            self.discriminator_optimizer.step()

    def train_generator(self) -> Tensor:
        with self.run.phase("generator"):
            loss: Tensor = F.softplus(-self.discriminator(self.generate())).mean()
            self.generator_optimizer.zero_grad()  # also drops what the discriminator's turn left
            loss.backward()
            self.generator_optimizer.step()
        return loss


def buggy(run: Run) -> Steps:
    gan = Gan(run)
    for real, _ in run.steps(random_batches(run, gan.width)):
        for _turn in range(run.params.discriminator_turns):
            fakes = gan.generate()
            gan.train_discriminator(real, fakes)
        yield gan.train_generator()


def fixed(run: Run) -> Steps:
    gan = Gan(run)
    for real, _ in run.steps(random_batches(run, gan.width)):
        for _turn in range(run.params.discriminator_turns):
            fakes = gan.generate().detach()
            gan.train_discriminator(real, fakes)
        yield gan.train_generator()


def no_grad(run: Run) -> Steps:
    gan = Gan(run)
    for real, _ in run.steps(random_batches(run, gan.width)):
        for _turn in range(run.params.discriminator_turns):
            with torch.no_grad():  # also spares the generator's activations
                fakes = gan.generate()
            gan.train_discriminator(real, fakes)
        yield gan.train_generator()
