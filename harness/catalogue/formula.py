"""Arithmetic in a case's YAML, such as `2 * batch_size * 4 * KiB` or `steps >= 10`."""

import ast
import math
from collections.abc import Mapping

from simpleeval import DEFAULT_OPERATORS, InvalidExpression, NameNotDefined, simple_eval

from pitfalls.errors import describe_unknown, shortened

MAX_FORMULA_LENGTH = 1000
_CONSTANTS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "ms": 1e-3}
# A power of floats overflows at once, where one of integers would be worked out for minutes.
_OPERATORS = DEFAULT_OPERATORS | {ast.Pow: math.pow}


class FormulaError(ValueError):
    pass


def evaluate(formula: str | float, names: Mapping[str, object]) -> float:
    known, text = {**_CONSTANTS, **names}, str(formula)
    cause: object = f"a formula may have at most {MAX_FORMULA_LENGTH:,} characters"
    try:
        if len(text) <= MAX_FORMULA_LENGTH:
            value = float(simple_eval(text, _OPERATORS, {"min": min, "max": max}, known))
            if math.isfinite(value):
                return value
            cause = "the result is not a finite number"
    except NameNotDefined as error:
        problem = describe_unknown("name", error.name, known)
        raise FormulaError(f"in '{shortened(text)}': {problem}") from None
    except OverflowError:
        cause = "the result is too large"
    except (RecursionError, MemoryError):
        cause = "it has too many parts"
    except (
        InvalidExpression,
        SyntaxError,
        TypeError,
        ValueError,
        ArithmeticError,
        LookupError,
    ) as error:
        cause = error.msg if isinstance(error, SyntaxError) else error
    raise FormulaError(f"cannot work out '{shortened(text)}': {cause}")
