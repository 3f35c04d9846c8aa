"""Arithmetic in a case's YAML, such as `2 * batch_size * 4 * KiB` or `steps >= 10`."""

from collections.abc import Mapping

from simpleeval import InvalidExpression, NameNotDefined, simple_eval

from pitfalls.errors import describe_unknown

_CONSTANTS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "ms": 1e-3}


def evaluate(formula: str | float, names: Mapping[str, object]) -> float:
    known = {**_CONSTANTS, **names}
    try:
        return float(simple_eval(str(formula), names=known, functions={"min": min, "max": max}))
    except NameNotDefined as error:
        raise ValueError(f"in '{formula}': {describe_unknown('name', error.name, known)}") from None
    except (InvalidExpression, SyntaxError, TypeError, ValueError, ArithmeticError) as error:
        cause = error.msg if isinstance(error, SyntaxError) else error
        raise ValueError(f"cannot work out '{formula}': {cause}") from None
