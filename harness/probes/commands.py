"""Asks the system's own programs about the machine."""

import subprocess
from contextlib import suppress


def output_of(*command: str) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=10
        ).stdout.strip()
    return None
