"""Keeps host names and absolute paths out of results, which people publish."""

import re
import socket

from pydantic import JsonValue

_FOLDERS = re.compile(r"""(?<![\w.:/>)\]-])/(?:[^\s/"':,]+/)+""")
_QUOTED_FOLDERS = re.compile(r"""(?<=["'])/[^"'\n]*/""")


def as_unicode(text: str) -> str:
    """A file name that is not UTF-8 comes with lone surrogates, which no file can store."""
    return text.encode(errors="backslashreplace").decode()


def scrub(text: str) -> str:
    """Cut each absolute path down to its last part."""
    text = _FOLDERS.sub(".../", _QUOTED_FOLDERS.sub(".../", as_unicode(text)))
    host = socket.gethostname()
    # A very short name would also match ordinary words.
    return re.sub(rf"\b{re.escape(host)}\b", "<host>", text) if len(host) > 3 else text


def scrub_value(value: JsonValue) -> JsonValue:
    if isinstance(value, list):
        return [scrub_value(item) for item in value]
    if isinstance(value, dict):
        return {as_unicode(key): scrub_value(item) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    text = as_unicode(value)
    return f".../{text.rstrip('/').rpartition('/')[2]}" if text.startswith("/") else text
