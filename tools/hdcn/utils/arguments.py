"""Type and range checks for the arguments of the Python API. Each raises ArgumentError with `parameter` and `value`."""

import math
import os
import sys
from collections.abc import Sequence
from numbers import Integral, Real
from pathlib import Path

from hdcn.errors import ArgumentError


def make_type_error(parameter: str, value: object, expected: str) -> ArgumentError:
    """Return the error for a `value` of the wrong type. `expected` completes "must be"."""
    message = f"{parameter} must be {expected}, not {type(value).__name__}"
    return ArgumentError(message, parameter=parameter, value=value)


def convert_path_argument(parameter: str, value: object) -> Path:
    """Return `value`, which must be a path or a string, as a Path. An empty string is not the working directory."""
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str):
        raise make_type_error(parameter, value, "a str or a path")
    if not text:
        raise ArgumentError(f"{parameter} must not be an empty string", parameter=parameter, value=value)
    return Path(text)


def check_choice(parameter: str, value: object, choices: Sequence[str]) -> None:
    """Require one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        message = f"{parameter} must be one of {', '.join(choices)}, not {value!r}"
        raise ArgumentError(message, parameter=parameter, value=value)


def check_integer(parameter: str, value: object, minimum: int, maximum: float = math.inf) -> int:
    """Return `value`, which must be an integer from `minimum` to `maximum` and not a bool, as an int."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        limits = f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum:g}"
        message = f"{parameter} must be an integer {limits}, not {value!r}"
        raise ArgumentError(message, parameter=parameter, value=value)
    return int(value)


def check_positive_number(parameter: str, value: object, maximum: float = sys.float_info.max) -> float:
    """Return `value`, which must be a number above 0 and at most `maximum` and not a bool, as a float."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise make_type_error(parameter, value, "a number")
    number = int(value) if isinstance(value, Integral) else float(value)  # an int may be too large for a float
    if not 0 < number <= maximum:
        limit = "finite" if maximum == sys.float_info.max else f"at most {maximum:g}"
        raise ArgumentError(f"{parameter} must be above 0 and {limit}, not {value}", parameter=parameter, value=value)
    return float(number)


def check_flag(parameter: str, value: object) -> None:
    """Require True or False, because a string such as "no" would count as true."""
    import numpy as np  # not at the top, since `hdcn --help` imports this module

    if not isinstance(value, bool | np.bool_):
        raise make_type_error(parameter, value, "True or False")


def check_callback(parameter: str, value: object) -> None:
    """Require None or a callable."""
    if value is not None and not callable(value):
        raise make_type_error(parameter, value, "callable")
