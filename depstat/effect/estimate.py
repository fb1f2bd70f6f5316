"""The maximal correlation of a sample: unconditional, or the largest over strata."""

from dataclasses import replace
from functools import partial
from math import atanh, log, sqrt

import numpy as np

from depstat.backend import FloatArray
from depstat.data import Sample, Variable
from depstat.data.column import Levels
from depstat.data.copies import estimate_design_effect, find_copies, mark_rare_levels
from depstat.data.design import MIN_RELIABLE_CLUSTERS
from depstat.data.strata import MIN_STRATUM_ROWS, REGRESSION_POLICY, Conditioning
from depstat.effect.conservative import compute_conservative_interval
from depstat.effect.crossfit import cross_fit
from depstat.effect.interval import CrossFit, Effect, build_zero_effect, scatter_transformations
from depstat.effect.jumps import build_piecewise_features, find_jumps
from depstat.effect.regressor import estimate_regressor_effect
from depstat.effect.residual import estimate_residual_effect
from depstat.effect.spectral import refine_effect
from depstat.features.bands import BandedFeatureMap
from depstat.features.ranks import get_rank_cells
from depstat.inference import wide
from depstat.planning import AnalysisPlan, plan_analysis

MAX_COMPONENTS = 128  # whitening the features of more columns takes seconds
ROWS_PER_COMPONENT = 60
MAX_SELECTION_PVALUE = 1e-3  # below it, selecting a pair biases its estimate little
MAX_UNSHRUNK_STRATA = 3  # the largest of more estimates is biased by over a standard error


def estimate_effect(
    plan: AnalysisPlan, conf_level: float, *, conservative: bool = False, n_lower_limits: int = 1
) -> Effect:
    """Estimate the maximal correlation, with a lower limit adjusted for `n_lower_limits`."""
    alpha = 1 - conf_level
    return _estimate_plan(plan, alpha, alpha / n_lower_limits, conservative)


def estimate_pooled_effect(plan: AnalysisPlan, conf_level: float) -> Effect:
    """Correlate the residual features, which is comparable between all kinds of conditions."""
    if plan.route == "fixed_regressor":
        return estimate_effect(plan, conf_level)
    return estimate_residual_effect(plan, 1 - conf_level, 1 - conf_level)


def _estimate_plan(
    plan: AnalysisPlan, alpha: float, lower_alpha: float, conservative: bool
) -> Effect:
    if plan.sample.is_constant:
        return build_zero_effect(len(plan.sample.x.columns[0].data), high=0.0)
    sample = plan.oriented.sample
    conditioning = _select_large_strata(sample)
    if conservative and not (
        sample.x.design.is_exchangeable and (conditioning or not sample.given)
    ):
        raise ValueError(
            '`interval="conservative"` requires independent, unweighted rows, and any `given` to '
            f"define strata of {MIN_STRATUM_ROWS} rows or more. Use the default interval."
        )
    if plan.route == "rows":
        effect = _estimate_unconditional(sample.x, sample.y, alpha, lower_alpha, conservative)
    elif plan.route == "fixed_regressor":
        effect = estimate_regressor_effect(plan, alpha, lower_alpha)
    elif conditioning:
        effect = _estimate_max_over_strata(sample, conditioning, alpha, lower_alpha, conservative)
    else:
        effect = estimate_residual_effect(plan, alpha, lower_alpha)
    return replace(effect, get_transformations=partial(_restore_orientation, plan, effect))


def _restore_orientation(plan: AnalysisPlan, effect: Effect) -> tuple[FloatArray, FloatArray]:
    """Return f and g for the user's x and y, with f increasing on the whole."""
    f, g = effect.get_transformations()
    f, g = (g, f) if plan.oriented.is_swapped else (f, g)
    adjustment = effect.adjustment
    x, rows = (adjustment.variables[0], adjustment.order) if adjustment else (plan.sample.x, ...)
    ranks = x.columns[0].levels.codes
    return (-f, -g) if np.nansum(f[rows] * (ranks - ranks.mean())) < 0 else (f, g)


def _select_large_strata(sample: Sample) -> Conditioning | None:
    """Return the strata of `given`, if they are large and each has a design of its own."""
    design = sample.x.design
    if sample.given is None or design.times is not None:
        return None
    conditioning = REGRESSION_POLICY.build_conditioning(sample.given)
    is_usable = conditioning.has_large_strata and (
        design.clusters is None
        or all(
            len(np.unique(design.clusters[rows])) >= MIN_RELIABLE_CLUSTERS
            for rows in conditioning.split_indices()
            if len(rows) >= MIN_STRATUM_ROWS
        )
    )
    return conditioning if is_usable else None


def _estimate_unconditional(
    x: Variable, y: Variable, alpha: float, lower_alpha: float, conservative: bool
) -> Effect:
    sample = Sample(x, y)
    if max(len(x.columns), len(y.columns)) > MAX_COMPONENTS and x.n >= wide.MIN_ROWS:
        return _estimate_wide(sample.expand_rows(), alpha, lower_alpha, conservative)
    get_features = BandedFeatureMap().get_features
    copies = find_copies(sample)
    fit = cross_fit(get_features(x), get_features(y), x.design, copies=copies)
    is_univariate = len(x.columns) == len(y.columns) == 1
    if is_univariate and fit.held_out > 3 * fit.standard_error:
        fit = _refit_with_jumps(fit, x, y, copies).correct_binning((_is_binned(x), _is_binned(y)))
    if fit.in_sample > 0.5 and _is_deterministic(x, y):
        fit = replace(fit, held_out=1.0, in_sample=1.0, standard_error=fit.n**-0.5)
    effect = fit.build_effect(alpha, lower_alpha)
    if not conservative:
        a, b = x.columns[0], y.columns[0]
        arguments = a, b, alpha, lower_alpha, estimate_design_effect(sample)
        return refine_effect(effect, *arguments) if is_univariate else effect
    low = compute_conservative_interval(x, y, lower_alpha)[0]
    high = compute_conservative_interval(x, y, alpha)[1]
    return replace(effect, low=min(low, effect.estimate), high=max(high, effect.estimate))


def _estimate_wide(sample: Sample, alpha: float, lower_alpha: float, conservative: bool) -> Effect:
    """Return the larger estimate: of the principal components, or of a clearly related pair."""
    count = int(np.clip(sample.n // ROWS_PER_COMPONENT, wide.COMPONENT_COUNT, MAX_COMPONENTS))
    reduced, pair = (
        wide.reduce_sample(sample, count),
        wide.find_best_pair(sample, estimate_design_effect(sample)),
    )
    sides = [(reduced.x, reduced.y)]
    if pair.pvalue < MAX_SELECTION_PVALUE:
        sides.append((Variable((pair.x,)), Variable((pair.y,))))
    arguments = alpha, lower_alpha / len(sides), conservative
    effects = [_estimate_unconditional(x, y, *arguments) for x, y in sides]
    # Directions that were not searched may have any correlation.
    return replace(max(effects, key=lambda effect: effect.estimate), high=1.0)


def _is_binned(variable: Variable) -> bool:
    (column,) = variable.columns
    return len(get_rank_cells(column).counts) < column.n_levels


def _refit_with_jumps(fit: CrossFit, x: Variable, y: Variable, copies: Levels | None) -> CrossFit:
    """Return the fit with discontinuous transformations, if it is better on held-out rows."""
    margin = fit.standard_error * (1 - fit.held_out**2)  # for having searched all rows
    for _ in range(2):  # the jumps of each side are clearer once the other side has its own
        f, g = fit.get_transformations()
        jumps = find_jumps(x.columns[0], g), find_jumps(y.columns[0], f)
        if not any(jumps):
            break
        a, b = (
            build_piecewise_features(v.columns[0], j) if j else BandedFeatureMap().get_features(v)
            for v, j in zip((x, y), jumps, strict=True)
        )
        if (candidate := cross_fit(a, b, copies=copies)).held_out <= fit.held_out + margin:
            break
        margin = 0
        # The position of a jump is fitted on all rows, and has an error of its own.
        fit = replace(candidate, standard_error=1.4 * candidate.standard_error)
    return fit


def _is_deterministic(x: Variable, y: Variable) -> bool:
    """Return whether the ranks agree, or replicated levels determine the other variable."""
    a, b = x.levels, y.levels
    if (a.codes == b.codes).all() or (a.codes + b.codes == len(a.counts) - 1).all():
        return True
    pairs = [(v.levels, q) for v, q in ((x, b), (y, a)) if not mark_rare_levels(v).any()]
    return any(
        p.counts.min() > 2 and (q.codes[p.get_representative_indices()][p.codes] == q.codes).all()
        for p, q in pairs
    )


def _estimate_max_over_strata(
    sample: Sample, conditioning: Conditioning, alpha: float, lower_alpha: float, conservative: bool
) -> Effect:
    all_strata = conditioning.split_indices()
    parts = [rows for rows in all_strata if len(rows) >= MIN_STRATUM_ROWS]
    # The largest lower limit is wrong if any is, so only the lower limits need Bonferroni's bound.
    small_strata = [rows for rows in all_strata if 1 < len(rows) < MIN_STRATUM_ROWS]
    is_exchangeable = sample.x.design.is_exchangeable
    small_row_count = sum(map(len, small_strata))
    is_pooled = not conservative and is_exchangeable and small_row_count >= 2 * MIN_STRATUM_ROWS
    has_many_strata = not conservative and len(parts) > MAX_UNSHRUNK_STRATA
    alphas = alpha, lower_alpha / (len(parts) + is_pooled + has_many_strata)
    plans = (plan_analysis(Sample(sample.x.take(rows), sample.y.take(rows))) for rows in parts)
    effects = [_estimate_plan(plan, *alphas, conservative) for plan in plans]
    if has_many_strata:
        effects = [_shrink_effect(e, len(parts[k]), len(parts)) for k, e in enumerate(effects)]
    for strata, is_included in ((small_strata, is_pooled), (all_strata, has_many_strata)):
        if is_included:
            parts.append(np.concatenate(strata))
            plan = plan_analysis(sample.take(parts[-1]), requires_strata=True)
            effect = estimate_residual_effect(plan, *alphas)
            restore = partial(_restore_orientation, plan, effect)
            effects.append(replace(effect, get_transformations=restore))
    index = int(np.argmax([effect.estimate for effect in effects]))
    low = max(effect.low for effect in effects)
    get_values = effects[index].get_transformations
    scatter = partial(scatter_transformations, get_values, parts[index], sample.n)
    return Effect(effects[index].estimate, low, max(effect.high for effect in effects), scatter)


def _shrink_effect(effect: Effect, n: int, stratum_count: int) -> Effect:
    """Shrink an estimate to 0 if the largest of `stratum_count` could reach it by chance."""
    # Fitting the transformations inflates the variance of Fisher's z, most of all on few rows.
    z = atanh(min(effect.estimate, 0.999999)) * sqrt((n - 3) / (2 + 60 / n))
    factor = min(1.0, max(0.0, z - sqrt(2 * log(stratum_count))))
    return replace(effect, estimate=factor * effect.estimate, low=factor * effect.low)
