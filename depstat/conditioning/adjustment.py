"""The fitted form of every nuisance model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from depstat.backend import FloatArray, IntArray
from depstat.conditioning.projection import Projection, Rows
from depstat.data import Sample, Variable
from depstat.data.column import compute_canonical_order
from depstat.data.design import Design

MIN_REGRESSION_VARIANCE = 0.1  # a residual feature with less is mostly regression error
MIN_EXACT_VARIANCE = 1e-3  # after removing the means of exact strata, less is binning error


@dataclass(frozen=True, eq=False)
class Adjustment:
    """What to remove from the features of x and y. Every array is in the row order `order`."""

    variables: list[Variable]
    """x and y, with residuals instead of the columns that have few ties."""
    projection: Projection
    order: IntArray
    group_codes: IntArray
    """Groups of rows in which the features have about constant variance."""
    build_modifiers: Callable[[Rows], FloatArray] | None = None
    """Returns the functions of `given` along which the dependence may change."""
    bias_bound: float = 0.0
    """Bounds the confounding that remains, in standard errors."""
    is_determined: bool = False
    """Whether `given` determines x or y, which makes them conditionally independent."""
    blocks: IntArray | None = None
    """The independent block of each row, or None if the rows are independent."""
    min_variance: float = MIN_REGRESSION_VARIANCE
    """The smallest variance of a residual feature that is scaled back to 1."""
    is_linear: bool = False
    """Whether only the normal scores of an ordered variable are valid features."""
    is_tested: bool = True
    """False if only the estimate needs it, because another adjustment has all its evidence."""
    has_own_past: bool = False
    """Whether the variables are series from which their own past is not removed."""
    stratum_count: int = 1
    """The fixed effects of `given`, as opposed to those of a season."""

    @property
    def is_degenerate(self) -> bool:
        return self.is_determined or any(variable.is_constant for variable in self.variables)

    def take_modifiers(self, rows: Rows) -> FloatArray:
        if self.build_modifiers is None:
            return np.zeros((len(self.order[rows]), 1))
        return self.build_modifiers(rows)


class NuisanceModel(Protocol):
    def __call__(self, sample: Sample, /) -> list[Adjustment]:
        """Return alternative adjustments in one row order. The estimate uses the first."""


def apply_weights(adjustments: list[Adjustment], design: Design) -> list[Adjustment]:
    """Apply any survey weights of `design`, whose rows must be in the adjustments' order."""
    if (weights := design.sample_weights) is None:
        return adjustments
    return [replace(a, projection=a.projection.reweight(weights)) for a in adjustments]


def fit_intercept_model(sample: Sample) -> list[Adjustment]:
    order = compute_canonical_order(sample.x, sample.y)
    variables = [variable.permute(order).nonconstant for variable in (sample.x, sample.y)]
    projection = Projection.for_intercept(sample.n)
    return [Adjustment(variables, projection, order, projection.factor.codes)]
