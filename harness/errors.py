"""Errors that reach the user as a line or two, with no traceback."""

import difflib
from collections.abc import Iterable

from pydantic import ValidationError

from pitfalls.devices import DEVICE_TYPES

COULD_NOT_TELL_EXIT_CODE = 4


class PitfallsError(Exception):
    """The command was sound but could not be carried out."""

    exit_code = 1


class UsageError(PitfallsError):
    """The command, or a file that it names, is at fault."""

    exit_code = 2


def shortened(text: str, most: int = 80) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 :]}"


def describe_unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """Say that `name` is unknown, with the nearest match and, where they are few, the choices."""
    choices = list(known)
    message = f"unknown {kind} '{shortened(str(name))}'."
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1)
    if nearest:
        message += f" Did you mean '{nearest[0]}'?"
    if choices and (len(choices) <= 8 or not nearest):
        message += f" Choose from: {', '.join(choices)}."
    return message


def describe_invalid(error: ValidationError) -> str:
    """One problem that pydantic found, as `key: cause`."""
    # A mistyped key also makes the right one missing; the typo is the better clue.
    problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    key = ".".join(str(part) for part in problem["loc"])
    cause = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        cause = "unknown key"
    elif isinstance(problem["input"], dict) and set(problem["input"]) & {"default", *DEVICE_TYPES}:
        cause += ". A value by device needs `default`, and may name " + ", ".join(DEVICE_TYPES)
    elif (
        key and problem["type"] != "value_error" and isinstance(problem["input"], str | float | int)
    ):
        cause += f", not {str(problem['input'])[:40]!r}"
    return f"{key}: {cause}" if key else cause
