"""Validation of numeric options."""

from numbers import Real
from typing import Any


def check_number(name: str, value: Any, minimum: float, maximum: float) -> float:
    is_real = isinstance(value, Real) and not isinstance(value, bool)
    if not is_real or not minimum <= float(value) <= maximum:
        raise ValueError(f"`{name}` is {value!r}. Give a number from {minimum:g} to {maximum:g}.")
    return float(value)
