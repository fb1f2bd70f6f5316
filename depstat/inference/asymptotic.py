"""The distribution of a score when the moments are independent standard normals."""

from functools import cache, lru_cache, partial
from math import prod

import numpy as np
import scipy

from depstat.backend import Array, FloatArray, iter_chunks
from depstat.features.basis import FeatureWeights
from depstat.measures.quadratic_forms import compute_quadratic_form_tail
from depstat.measures.reductions import (
    BayesMixture,
    LargestSingularValue,
    MomentReduction,
    SumOfSquares,
)

MAX_DRAWS = 20_000  # give a relative error of about 3% at any tail probability
SIMULATION_OPERATIONS = 2e9  # about 0.1 s for a table
MAX_OPERATIONS_PER_DRAW = 4e6  # about a second for the 4,000 draws of the smallest table
POOL_SIZE = 2**21  # so that windows seldom overlap, and never in step
MAX_CHEAP_COST = 10**5  # of a reduction, for a table that is faster than a sequential test
DECISIVE_LOG_FACTOR = 37  # its p-value is below 2.2e-16 by Markov's inequality


def compute_pvalue(reduction: MomentReduction, score: float) -> float:
    """Return the probability of a score of at least `score`."""
    if is_analytic(reduction):  # operations on scalars are faster than on arrays of length 1
        return float(compute_pvalues(reduction, np.float64(score)))
    return float(compute_pvalues(reduction, np.array([score]))[0])


def compute_pvalues(reduction: MomentReduction, scores: Array) -> FloatArray:
    if is_analytic(reduction):
        weights = (reduction.x.profiles.T * reduction.y.profiles).ravel()
        quadratic_forms = scores if isinstance(reduction, SumOfSquares) else scores**2
        return compute_quadratic_form_tail(weights, quadratic_forms)
    if isinstance(reduction, LargestSingularValue):
        # Similar spectra share a table, rescaled by Gordon's bound on the mean.
        rounded = _get_singular_reduction(*map(_round_spectrum, (reduction.x, reduction.y)))
        scale = _compute_gordon_bound(rounded) / _compute_gordon_bound(reduction)
        return _get_tail_table(rounded).interpolate(scores * scale)
    if isinstance(reduction, BayesMixture) and reduction.cost > MAX_CHEAP_COST:
        # A Bayes factor has mean 1, so decisive scores do not need the expensive table.
        pvalues, needs_table = np.exp(-np.maximum(scores, 0)), scores <= DECISIVE_LOG_FACTOR
        if needs_table.any():
            pvalues[needs_table] = _get_tail_table(reduction).interpolate(scores[needs_table])
        return pvalues
    return _get_tail_table(reduction).interpolate(scores)


@lru_cache(maxsize=256)
def compute_critical_score(reduction: MomentReduction, pvalue: float) -> float:
    """Return the score whose p-value is `pvalue`, which must be at most 0.5."""
    low, high = (reduction(np.full(reduction.shape, value)) for value in (0.0, 40.0))
    return scipy.optimize.bisect(lambda score: compute_pvalue(reduction, score) - pvalue, low, high)


def is_analytic(reduction: MomentReduction) -> bool:
    """Return whether the score is a function of a quadratic form, which needs no simulation."""
    is_vector_norm = isinstance(reduction, LargestSingularValue) and min(reduction.shape) == 1
    return is_vector_norm or isinstance(reduction, SumOfSquares)


def is_affordable(reduction: MomentReduction) -> bool:
    return is_analytic(reduction) or _estimate_draw_cost(reduction) <= MAX_OPERATIONS_PER_DRAW


def get_degrees_of_freedom(reduction: MomentReduction) -> int | None:
    """Return the degrees of freedom if the distribution is chi-squared, otherwise None."""
    x, y = reduction.x, reduction.y
    is_unweighted = (x.profiles == 1).all() and (y.profiles == 1).all()
    return x.size * y.size if is_unweighted and isinstance(reduction, SumOfSquares) else None


def simulate_scores(reduction: MomentReduction) -> FloatArray:
    """Return draws of the score, from a fixed seed."""
    rng = np.random.default_rng(0)
    if df := get_degrees_of_freedom(reduction):
        return rng.chisquare(df, MAX_DRAWS // 2)
    p, q = reduction.shape
    chunks = iter_chunks(_get_draw_count(reduction) // 2, p * q)
    return np.concatenate([reduction(rng.normal(size=(c.stop - c.start, p, q))) for c in chunks])


def simulate_statistics(reduction: MomentReduction, n: int, shift: float = 0) -> FloatArray:
    return reduction.to_statistic(simulate_scores(reduction), n) + shift


def extrapolate_tail(
    reduction: MomentReduction,
    score: Array,
    anchor_score: float,
    anchor_pvalue: float,
    standard_error: float = 1,
) -> Array:
    """Bound the p-value of a `score` above `anchor_score`.

    By the Gaussian isoperimetric inequality, the normal quantile of a tail probability changes at
    least as fast as `MomentReduction.compute_radius`.
    """
    distance = reduction.compute_radius(score) - reduction.compute_radius(anchor_score)
    return scipy.special.ndtr(scipy.special.ndtri(anchor_pvalue) - distance / standard_error)


def _round_spectrum(weights: FeatureWeights) -> FeatureWeights:
    scales = np.round(25 * np.sqrt(weights.profiles[0] / weights.profiles.max())) / 25
    return FeatureWeights.from_variances(scales[scales > 0.05] ** 2)


_get_singular_reduction = lru_cache(maxsize=256)(LargestSingularValue)


def _compute_gordon_bound(reduction: MomentReduction) -> float:
    x, y = reduction.x.profiles, reduction.y.profiles
    return float(np.sqrt(x.sum() * y.max()) + np.sqrt(y.sum() * x.max()))


def _estimate_draw_cost(reduction: MomentReduction) -> float:
    return reduction.cost + 100 * reduction.x.size * reduction.y.size


def _get_draw_count(reduction: MomentReduction) -> int:
    min_count = 4000 if is_affordable(reduction) else 400
    affordable_count = SIMULATION_OPERATIONS / _estimate_draw_cost(reduction)
    return int(np.clip(affordable_count, min_count, MAX_DRAWS))


@cache
def _get_normal_pool() -> FloatArray:
    values = np.random.default_rng(0).standard_normal(POOL_SIZE, dtype=np.float32)
    return (values - values.mean()) / values.std()


def _take_normals(rng: np.random.Generator, shape: tuple[int, ...]) -> FloatArray:
    """Return a random window of a pool, which is free where new normals dominate a simulation."""
    if (size := prod(shape)) > POOL_SIZE // 4:
        return rng.standard_normal(shape, dtype=np.float32)
    start = rng.integers(POOL_SIZE - size)
    return _get_normal_pool()[start : start + size].reshape(shape)


class _TailTable:
    """Tail probabilities by importance sampling, from equal parts of noise and signal."""

    def __init__(self, reduction: MomentReduction) -> None:
        self._reduction = reduction
        proposal = reduction if isinstance(reduction, BayesMixture) else _build_proposal(reduction)
        rng, (p, q) = np.random.default_rng(0), reduction.shape
        scores, log_ratios = [], []
        draw_normals = partial(_take_normals, rng)
        for chunk in iter_chunks(_get_draw_count(reduction) // 2, p * q, 2**17):
            noise = draw_normals((p, chunk.stop - chunk.start, q)).swapaxes(0, 1)
            for z in (noise, noise + proposal.draw_signals(rng, len(noise), draw_normals)):
                scores.append(reduction(z))
                log_ratios.append(scores[-1] if proposal is reduction else proposal(z))
        order = np.argsort(-np.concatenate(scores))
        weights = scipy.special.expit(-np.concatenate(log_ratios)[order].astype(np.float64))
        tails = np.cumsum(weights)
        # The table ends where the effective sample size of the tail falls below 25.
        effective_sizes = tails**2 / (np.cumsum(weights**2) + 1e-300)
        noisy = np.flatnonzero((effective_sizes < 25) & (tails / tails[-1] < 0.05))
        start = min(noisy[-1] + 1, np.searchsorted(tails, 0.05 * tails[-1])) if len(noisy) else 0
        self._scores = np.concatenate(scores)[order][start:][::-1].astype(np.float64)
        self._log_tails = np.log(tails[start:][::-1] / tails[-1])

    def interpolate(self, scores: FloatArray) -> FloatArray:
        pvalues = np.exp(np.interp(scores, self._scores, self._log_tails))
        if (is_beyond := scores > self._scores[-1]).any():
            anchor = self._scores[-1], np.exp(self._log_tails[-1])
            pvalues[is_beyond] = extrapolate_tail(self._reduction, scores[is_beyond], *anchor)
        return pvalues


def _get_tail_table(reduction: MomentReduction) -> _TailTable:
    """Return the table of `reduction`, which its transpose shares."""
    sides = sorted((reduction.x, reduction.y), key=lambda side: side.key)
    return _build_tail_table(type(reduction), *sides)


@lru_cache(maxsize=1024)
def _build_tail_table(
    reduction_type: type[MomentReduction], x: FeatureWeights, y: FeatureWeights
) -> _TailTable:
    return _TailTable(reduction_type(x, y))


def _build_proposal(reduction: MomentReduction) -> BayesMixture:
    """Return a mixture that inflates the variance of the heavily weighted moments."""
    gains = np.array([0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 0.9, 0.96])
    x, y = (side.profiles / side.profiles.max() for side in (reduction.x, reduction.y))
    repeated = FeatureWeights(np.repeat(x, len(gains), axis=0), np.full(len(gains), 1 / len(gains)))
    return BayesMixture(repeated, FeatureWeights.from_variances(y[0]), gains[:, None])
