"""Patterns of dependence to simulate."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, override

__lazy_modules__ = ["pandas"]

import numpy as np
import pandas as pd

from depstat.backend import FloatArray, Seed
from depstat.validation import as_generator, check_count, format_choices

MAX_ROWS = 10**7
type Replicate = tuple[Any, Any] | Mapping[str, Any]
type PatternLike = str | Callable[[int, float, np.random.Generator], Replicate]


class Pattern(ABC):
    name: str

    @abstractmethod
    def draw(
        self, rng: np.random.Generator, replicate_count: int, n: int, noise: float
    ) -> tuple[Any, Any]:
        """Return `replicate_count` samples of x, and of y."""


@dataclass(frozen=True)
class Curve(Pattern):
    """x is uniform on [0, 1], and y is `f(x)`, perhaps of random sign, plus Gaussian noise."""

    name: str
    f: Callable[[FloatArray], FloatArray]
    scale: float
    has_random_sign: bool = False

    @override
    def draw(
        self, rng: np.random.Generator, replicate_count: int, n: int, noise: float
    ) -> tuple[Any, Any]:
        x = rng.random((replicate_count, n))
        y = self.f(x)
        if self.has_random_sign:
            y = y * (2 * rng.integers(2, size=x.shape, dtype=np.int8) - 1)
        return x, y + noise * self.scale * rng.standard_normal(x.shape)

    def oracle(self, x: FloatArray, y: FloatArray) -> FloatArray:
        """Correlate y with f(x) along the last axis; their squares, if the sign is random."""
        a, b = self.f(x), y
        if self.name == "independent":
            a = x
        elif self.has_random_sign:
            a, b = a * a, b * b
        a, b = (v - v.mean(axis=-1, keepdims=True) for v in (a, b))
        return np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b) + 1e-300)


class GaussianPair(Pattern):
    """Its maximal correlation is `correlation`."""

    def __init__(self, correlation: float) -> None:
        self.name, self._correlation = f"maximal correlation {correlation:g}", correlation

    @override
    def draw(
        self, rng: np.random.Generator, replicate_count: int, n: int, noise: float
    ) -> tuple[Any, Any]:
        return correlate_normals(rng.standard_normal((2, replicate_count, n)), self._correlation)


def correlate_normals(normals: FloatArray, correlation: float) -> tuple[FloatArray, FloatArray]:
    return normals[0], correlation * normals[0] + np.sqrt(1 - correlation**2) * normals[1]


@dataclass(frozen=True)
class UserPattern(Pattern):
    name: str
    function: Callable[[int, float, np.random.Generator], Any]

    @override
    def draw(
        self, rng: np.random.Generator, replicate_count: int, n: int, noise: float
    ) -> tuple[Any, Any]:
        results = (self.call_function(rng, n, noise) for _ in range(replicate_count))
        xs, ys = zip(*(self.check_pair(result, n, noise) for result in results), strict=True)
        return xs, ys

    def describe_call(self, n: int, noise: float) -> str:
        return f"The pattern `{self.name}`, called with n={n} and noise={noise:g},"

    def call_function(self, rng: np.random.Generator, n: int, noise: float) -> Any:
        try:
            return self.function(n, noise, rng)
        except Exception as error:
            raise ValueError(
                f"{self.describe_call(n, noise)} raised {error!r}. It must accept (n, noise, rng) "
                "for every n and noise of the study."
            ) from error

    def check_pair(self, result: Any, n: int, noise: float) -> tuple[Any, Any]:
        call = self.describe_call(n, noise)
        remedy = (
            "Return x and y, each with n complete rows, or a dict of `x`, `y` and further "
            "arguments of `independence_test`, such as `given` or `cluster`."
        )
        if isinstance(result, Mapping):
            raise ValueError(
                f"{call} returned a dict, but a pair in another call. "
                "Return the same type from every call."
            )
        try:
            x, y = result
            lengths = len(x), len(y)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{call} did not return two columns. {remedy}") from error
        if lengths != (n, n):
            raise ValueError(f"{call} returned {lengths[0]} and {lengths[1]} rows. {remedy}")
        if any(pd.isna(np.asarray(values)).any() for values in (x, y)):
            raise ValueError(f"{call} returned NaN or missing values. {remedy}")
        return x, y


def _evaluate_cubic(x: FloatArray) -> FloatArray:
    t = x - 1 / 3
    return (80 * t * t - 12) * t


def _evaluate_bell(x: FloatArray) -> FloatArray:
    return np.exp(-50 * (x - 0.5) ** 2) / (0.1 * np.sqrt(2 * np.pi))


CURVES = {
    curve.name: curve
    for curve in (
        Curve("linear", lambda x: x, 1),
        Curve("quadratic", lambda x: 4 * (x - 0.5) ** 2, 1),
        Curve("cubic", _evaluate_cubic, 10),
        Curve("sine", lambda x: np.sin(3 * np.pi * x), 3),
        Curve("fourth_root", lambda x: np.sqrt(np.sqrt(x)), 1),
        Curve("circle", lambda x: np.sqrt(1 - (2 * x - 1) ** 2), 1 / 4, has_random_sign=True),
        Curve("step", lambda x: (x > 0.5) * 1.0, 5),
        Curve("cosine", lambda x: np.cos(3 * np.pi * x), 3),
        Curve("bell", _evaluate_bell, 4),
        Curve("two_waves", lambda x: np.sin(3 * np.pi * x), 1 / 3, has_random_sign=True),
        Curve("log", np.log, 4),
        Curve("fast_sine", lambda x: np.sin(16 * np.pi * x), 1),
        Curve("independent", np.zeros_like, 1),
    )
}
PATTERNS = tuple(CURVES)[:7]
"""The seven patterns of the power study in Mary et al. (2019)."""


def as_pattern(pattern: PatternLike, argument: str, name: str | None = None) -> Pattern:
    if callable(pattern):
        return UserPattern(name or getattr(pattern, "__name__", type(pattern).__name__), pattern)
    if isinstance(pattern, str) and pattern in CURVES:
        return CURVES[pattern]
    raise ValueError(
        f"`{argument}` has {pattern!r}, which is not a pattern. {format_choices(pattern, CURVES)} "
        "A function `f(n, noise, rng)` that returns x and y is also accepted."
    )


def check_noise(noise: Any) -> float:
    if isinstance(noise, bool) or not isinstance(noise, Real) or not 0 <= float(noise) < np.inf:
        raise ValueError(f"`noise` is {noise!r}. Give a finite number that is 0 or more.")
    return float(noise)


def simulate(pattern: PatternLike, n: int, noise: float = 1.0, rng: Seed = None) -> Any:
    """Draw one sample of a pattern.

    Parameters
    ----------
    pattern : str or callable
        One of `PATTERNS`; one of "cosine", "bell", "two_waves", "log", "fast_sine" and
        "independent"; or a function ``f(n, noise, rng)`` that returns x and y. For a conditional,
        clustered, weighted or time-series study, the function returns a dict of arguments of
        `independence_test`: `x`, `y`, and any of `given`, `cluster`, `time`, `sample_weight`,
        `detrend` and `period`.
    n : int
        The number of rows. A function that returns a dict may use it as another size, such as
        the number of clusters.
    noise : float
        The standard deviation of the noise in y, in units of the pattern's own scale.
    rng : int, Generator or None
        Seeds the sample.

    Returns
    -------
    tuple of (x, y), or dict
        The sample: two arrays of shape (n,), or what the function returned.

    Examples
    --------
    >>> x, y = simulate("linear", 5, noise=0, rng=1)
    >>> bool((x == y).all())
    True
    """
    n, noise = check_count("n", n, 1, MAX_ROWS), check_noise(noise)
    source, generator = as_pattern(pattern, "pattern"), as_generator(rng)
    if isinstance(source, UserPattern):
        result = source.call_function(generator, n, noise)
        return result if isinstance(result, Mapping) else source.check_pair(result, n, noise)
    xs, ys = source.draw(generator, 1, n, noise)
    return xs[0], ys[0]
