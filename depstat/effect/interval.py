"""The estimate and confidence interval that a cross-fit implies."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import atanh, exp, log, sqrt, tanh
from typing import Self

import numpy as np
import scipy

from depstat.backend import FloatArray, IntArray
from depstat.conditioning.adjustment import Adjustment

type Transformations = Callable[[], tuple[FloatArray, FloatArray]]
"""Returns f(x) and g(y) for each row, with NaN in the rows that the estimate does not use."""


@dataclass(frozen=True)
class Effect:
    estimate: float
    low: float
    high: float
    get_transformations: Transformations
    adjustment: Adjustment | None = None
    """The residuals of which f and g are functions, if x and y were adjusted."""


def build_zero_effect(n: int, *, high: float) -> Effect:
    return Effect(0.0, 0.0, high, partial(_build_zero_transformations, n))


def _build_zero_transformations(n: int) -> tuple[FloatArray, FloatArray]:
    return np.zeros(n), np.zeros(n)


def scatter_transformations(
    get_transformations: Transformations, rows: IntArray, n: int
) -> tuple[FloatArray, FloatArray]:
    """Return the transformations of a subset at the indices `rows`, among `n` rows of NaN."""
    values = np.full((2, n), np.nan)
    values[:, rows] = get_transformations()
    return values[0], values[1]


@dataclass(frozen=True)
class CrossFit:
    """Correlations of f(x) and g(y), whose biases are about equal and opposite."""

    held_out: float
    in_sample: float
    standard_error: float
    """The standard error of Fisher's z."""
    n: int
    get_transformations: Transformations
    roughness: tuple[float, float] = (0.0, 0.0)
    """The variance of f and of g within cells, if the cells are bins of a smooth function."""

    def correct_binning(self, is_binned: tuple[bool, bool]) -> Self:
        """Undo the attenuation by binning, which matters for many turns or steep jumps."""
        factor = 1 + self._signal_weight * float(np.dot(is_binned, self.roughness)) / 2
        held_out, in_sample = self.held_out * factor, self.in_sample * factor**2
        held_out = min(held_out, max(self.held_out, 0.999))
        return replace(self, held_out=held_out, in_sample=min(in_sample, 1))

    @property
    def _signal_weight(self) -> float:
        """A ramp from 0 to 1, as the held-out correlation grows from 1.5 to 4.5 standard errors."""
        return min(1.0, max(0.0, (_to_fisher_z(self.held_out) / self.standard_error - 1.5) / 3))

    def _interpolate(self, in_sample_weight: float) -> float:
        held_out = max(self.held_out, 0.0)
        return held_out + in_sample_weight * max(self.in_sample - held_out, 0.0)

    def build_effect(self, alpha: float, lower_alpha: float) -> Effect:
        """Return the estimate, and limits with error rates `lower_alpha` / 2 and `alpha` / 2."""
        signal_weight, error = self._signal_weight, self.standard_error
        signed_estimate = self.held_out + signal_weight * (self._interpolate(0.45) - self.held_out)
        estimate = max(float(signed_estimate), 0.0)
        upper_margin, lower_margin = -scipy.special.ndtri([alpha / 2, lower_alpha / 2]) * error
        # Near independence each pair of folds contributes twice, which doubles the variance.
        inflation = sqrt(1.1 + 0.9 * exp(-((_to_fisher_z(estimate) / error) ** 2) / 50))
        # The in-sample bias grows with the number of features, so its effect here is capped.
        cap = _to_fisher_z(self.held_out) + signal_weight**2 * error / 2
        lower_center = min(_to_fisher_z(signed_estimate), cap)
        upper_center = _to_fisher_z(self._interpolate(0.45 + 0.45 * signal_weight**2))
        min_margin = 2 * log(2 / alpha) / self.n  # for outcomes too rare to have been sampled
        low = min(tanh(lower_center - lower_margin * inflation), estimate - min_margin)
        high = max(tanh(upper_center + upper_margin * 1.15), estimate + min_margin)
        return Effect(estimate, max(low, 0.0), min(high, 1.0), self.get_transformations)


def _to_fisher_z(correlation: float) -> float:
    return atanh(min(max(correlation, -1 + 1e-12), 1 - 1e-12))
