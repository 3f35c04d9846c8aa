"""Has Hydra compose a case's config at each point of a sweep."""

import signal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from hydra import compose
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError

from pitfalls.catalogue.discovery import Case
from pitfalls.errors import UsageError, describe_invalid, shortened
from pitfalls.run.settings import Settings
from pitfalls.signals import handling

Point = dict[str, str]
"""One value for each key, in Hydra's own spelling."""

# A hundred times what a built-in case takes.
_MOST_CPU_S = 8


class _OutOfTime(BaseException):
    """Not an Exception, which OmegaConf would catch and reword."""


def configs_at(
    case: Case, points: Iterable[Point]
) -> Iterator[tuple[Point, Settings, dict[str, Any]]]:
    """All points set the same keys. Composing is slow, so later ones only change the values."""
    _register_own_case(case)
    parser, composed, previous = OverridesParser.create(), None, dict[str, str]()
    for point in points:
        # `++` also sets a key that this case's YAML leaves at its default.
        arguments = {key: f"++{key}={text}" for key, text in point.items()}
        changed = [key for key, text in point.items() if previous.get(key) != text]
        # A dictionary is merged into what is there, and one key may lie inside another.
        overlaps = any(
            text.startswith("{") or any(other.startswith(f"{key}.") for other in point)
            for key, text in (*previous.items(), *point.items())
        )
        with _refusing_bad_config(case):
            if composed is None or overlaps:
                composed = compose("config", [f"case={case.name}", *arguments.values()])
            else:
                for key in changed:
                    value = parser.parse_override(arguments[key]).value()
                    OmegaConf.update(composed, key, value, force_add=True)
            config: Any = OmegaConf.to_container(composed, resolve=True)
            settings = Settings.model_validate(config)
        previous = point
        yield point, settings, config


@contextmanager
def _refusing_bad_config(case: Case) -> Iterator[None]:
    def give_up(*_: object) -> NoReturn:
        raise _OutOfTime

    try:
        with handling([signal.SIGVTALRM], give_up):
            if signal.getsignal(signal.SIGVTALRM) is give_up:
                signal.setitimer(signal.ITIMER_VIRTUAL, _MOST_CPU_S)
            try:
                yield
            finally:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    except ValidationError as error:
        raise UsageError(describe_invalid(error)) from None
    except (HydraException, OmegaConfBaseException) as error:
        raise UsageError(f"{case.name}: {shortened(str(error).splitlines()[0], 300)}") from None
    except (_OutOfTime, RecursionError):
        raise UsageError(
            f"{case.yaml_path}: its `${{...}}` interpolations expand too far"
        ) from None


def _register_own_case(case: Case) -> None:
    """Offer a case from outside the package to Hydra, as read by our more forgiving reader."""
    if not case.built_in:
        ConfigStore.instance().store(case.name, _tunable(case.raw), group="case")


def _tunable(raw: dict[str, Any]) -> dict[str, Any]:
    """Prose is kept from Hydra, which would take a `${` in it for an interpolation."""
    return {key: value for key, value in raw.items() if key == "params" or "${" not in str(value)}
