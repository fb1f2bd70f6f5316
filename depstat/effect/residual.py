"""The maximal correlation of residual features: for designs and for most kinds of `given`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from depstat.backend import FloatArray, IntArray
from depstat.conditioning.residuals import ResidualFeatures
from depstat.data.copies import find_copies
from depstat.data.strata import MIN_STRATUM_ROWS
from depstat.effect.crossfit import cross_fit
from depstat.effect.interval import (
    CrossFit,
    Effect,
    Transformations,
    build_zero_effect,
    scatter_transformations,
)
from depstat.features.bands import BandedFeatureMap
from depstat.features.basis import Basis, Features, FeatureWeights
from depstat.features.whitening import orthonormalize_columns
from depstat.planning import AnalysisPlan

MAX_ROWS = 200_000  # give a standard error of 0.002
FEATURE_COUNT = 14  # the first five bands; residuals cannot resolve rougher relations
MIN_ROWS_PER_FEATURE = 10
GROUP_COUNT = 3  # of a modifier: enough for a change of sign in either direction
MIN_MODIFIER_Z = 3.5  # a p-value of 0.02 for the largest of 40 modifiers
MIN_FOLDED_STRATA = 50  # fewer strata are large, so that their residuals are nearly independent
MIN_RESIDUAL_SD = 0.45  # a direction with less variation is mostly regression error


def estimate_residual_effect(plan: AnalysisPlan, alpha: float, lower_alpha: float) -> Effect:
    """Correlate residual features: pooled, or as a root mean square over groups that differ."""
    sample, n = plan.sample, plan.sample.n
    if sample.is_constant or (adjustment := plan.adjustments[0]).is_degenerate:
        return build_zero_effect(n, high=1.0)
    # Rough features of rounded values are rough functions of `given`, which both sides can share.
    is_rounded = all(len(v.levels.counts) < n / 10 for v in (sample.x, sample.y))
    feature_map = BandedFeatureMap(4 if is_rounded else FEATURE_COUNT)
    residuals = ResidualFeatures(adjustment, feature_map.get_features)
    projection, blocks, rows = adjustment.projection, adjustment.blocks, np.arange(n)
    if blocks is None:
        # The residuals of a small stratum are negatively correlated, so its rows share a fold.
        copies, strata = find_copies(plan.oriented.sample), projection.factor
        blocks = rows
        if copies is not None:  # each row takes the index of its first copy
            codes = copies.codes[adjustment.order]
            blocks = np.unique(codes, return_index=True)[1][codes]
        blocks = strata.codes if len(strata.counts) >= MIN_FOLDED_STRATA else blocks
    if n > MAX_ROWS and blocks.max() >= MIN_FOLDED_STRATA:
        priorities = np.random.default_rng(2).permutation(blocks.max() + 1)[blocks]
        rows = np.flatnonzero(priorities <= np.partition(priorities, MAX_ROWS)[MAX_ROWS])
    x, y = residuals.take(rows)
    arrays = x, y, projection.leverages[rows], blocks[rows]
    if (fit := _cross_fit_residuals(arrays, residuals.weights)) is None:
        return build_zero_effect(n, high=1.0)
    if sample.x.design.is_exchangeable:
        groups = _split_by_modifier(x[:, 0] * y[:, 0], adjustment.take_modifiers(rows))
        parts = ([values[k] for values in arrays] for k in groups if len(k) >= MIN_STRATUM_ROWS)
        group_fits = (_cross_fit_residuals(part, residuals.weights) for part in parts)
        fit = _combine_heterogeneous_fits(fit, [f for f in group_fits if f])
    roots = projection.root_weights
    roots = None if roots is None else roots[rows]
    get_values = partial(_unweight, fit.get_transformations, roots)
    scatter = partial(scatter_transformations, get_values, adjustment.order[rows], n)
    effect = fit.build_effect(alpha, lower_alpha)
    low = max(0.0, effect.low - adjustment.bias_bound / n**0.5)
    restored = plan.restore_orientation(adjustment)
    return replace(effect, low=low, get_transformations=scatter, adjustment=restored)


def _unweight(
    get_transformations: Transformations, root_weights: FloatArray | None
) -> tuple[FloatArray, FloatArray]:
    (f, g), scales = get_transformations(), 1 if root_weights is None else root_weights[:, 0]
    return f / scales, g / scales


def _split_by_modifier(products: FloatArray, modifiers: FloatArray) -> list[IntArray]:
    """Group the rows by the modifier along which `products` vary, if they vary significantly."""
    centered = modifiers - modifiers.mean(axis=0)
    products = products - products.mean()
    z = abs(products @ centered) / np.sqrt(products**2 @ centered**2 + 1e-9)
    if z.max() < MIN_MODIFIER_Z:
        return []
    modifier = modifiers[:, z.argmax()]
    edges = np.unique(np.quantile(modifier, np.arange(1, GROUP_COUNT) / GROUP_COUNT))
    codes = np.searchsorted(np.union1d(edges[edges < modifier.max()], modifier.min()), modifier)
    return [np.flatnonzero(codes == code) for code in np.unique(codes)]


def _combine_heterogeneous_fits(pooled: CrossFit, fits: list[CrossFit]) -> CrossFit:
    """Return the root mean square of `fits` if it exceeds `pooled` beyond sampling error."""
    if len(fits) < 2:
        return pooled
    weights = np.array([fit.n for fit in fits]) / pooled.n
    values = [(fit.held_out, fit.in_sample, fit.standard_error) for fit in fits]
    held_out, in_sample, errors = np.array(values).T
    mean_square = max(weights @ (held_out * np.abs(held_out)), 0)
    if mean_square <= max(pooled.held_out, 0) ** 2 + 4 * len(fits) * pooled.standard_error**2:
        return pooled
    return replace(
        pooled,
        held_out=float(np.sqrt(mean_square)),
        in_sample=float(np.sqrt(weights @ in_sample**2)),
        standard_error=1.2 * np.sqrt(weights**2 @ errors**2),
    )


def _cross_fit_residuals(
    arrays: Sequence[FloatArray], weights: tuple[FeatureWeights, FeatureWeights]
) -> CrossFit | None:
    x, y, leverage, clusters = arrays
    n, sides = len(x), []
    for residuals, side_weights in zip((x, y), weights, strict=True):
        # A root of the covariance matrix has the same inner products, and only p rows.
        variances, axes = np.linalg.eigh(residuals.T @ residuals / n)
        root = (axes * np.sqrt(variances.clip(0))).T
        directions, kept = orthonormalize_columns(root, MIN_RESIDUAL_SD)
        # Features that span most of the residuals would reproduce the regression's own errors.
        count = max(FEATURE_COUNT, n // MIN_ROWS_PER_FEATURE)
        directions, kept = directions[:, :count], kept[:count]
        if not len(kept):
            return None
        whitening = np.zeros(directions.shape)
        whitening[kept] = np.linalg.inv(directions.T @ root[:, kept])
        bands = side_weights.profiles[:, kept]
        bands = bands[bands.any(axis=1)]
        band_weights = FeatureWeights(bands, np.ones(len(bands)))
        basis = Basis.from_values(np.ones(n, int), residuals @ whitening, band_weights)
        sides.append(Features(np.arange(n), basis))
    fit = cross_fit(sides[0], sides[1], clusters=clusters)
    # The regression removes degrees of freedom in proportion to the leverage.
    return replace(fit, standard_error=fit.standard_error / np.sqrt(1 - leverage.mean()))
