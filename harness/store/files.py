"""Writes and reads single files, so that a crash or a full disk never leaves half of one."""

import contextlib
import gzip
import json
import os
import zlib
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from pitfalls.errors import PitfallsError, UsageError, describe_invalid
from pitfalls.store.schema import FORMAT_VERSION

_Model = TypeVar("_Model", bound=BaseModel)


def write_atomically(path: Path, content: str | bytes, *, durable: bool = False) -> None:
    """`durable` also survives a power cut: worth it for measurements, not for what is derived."""
    draft = path.with_name(f".{path.name}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise PitfallsError(
            f"cannot write {path}: {error.strerror}. What was stored before is intact; "
            "mend that and run the same command again."
        ) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_to_users_path(path: Path, text: str) -> None:
    """A link, a pipe or a device stays what it is, and is written through."""
    if not path.is_symlink() and (
        not path.exists() or (path.is_file() and path.stat().st_nlink < 2)
    ):
        write_atomically(path, text)
        return
    try:
        # /dev/stdout may be a file that has the script's output in it.
        is_own_output = path.exists() and any(
            os.path.samestat(path.stat(), os.fstat(descriptor)) for descriptor in (1, 2)
        )
        with path.open("a" if is_own_output else "w", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise PitfallsError(f"cannot write {path}: {error.strerror}") from None


def stored_form(path: Path) -> Path | None:
    """`path` or its gzipped twin, whichever exists."""
    return next((form for form in (path, Path(f"{path}.gz")) if form.is_file()), None)


def check_version(path: Path, version: object, newest: int) -> None:
    if not isinstance(version, int) or version < 1:
        raise UsageError(f"{path} is damaged: it has no valid format_version")
    if version > newest:
        raise UsageError(
            f"{path} has the newer format version {version}; this release reads up to "
            f"{newest}. Upgrade torch-pitfalls."
        )


def read_versioned(path: Path, model: type[_Model], newest: int = FORMAT_VERSION) -> _Model:
    try:
        content = path.read_bytes()
        data = json.loads(gzip.decompress(content) if path.suffix == ".gz" else content)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise UsageError(f"{path} is damaged: {error}") from None
    except RecursionError:
        raise UsageError(f"{path} is damaged: it is nested too deeply") from None
    check_version(path, data.get("format_version") if isinstance(data, dict) else None, newest)
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise UsageError(f"{path} is damaged: {describe_invalid(error)}") from None
