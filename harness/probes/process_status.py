"""Linux's memory figures for this process."""

import re

_FIELD = re.compile(rb"^(VmHWM|VmRSS|RssFile|VmData|VmSwap):\s+(\d+) kB", re.MULTILINE)


def process_status_bytes() -> dict[str, int]:
    """Empty on other systems."""
    try:
        with open("/proc/self/status", "rb", buffering=0) as file:
            text = file.read(8192)
    except (FileNotFoundError, PermissionError):
        return {}
    return {name.decode(): int(kib) * 1024 for name, kib in _FIELD.findall(text)}
