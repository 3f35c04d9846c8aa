"""Keeps host names and absolute paths out of results, which people publish."""

import re
import socket

from pydantic import JsonValue

_FOLDERS = re.compile(r"""(?<![\w.:/>)\]-])/(?:[^\s/"':,]+/)+""")
_QUOTED_FOLDERS = re.compile(r"""(?<=["'])/[^"'\n]*/""")


def scrub(text: str) -> str:
    """Cut each absolute path down to its last part."""
    text = _FOLDERS.sub(".../", _QUOTED_FOLDERS.sub(".../", text))
    host = socket.gethostname()
    # A very short name would also match ordinary words.
    return re.sub(rf"\b{re.escape(host)}\b", "<host>", text) if len(host) > 3 else text


def scrub_value(value: JsonValue) -> JsonValue:
    if isinstance(value, str) and value.startswith("/"):
        return f".../{value.rstrip('/').rpartition('/')[2]}"
    return value
