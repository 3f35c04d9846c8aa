"""Sorts the command line's Hydra overrides into those that select cases and those that sweep."""

import itertools
from dataclasses import dataclass, field
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, RangeSweep
from hydra.errors import HydraException

from pitfalls.catalogue.yaml_file import MAX_DEPTH
from pitfalls.errors import UsageError, describe_unknown, shortened
from pitfalls.run.settings import Settings

MAX_CELLS = 10_000
_KEYS = [*Settings.model_fields, "case", "tag", "case_dir", "variants", "out"]


@dataclass
class Overrides:
    out: Path | None = None
    case_dir: Path | None = None
    case_dir_as_typed: str = ""
    case: Override | None = None
    tags: list[str] = field(default_factory=list)
    variants: list[str] = field(default_factory=list)
    hydra: list[str] = field(default_factory=list)
    axes: dict[str, list[str]] = field(default_factory=dict)
    """Each other key, with its values in Hydra's own spelling."""


def parse_overrides(arguments: list[str]) -> Overrides:
    parsed = Overrides()
    parser = OverridesParser.create()
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not equals:
            raise UsageError(f"'{argument}' is not key=value. See `pitfalls run --help`.")
        if key in ("out", "case_dir"):
            setattr(parsed, key, _path(key, text))
            parsed.case_dir_as_typed = text if key == "case_dir" else parsed.case_dir_as_typed
            continue
        check_nesting(argument)
        if key.lstrip("+~").startswith(("hydra.", "hydra/")):
            parsed.hydra.append(argument)
            continue
        key, argument = key.lstrip("+"), argument.lstrip("+")  # every key already exists
        if key not in _KEYS and not key.startswith("case."):
            raise UsageError(describe_unknown("key", key, _KEYS))
        try:
            (override,) = parser.parse_overrides([argument])
        except (HydraException, ValueError, ArithmeticError) as error:
            cause = shortened(str(error).partition("\n")[0], 200)
            raise UsageError(f"cannot read '{shortened(argument)}': {cause}") from None
        if key == "case":
            parsed.case = override if override.value() is not None else None
        elif key == "tag":
            parsed.tags = names_in(override)
        elif key == "variants":
            parsed.variants = names_in(override)
        else:
            parsed.axes[key] = _values(override)
    return parsed


def check_nesting(argument: str) -> None:
    """Hydra's parser calls itself for each bracket."""
    changes = ((character in "[{(") - (character in "]})") for character in argument)
    if max(itertools.accumulate(changes), default=0) > MAX_DEPTH:
        key = shortened(argument.partition("=")[0])
        raise UsageError(f"{key}: a value may be nested at most {MAX_DEPTH} deep")


def names_in(override: Override) -> list[str]:
    """`a,b` and `[a,b]` are the same list."""
    if override.value() is None:
        return []
    names = [
        name.strip("'\"") for text in _values(override) for name in text.strip("[]").split(",")
    ]
    if not all(names):
        raise UsageError(f"'{override.input_line}' names nothing")
    return names


def _values(override: Override) -> list[str]:
    if not override.is_sweep_override():
        return [override.get_value_element_as_str()]
    line, sweep = shortened(override.input_line or ""), override.value()
    try:
        # Counted first, because `shuffle` lists the whole range before it gives one value.
        is_vast = isinstance(sweep, RangeSweep) and _has_too_many_values(sweep)
        values = (
            []
            if is_vast
            else list(itertools.islice(override.sweep_string_iterator(), MAX_CELLS + 1))
        )
    except (HydraException, ValueError, ArithmeticError):
        raise UsageError(f"cannot sweep '{line}': list the values") from None
    if is_vast or len(values) > MAX_CELLS:
        raise UsageError(f"'{line}' sweeps over {MAX_CELLS:,} values")
    if not values:
        raise UsageError(f"'{line}' has no values")
    return list(dict.fromkeys(values))


def _has_too_many_values(sweep: RangeSweep) -> bool:
    span = (sweep.stop or 0) - (sweep.start or 0)
    return not span / sweep.step <= MAX_CELLS  # a NaN too


def _path(key: str, text: str) -> Path | None:
    """Taken as typed, since Hydra's grammar refuses many a good folder name."""
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        text = text[1:-1]
    if not text:
        raise UsageError(f"{key}= needs a folder")
    return None if text == "null" else Path(text).expanduser()
