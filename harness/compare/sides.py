"""A side of a comparison, as the user typed it and as a report may show it."""

import os
import re
import shlex

from pitfalls.diagnose.launch.target import SETTING, Target, target_of
from pitfalls.errors import UsageError
from pitfalls.store.privacy import scrub

_SHELL_OPERATORS = "();<>|&"
_SECRET_NAME = re.compile(r"(?i)(?:^|[-_.])(?:token|secret|password|passwd|(?:api|access).?key)$")


def words_of(side: str) -> list[str]:
    """As a shell splits them. A file's name stays whole."""
    if os.path.isdir(side):
        raise UsageError(f"{side} is a folder. Compare two scripts, or two runs")
    if os.path.isfile(side):
        return [side]
    try:
        words = shlex.split(side)
    except ValueError as error:
        raise UsageError(f"cannot split {side!r}: {str(error).lower()}") from None
    unquoted = re.sub(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", "", side)
    if operator := next((x for x in unquoted if x in _SHELL_OPERATORS), None):
        raise UsageError(f"no shell runs {side!r}. Quote the {operator}, or use bash -c '...'")
    return [
        f"{x[1]}={os.path.expanduser(x[2])}"
        if (x := SETTING.fullmatch(word))
        else os.path.expanduser(word)
        for word in words
    ]


def side_target(side: str, arguments: list[str]) -> Target:
    return target_of(words_of(side)).given(arguments)


def publishable(words: list[str]) -> list[str]:
    """Without folders, and without the value of a setting or flag that is named like a secret."""
    shown = []
    for previous, word in zip(["", *words], words, strict=False):
        name, sign, _ = word.partition("=")
        if sign and _SECRET_NAME.search(name):
            word = f"{name}=..."
        elif previous.startswith("-") and "=" not in previous and _SECRET_NAME.search(previous):
            word = "..."
        shown.append(scrub(word))
    return shown


def shown_side(side: str) -> str:
    words = publishable(words_of(side))
    return words[0] if len(words) == 1 else shlex.join(words)
