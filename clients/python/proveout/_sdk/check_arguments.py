"""Validation of what users pass to checks, so that a mistake is reported on its own line."""

import math
import numbers

from proveout_common.matching.previews import preview


def fraction(value: object, name: str) -> float:
    number = amount(value, name)
    if number > 1:
        raise ValueError(f"{name} must be from 0 to 1, not {value}.")
    return number


def amount(value: object, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {preview(value)}.")
    number = float(value)
    if not 0 <= number < math.inf:
        raise ValueError(f"{name} must be a finite number that is not negative, not {value}.")
    return number


def whole_number(value: object, name: str) -> int:
    number = amount(value, name)
    if not number.is_integer():
        raise ValueError(f"{name} must be a whole number, not {value}.")
    return int(number)


def some_text(value: object, name: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be text, not {preview(value)}.")
    if not value:
        raise ValueError(f"{name} must not be empty.")
    return value
