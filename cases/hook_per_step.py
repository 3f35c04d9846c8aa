"""A monitoring hook registered inside the loop, so that step N runs N copies of it."""

from collections.abc import Callable

from torch import Tensor, nn

from pitfalls.api import Run, Steps
from pitfalls.cases._common import classifier_task, train_step


def monitor(statistics: dict[str, Tensor]) -> Callable[[nn.Module, object, Tensor], None]:
    def hook(module: nn.Module, inputs: object, output: Tensor) -> None:
        statistics["dead_share"] = (output.detach() == 0).float().mean()
        statistics["spread"] = output.detach().std()

    return hook


def buggy(run: Run) -> Steps:
    model, optimizer, batches = classifier_task(run)
    statistics: dict[str, Tensor] = {}
    for batch in run.steps(batches):
        model[1].register_forward_hook(monitor(statistics))  # adds one, replaces none
        yield train_step(run, model, optimizer, batch)


def fixed(run: Run) -> Steps:
    model, optimizer, batches = classifier_task(run)
    statistics: dict[str, Tensor] = {}
    model[1].register_forward_hook(monitor(statistics))
    for batch in run.steps(batches):
        yield train_step(run, model, optimizer, batch)


def remove_last(run: Run) -> Steps:
    model, optimizer, batches = classifier_task(run)
    statistics: dict[str, Tensor] = {}
    for step, batch in enumerate(run.steps(batches), 1):
        handle = model[1].register_forward_hook(monitor(statistics))  # adds one, replaces none
        loss = train_step(run, model, optimizer, batch)
        if step % run.params.steps_per_round == 0:
            handle.remove()  # only the newest of this round's hooks
        yield loss
