"""A row of a framework's table."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Setting(NamedTuple):
    owner: str
    """The class of the live object that has it, as `package.Class`.

    With only a package, it is an argument of a call, and its value is read from the source.
    """
    name: str = ""
    """As the user writes it. Empty if it is enough that such an object exists."""
    path: str = ""
    """The attributes or keys that lead to its value, if that is not just its name."""
    calls: tuple[str, ...] = ()
    """That take it, beside the object's own class."""
    is_argument: bool = True
    """False if a method sets it, so that no line of the user's has it yet."""


class Advice(NamedTuple):
    messages: tuple[str, ...]
    """Each a kind, or one of its messages, as in `costly_line.SAVING`."""
    setting: Setting | None
    fix: str
    under: str = ""
    """How the name of a function begins that must have run under the finding's line.

    For `package.`, it is enough that one of its objects is the finding's holder.
    """
    when: Callable[[Any], object] = lambda value: True
    """Of the setting's value."""
    peak_factor: float = 1.0
    """By how much more it lowers the peak than the message's own fix would. An assumption."""


def with_usual_package(name: str) -> str:
    return name.replace("pytorch_lightning", "lightning", 1)


def is_off(value: object) -> bool:
    return not value


ACTIVATIONS = ("out_of_memory.ACTIVATIONS", "out_of_memory.INPUTS")
WEIGHTS = ("out_of_memory.MODEL",)
EVALUATION = ("repeated_work.EVALUATION",)
SAVING = ("costly_line.SAVING",)
