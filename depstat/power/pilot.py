"""A population with the margins of a pilot sample and its estimated dependence."""

from functools import cache
from typing import Any, override

__lazy_modules__ = ["pandas"]

import numpy as np
import pandas as pd
import scipy

from depstat.backend import FloatArray, IntArray
from depstat.data import Column, Sample, Variable
from depstat.power.patterns import Pattern, correlate_normals


class PilotPattern(Pattern):
    """Rows of the pilot's x and of its y, paired so that f(x) and g(y) have a given correlation.

    Resampling the pilot's own pairs would treat its sampling error as true dependence.
    Here a Gaussian copula links the two transformations, and nothing else is dependent.
    """

    name = "pilot"

    def __init__(
        self, sample: Sample, transformations: tuple[FloatArray, FloatArray], correlation: float
    ):
        self._margins = [
            _Margin(v, t) for v, t in zip((sample.x, sample.y), transformations, strict=True)
        ]
        normals = np.random.default_rng(0).standard_normal((2, 20_000))

        x, y = self._margins
        f = x.scores[x.to_sorted_indices(normals[0])]

        @cache
        def simulate_correlation(copula_correlation: float) -> float:
            g = y.scores[y.to_sorted_indices(correlate_normals(normals, copula_correlation)[1])]
            return float(f @ g / np.sqrt((f @ f) * (g @ g) + 1e-300))

        def compute_error(copula_correlation: float) -> float:
            # The value at 0 is a control variate for the sampling error of `normals`.
            control = (1 - copula_correlation) * simulate_correlation(0)
            return simulate_correlation(copula_correlation) - control - correlation

        self._copula_correlation = (
            1.0 if compute_error(1) <= 0 else scipy.optimize.brentq(compute_error, 0, 1, xtol=1e-4)
        )

    @override
    def draw(
        self, rng: np.random.Generator, replicate_count: int, n: int, noise: float
    ) -> tuple[Any, Any]:
        normals = correlate_normals(
            rng.standard_normal((2, replicate_count, n)), self._copula_correlation
        )
        x, y = (margin.draw(rng, z) for margin, z in zip(self._margins, normals, strict=True))
        return x, y


class _Margin:
    def __init__(self, variable: Variable, scores: FloatArray) -> None:
        self._variable = variable
        self._rows = np.lexsort((variable.levels.codes, scores))
        self.scores = scores[self._rows]

    def to_sorted_indices(self, normals: FloatArray) -> IntArray:
        n = len(self._rows)
        return np.minimum((scipy.special.ndtr(normals) * n).astype(np.intp), n - 1)

    def draw(self, rng: np.random.Generator, normals: FloatArray) -> Any:
        rows = self._rows[self.to_sorted_indices(normals)]
        columns = [_draw_column(column, rows, rng) for column in self._variable.columns]
        if len(columns) == 1:
            return columns[0]
        return [pd.DataFrame(dict(enumerate(sample))) for sample in zip(*columns, strict=True)]


def _draw_column(column: Column, rows: IntArray, rng: np.random.Generator) -> Any:
    codes, counts, values = column.levels
    if column.kind == "nominal":
        return [pd.Categorical.from_codes(sample, range(len(counts))) for sample in codes[rows]]
    values = values.astype(np.float64)
    if (
        len(counts) < max(10, len(codes) / 4)
        or counts.max() > len(codes) / 10
        or np.isinf(values).any()
    ):
        return values[codes[rows]]
    # A continuous column stays continuous: each value is jittered up to halfway to its neighbours.
    bounds = np.r_[
        1.5 * values[0] - values[1] / 2,
        (values[1:] + values[:-1]) / 2,
        1.5 * values[-1] - values[-2] / 2,
    ]
    bounds -= bounds[len(bounds) // 2]
    return bounds[codes[rows]] + np.diff(bounds)[codes[rows]] * rng.random(rows.shape)
