"""Patterns that return the arguments of `independence_test`, such as `given` and `cluster`."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from depstat.data import Sample, read_sample
from depstat.data.design_arguments import DesignArguments
from depstat.power.patterns import Pattern, UserPattern
from depstat.validation import UntestableError, format_choices

DESIGN_KEYS = ("cluster", "time", "sample_weight", "detrend", "period")
KEYS = ("x", "y", "given", *DESIGN_KEYS)


@dataclass(frozen=True)
class DesignPattern:
    """A function that returns a dict. It defines `n`, which may count rows, clusters or periods.

    Pairing x with the y of another replicate would also remove their dependence on `given` and
    on the design, so only the test's own p-value is a valid null here.
    """

    source: UserPattern

    @property
    def name(self) -> str:
        return self.source.name

    def draw_sample(self, rng: np.random.Generator, n: int, noise: float) -> Sample:
        """Draw one replicate, and read it as `independence_test` does."""
        arguments = self.source.call_function(rng, n, noise)
        call = self.source.describe_call(n, noise)
        if not isinstance(arguments, Mapping):
            raise ValueError(
                f"{call} returned a {type(arguments).__name__}, but a dict in another call. "
                "Return the same type from every call."
            )
        for key in arguments:
            if key not in KEYS:
                raise ValueError(f"{call} returned the key {key!r}. {format_choices(key, KEYS)}")
        for key in ("x", "y"):
            if arguments.get(key) is None:
                raise ValueError(f"{call} returned no `{key}`. Return both `x` and `y`.")
        for key, value in arguments.items():
            if isinstance(value, str):
                raise ValueError(
                    f"{call} returned the text {value!r} as `{key}`. Return the values themselves."
                )
        design = {key: arguments[key] for key in DESIGN_KEYS if key in arguments}
        design.setdefault("time", None)  # a date index implies `time`
        x, y, given = arguments["x"], arguments["y"], arguments.get("given")
        try:
            return read_sample(x, y, given, design_arguments=DesignArguments(**design))
        except UntestableError:
            raise
        except (TypeError, ValueError) as error:
            raise ValueError(f"{call} returned invalid arguments. {error}") from error

    def estimate_row_count(self, n: int, noise: float) -> float:
        """Return the mean number of complete rows over ten replicates, and at least 1."""
        rng, row_count = np.random.default_rng(0), 0
        for _ in range(10):
            with suppress(UntestableError):
                row_count += self.draw_sample(rng, n, noise).n
        return max(row_count / 10, 1.0)


def detect_design(pattern: Pattern, n: int, noise: float) -> Pattern | DesignPattern:
    """Call a user's function once, and return a `DesignPattern` if it returns a dict."""
    if isinstance(pattern, UserPattern):
        result = pattern.call_function(np.random.default_rng(0), n, noise)
        if isinstance(result, Mapping):
            return DesignPattern(pattern)
    return pattern
