"""The nuisance model of clustered or weighted rows: all variation, and that within clusters."""

from dataclasses import replace

import numpy as np

from depstat.backend import IntArray
from depstat.conditioning.adjustment import (
    MIN_EXACT_VARIANCE,
    Adjustment,
    NuisanceModel,
    apply_weights,
)
from depstat.conditioning.projection import Projection
from depstat.conditioning.regression.joint_model import build_leading_features
from depstat.conditioning.series.autoregression import compute_innovations
from depstat.conditioning.transformations import (
    has_few_ties,
    replace_columns,
    standardize_values,
    subtract_stratum_means,
)
from depstat.data import Sample, Variable
from depstat.data.column import Levels, find_levels
from depstat.data.design import INDEPENDENT_ROWS

MIN_VARYING_SHARE = 0.05  # of the rows, for a variable to vary within clusters
MIN_WITHIN_DF_SHARE = 0.2  # of the rows, which the clusters' means must leave
MAX_IMBALANCE = 0.2  # of the variance between clusters that independent rows would have
MAX_INNOVATION_SHARE = 0.8  # of a panel's variance, for a separate test of its innovations


def fit_cluster_model(fit_base_model: NuisanceModel, sample: Sample) -> list[Adjustment]:
    (base,) = fit_base_model(sample.with_design(INDEPENDENT_ROWS))
    design, adjustments = sample.x.design.take(base.order), [base]
    if design.clusters is not None:
        clusters = find_levels(design.clusters)
        adjustments = [base := replace(base, blocks=clusters.codes)]
        first_rows = base.order[clusters.get_representative_indices()][clusters.codes]
        varies = all(
            any((c.data[first_rows] != c.data[base.order]).mean() > MIN_VARYING_SHARE for c in side)
            for side in (sample.x.columns, sample.y.columns)
        )
        # A cluster's mean contains the future of a lagged response (Nickell 1981).
        varies &= not design.lagged_responses
        if varies and (within := _add_factor(base.projection, clusters)) is not base.projection:
            sides = sample.x.permute(base.order), sample.y.permute(base.order)
            is_blocked = any(is_balanced(side, clusters) for side in sides)
            adjustments = [replace(base, is_tested=not is_blocked)]
            base = replace(base, projection=within)
            base = replace(base, min_variance=MIN_EXACT_VARIANCE)
            # Informative sampling makes the unweighted means of x and y dependent.
            is_weighted = design.sample_weights is not None
            adjustments += [base] if is_weighted else _list_within_adjustments(base, design.times)
    return apply_weights(adjustments, design)


def is_balanced(variable: Variable, clusters: Levels) -> bool:
    """Return whether the clusters have the same mix of values, as matched pairs and blocks do."""
    features = build_leading_features(variable)
    between = np.mean((features - Projection(clusters).compute_residuals(features)) ** 2)
    return between < MAX_IMBALANCE * len(clusters.counts) / variable.n


def _add_factor(projection: Projection, factor: Levels) -> Projection:
    extended = projection.add_factor(factor)
    is_usable = extended and extended.residual_df > MIN_WITHIN_DF_SHARE * projection.n
    return extended if extended and is_usable else projection


def _list_within_adjustments(base: Adjustment, times: IntArray | None) -> list[Adjustment]:
    """Return the variation within clusters, and a persistent panel's innovations."""
    if times is not None:  # common shocks may be large only relative to that variation
        base = replace(base, projection=_add_factor(base.projection, find_levels(times)))
    adjustments = [base]
    if all(len(variable.columns) == 1 for variable in base.variables):
        # Deviations resolve more than ranks do, but their spread varies along a cluster.
        deviations = [subtract_stratum_means(v, base.projection) for v in base.variables]
        adjustments.append(replace(base, variables=deviations, is_linear=True))
    if times is None or base.blocks is None:
        return adjustments
    order = np.lexsort((times, base.blocks))
    starts, innovations = np.flatnonzero(np.diff(base.blocks[order], prepend=-1)), []
    for variable in base.variables:
        filtered = {}
        for column in filter(has_few_ties, variable.columns):
            series = base.projection.compute_residuals(standardize_values(column))[order]
            residuals = compute_innovations(series, starts)
            if residuals.var() < MAX_INNOVATION_SHARE * series.var():
                filtered[column] = residuals[np.argsort(order)]
        if not filtered:
            return adjustments
        innovations.append(replace_columns(variable, filtered))
    return [*adjustments, replace(base, variables=innovations)]
