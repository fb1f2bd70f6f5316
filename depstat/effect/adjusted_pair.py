"""Two ordered columns after the adjustment of a plan, for describing and drawing their relation."""

from dataclasses import dataclass

import numpy as np

from depstat.backend import FloatArray, IntArray
from depstat.conditioning.adjustment import Adjustment
from depstat.conditioning.projection import Projection, Rows
from depstat.conditioning.transformations import build_residual_column
from depstat.data import Column
from depstat.measures import Spearman
from depstat.planning import AnalysisPlan
from depstat.planning.correlation import fit_regressor_scores


@dataclass(frozen=True, eq=False)
class AdjustedPair:
    """The user's x and y, or their residuals, in the row order `rows`."""

    x: Column
    y: Column
    rows: Rows
    weights: FloatArray | None = None
    projection: Projection | None = None
    blocks: IntArray | None = None

    def compute_residuals(self, values: FloatArray) -> FloatArray:
        """Remove from a function of x or y what the plan adjusts for, or else its mean."""
        if (projection := self.projection) is None:
            return values - self.average_rows(values)
        residuals = projection.fit_residuals(values[:, None].__getitem__, 1)(slice(None))
        roots = projection.root_weights
        return (residuals if roots is None else residuals / roots)[:, 0]

    def average_rows(self, values: FloatArray) -> float:
        if self.weights is None:
            return float(values.sum()) / len(values)
        return float(values @ self.weights / self.weights.sum())


def build_adjusted_pair(
    plan: AnalysisPlan, adjustment: Adjustment | None = None
) -> AdjustedPair | None:
    """Return the pair, or None unless both variables have an order and vary after the adjustment.

    `adjustment` must have the user's orientation. The default is the plan's first tested one.
    """
    sample, design = plan.sample, plan.sample.x.design
    if sample.is_constant or not (sample.x.has_order and sample.y.has_order):
        return None
    (x,), (y,) = sample.x.columns, sample.y.columns
    if plan.route == "rows":
        return AdjustedPair(x, y, slice(None), design.freq_weights)
    if plan.route == "fixed_regressor":
        scores, weights = fit_regressor_scores(Spearman(), plan)[0], design.sample_weights
        response = scores.y if weights is None else scores.y / np.sqrt(weights / weights.mean())
        residuals = build_residual_column(x if plan.is_y_regressor else y, response)
        x, y = (residuals, y) if plan.is_y_regressor else (x, residuals)
        return None if scores.is_degenerate else AdjustedPair(x, y, slice(None), weights)
    if adjustment is None:
        adjustment = plan.restore_orientation(next(a for a in plan.adjustments if a.is_tested))
    if adjustment.is_degenerate:
        return None
    (x,), (y,) = (variable.columns for variable in adjustment.variables)
    weights = design.take(adjustment.order).sample_weights
    return AdjustedPair(x, y, adjustment.order, weights, adjustment.projection, adjustment.blocks)
