"""Lets a command whose result is files go on when nobody reads its output, as after `| head`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast


class _Unbreakable:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
        return len(text)


@contextmanager
def outliving_the_reader() -> Iterator[None]:
    out, error = (
        cast(TextIO, stream and _Unbreakable(stream)) for stream in (sys.stdout, sys.stderr)
    )
    with redirect_stdout(out), redirect_stderr(error):
        yield
