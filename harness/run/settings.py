"""The keys of conf/config.yaml that describe a cell, checked and typed."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from pitfalls.catalogue.spec import MAX_RANKS
from pitfalls.errors import describe_unknown
from pitfalls.store.schema import MAX_BATCH_SIZE, MAX_REPEATS, MAX_STEPS
from pitfalls.units import parse_size_bytes

MAX_MEMORY_LIMIT_BYTES = 2**50


def _device(value: Any) -> str | None:
    if value is None:
        return None
    name = str(value).lower()
    if not re.fullmatch(r"cpu|lazy|mps|auto|cuda(:\d{1,3})?", name):
        raise ValueError(
            describe_unknown("device", value, ["cpu", "cuda", "cuda:N", "mps", "auto", "lazy"])
        )
    return name


def _size_bytes(value: Any) -> int | None:
    if value is None:
        return None
    size_bytes = parse_size_bytes(str(value))
    if not 2**20 <= size_bytes <= MAX_MEMORY_LIMIT_BYTES:
        raise ValueError(f"'{value}' is not between 1MiB and 1024TiB. Give a unit, as in 512MiB")
    return size_bytes


def _repeats(value: Any) -> int | str:
    if str(value).lower() == "auto":
        return "auto"
    if type(value) is not int or not 1 <= value <= MAX_REPEATS:
        raise ValueError(f"expected auto, or a whole number from 1 to {MAX_REPEATS:,}")
    return value


DeviceName = Annotated[str | None, BeforeValidator(_device)]


class Settings(BaseModel):
    device: DeviceName
    scale: Annotated[Literal["smoke", "quick", "full"], BeforeValidator(lambda x: str(x).lower())]
    workload: str | None
    batch_size: int | None = Field(strict=True, ge=1, le=MAX_BATCH_SIZE)
    batch_factor: float = Field(strict=True, gt=0, le=10_000)
    steps: int | None = Field(strict=True, ge=1, le=MAX_STEPS)
    repeats: Annotated[int | Literal["auto"], BeforeValidator(_repeats)]
    seed: int = Field(strict=True, ge=0, le=2**31)
    threads: int = Field(strict=True, ge=1, le=1024)
    ranks: int | None = Field(strict=True, ge=1, le=MAX_RANKS)
    memory_limit: Annotated[int | None, BeforeValidator(_size_bytes)]
    memory_guard: float | None = Field(strict=True, gt=0, le=1)
    timeout: float = Field(strict=True, gt=0, le=30 * 86_400)
    strict: bool
