"""Validation of scalar arguments, and warnings that are attributed to the caller."""

import os
import warnings
from collections.abc import Collection
from difflib import get_close_matches
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from depstat.backend import Seed

PACKAGE_DIRECTORY = str(Path(__file__).parent) + os.sep


class UntestableError(ValueError):
    """The values of some columns rule out their test. A screen notes it, and continues."""


def format_choices(value: object, choices: Collection[Any]) -> str:
    """Return a sentence that lists `choices`, starting with the closest match to `value`."""
    names = [str(choice) for choice in choices]
    by_key = {name.casefold(): name for name in names}
    close = get_close_matches(str(value).casefold(), by_key, n=1)
    hint = f"Did you mean {by_key[close[0]]!r}? " if close else ""
    more = f" and {len(names) - 40} more" if len(names) > 40 else ""
    return f"{hint}Choose from {', '.join(map(repr, names[:40]))}{more}."


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(
            f"`{name}` is {value!r}, which is unknown. {format_choices(value, choices)}"
        )


def check_count(name: str, value: Any, minimum: int, maximum: int) -> int:
    """Return `value` as an int, taking 1e4 for 10,000."""
    is_integer = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not is_integer or not minimum <= int(value) <= maximum:
        raise ValueError(f"`{name}` is {value!r}. Give an integer from {minimum:,} to {maximum:,}.")
    return int(value)


def check_fraction(name: str, value: Any, example: float) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(
            f"`{name}` is {value!r}. Give a number strictly between 0 and 1, such as {example}."
        )
    return float(value)


def as_generator(rng: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"`rng` is {rng!r}, which cannot seed a generator. "
            "Give a non-negative integer, a numpy Generator or None."
        ) from error


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Emit a warning that is attributed to the first stack frame outside the package."""
    warnings.warn(message, category, skip_file_prefixes=(PACKAGE_DIRECTORY,))
