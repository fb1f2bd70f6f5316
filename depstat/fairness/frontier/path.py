"""The solutions for all strengths of the penalty, and the search for the weakest that passes.

The chi-squared penalty of Mary et al. (2019) is convex in the assignment of rows to levels. At the
optimum, a row's cost for a level is linear in its score and in the expected basis of its attributes
(Xian and Zhao 2024).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from depstat.backend import Array, FloatArray, IntArray, cast_like, get_namespace, to_numpy
from depstat.fairness.frontier.dual import DualProblem, solve_dual
from depstat.fairness.frontier.levels import LevelMap

LEVEL_COUNT = 16  # of equal shares; on Adult they cost 0.003 in AUC
SETS_PER_LEVEL = 8
MAX_DIRECTIONS = 20  # of the basis; Newton's method takes cubic time in them
MIN_DIRECTION_Z = 3  # a direction that is not predicted this well would only add noise
OVERFITTED_SHARE = 0.25  # of the columns; early stopping keeps a network from fitting them all
MAX_SOLVER_ROWS = 200_000
COST_SCALE = 0.3  # the standard deviation of the scores, in the units of the temperatures
TEMPERATURE = 3e-4
WARM_UP_TEMPERATURES = (1e-2, 2e-3)  # which only give a starting point
MIN_CORRECTIONS, MAX_CORRECTIONS = 3, 20
CORRECTED_ROWS = 60_000  # over all corrections, so that a small sample gets more of them
STRENGTHS = 0.03 * 3.0 ** np.arange(9)
BISECTION_STEP_COUNT = 3
MAX_EXCESS_RATIO = 1.1  # of the lowest ratio to the limits, if no strength passes


@dataclass(frozen=True, kw_only=True)
class RepairRows:
    """The rows that fit the levels, in random order. The solver uses their device."""

    scores: FloatArray  # (n, 1), or (n, classes) for more than two classes
    predictors: Array  # (n, d)
    regression: FloatArray  # (d, columns), from `predictors` to the expected `basis`
    basis: Array  # (n, columns), on the same device as `predictors`
    targets: FloatArray  # like `scores`; their means in each level become its output
    weights: FloatArray | None = None
    threshold: float | None = None  # if given, there are two levels
    is_regression: bool = False
    level_count: int = LEVEL_COUNT  # of one score without a threshold
    hashes: IntArray | None = None  # if given, they split rows between levels of equal cost

    @cached_property
    def inputs(self) -> Array:
        scores = cast_like(self.scores, self.predictors)
        return get_namespace(scores).concat([scores, self.predictors], axis=1)


class SolverPath:
    """Solves for one strength at a time, from the solution of the nearest weaker one."""

    def __init__(self, rows: RepairRows) -> None:
        self._rows, predictors, xp = rows, rows.predictors, get_namespace(rows.predictors)
        weights = np.ones(len(rows.scores)) if rows.weights is None else rows.weights
        self._weights = weights / weights.sum()
        weights = cast_like(self._weights, predictors)
        self._slopes, self._offsets = _build_costs(rows)
        self._has_equal_shares = rows.threshold is None and rows.scores.shape[1] == 1
        self._directions, observed, self._variances = _select_directions(rows, weights)
        design = predictors @ cast_like(self._directions, predictors)
        means = weights @ design
        self._means = to_numpy(means)
        scores, slopes, offsets = (
            cast_like(values, predictors) for values in (rows.scores, self._slopes, self._offsets)
        )
        # The first row of the design fixes the shares. Free shares get a ridge that cancels it.
        ones = xp.ones_like(weights)[:, None]
        self._costs = _transpose_to_float32(scores @ slopes + offsets)
        self._design = _transpose_to_float32(xp.concat([ones, design - means], axis=1))
        self._observed = _transpose_to_float32(xp.concat([ones, observed], axis=1))
        self._row_weights = xp.astype(weights, xp.float32)
        targets = np.zeros((len(self._design), len(self._offsets)), np.float32)
        targets[0] = self._has_equal_shares / len(self._offsets)
        self._states = {0.0: (0 * targets, targets)}

    def solve(self, strength: float) -> LevelMap:
        start = max(s for s in self._states if s < strength)
        (multipliers, targets), count = self._states[start], len(self._offsets)
        ridge = np.r_[
            0 if self._has_equal_shares else 1e9, 2 / (count * strength * self._variances)
        ]
        # The extreme levels count more, as in Anderson and Darling: `min_ratio` binds there.
        ranks = (np.arange(count) + 0.5) / count if self._has_equal_shares else np.full(count, 0.5)
        ridge = np.outer(ridge, 4 * ranks * (1 - ranks)).astype(np.float32)
        weights, xp = self._row_weights, get_namespace(self._row_weights)
        levels = xp.arange(count, device=weights.device)[:, None]
        for temperature in WARM_UP_TEMPERATURES[-1 if start else 0 :]:
            problem = DualProblem(self._costs, self._design, weights, targets, ridge, temperature)
            multipliers = solve_dual(problem, multipliers)[0]
        candidates = []
        for _ in range(max(MIN_CORRECTIONS, min(CORRECTED_ROWS // len(weights), MAX_CORRECTIONS))):
            problem = DualProblem(self._costs, self._design, weights, targets, ridge, TEMPERATURE)
            multipliers, shares = solve_dual(problem, multipliers)
            actual = (
                shares if self._rows.hashes is not None else xp.argmax(shares, axis=0) == levels
            )
            moments = to_numpy(self._observed @ (actual * weights).T)
            cost = float(xp.sum(self._costs * actual * weights))
            # Sets of equal rows change their level together, so the iterates need not improve.
            loss = cost + np.sum(moments[1:] ** 2 / ridge[1:] / (count * moments[0] + 0.1)) / 2
            candidates.append(
                (float(loss + np.sum(multipliers[0] * (moments[0] - targets[0]))), multipliers)
            )
            # The observed attributes correct the error of their predicted basis.
            errors = to_numpy(self._design @ (shares * weights).T) - moments
            targets = np.concat([targets[:1], (targets[1:] + errors[1:]) / 2])
        self._states[strength] = multipliers, targets
        best = min(candidates, key=lambda candidate: candidate[0])[1]
        return self._build_map(best.astype(np.float64))

    def _build_map(self, multipliers: FloatArray) -> LevelMap:
        rows = self._rows
        level_map = LevelMap(
            np.vstack([self._slopes, self._directions @ multipliers[1:]]),
            self._offsets + multipliers[0] - self._means @ multipliers[1:],
            np.empty(0),
            0.0 if rows.hashes is None else TEMPERATURE,
        )
        levels, count = level_map.assign_levels(rows.inputs, rows.hashes), len(self._offsets)
        # One average row in each level keeps its probabilities away from 0 and 1.
        sizes = np.bincount(levels, self._weights, count) + (prior := 1 / len(levels))
        sums = [
            np.bincount(levels, self._weights * v, count) + prior * (self._weights @ v)
            for v in rows.targets.T
        ]
        values = np.transpose(sums) / sizes[:, None]
        if self._has_equal_shares:
            values = scipy.optimize.isotonic_regression(values[:, 0], weights=sizes).x[:, None]
        elif rows.threshold is not None:
            margin = 1e-9 * np.array([[-1], [1]])
            values = np.where(
                (values - rows.threshold) * margin > 0, values, rows.threshold + margin
            )
        return replace(level_map, values=values)


def _transpose_to_float32(values: Array) -> Array:
    """Return a contiguous float32 copy of `values.T`."""
    xp = get_namespace(values)
    transposed = xp.empty(values.shape[::-1], dtype=xp.float32, device=values.device)
    transposed[...] = values.T
    return transposed


def _build_costs(rows: RepairRows) -> tuple[FloatArray, FloatArray]:
    """Return the (scores, levels) slopes and the offsets of the costs without a penalty."""
    scores, scale = rows.scores, COST_SCALE / (rows.scores.std() or 1)
    if scores.shape[1] > 1:
        return -scale * np.eye(scores.shape[1]), np.zeros(scores.shape[1])
    if rows.threshold is not None:
        return scale * np.array([[0, -1.0]]), scale * np.array([0, rows.threshold])
    # With equal shares, ranks maximize the AUC, and quantiles minimize the squared error.
    count = rows.level_count
    if rows.hashes is None:  # equal rows move together, and a level must hold several such sets
        keys = to_numpy(rows.inputs.sum(1)).round(9)
        shares = np.unique(keys, return_counts=True)[1] / len(scores)
        count = min(count, max(int(1 / (shares @ shares) / SETS_PER_LEVEL), 2))
    gains = ranks = (np.arange(count) + 0.5) / count
    if rows.is_regression:
        gains = (np.quantile(scores, ranks) - scores.mean()) * scale + 0.05 * ranks
    return -scale * gains[None], scale * gains * scores.mean()


def _select_directions(rows: RepairRows, weights: Array) -> tuple[FloatArray, Array, FloatArray]:
    """Return the map to the principal components of the expected basis, with unit variances.

    The observed basis follows on the same scale, and then each component's relative variance.
    """
    xp = get_namespace(weights)

    def project_rows(values: Array, matrix: FloatArray) -> Array:
        return values @ cast_like(matrix, values)

    def compute_moments(left: Array, right: Array) -> FloatArray:
        return to_numpy((left.T * weights) @ right)

    expected, basis = project_rows(rows.predictors, rows.regression), cast_like(rows.basis, weights)
    expected, basis = expected - weights @ expected, basis - weights @ basis
    variances, axes = np.linalg.eigh(compute_moments(expected, expected))
    order = np.flatnonzero(variances > 1e-9)[::-1][:MAX_DIRECTIONS]
    axes, whitening = axes[:, order], axes[:, order] / np.sqrt(variances[order])
    expected, observed = project_rows(expected, whitening), project_rows(basis, axes)
    products = weights[:, None] * expected * observed
    # Each column of the basis whose noise is fitted adds 1 to the squared z of some direction.
    min_z = (MIN_DIRECTION_Z**2 + OVERFITTED_SHARE * basis.shape[1]) ** 0.5
    is_kept = xp.sum(products, axis=0) > min_z * len(weights) ** 0.5 * xp.std(products, axis=0)
    # After this regression the error of the expected basis is uncorrelated with every direction,
    # without which its correction can diverge.
    left, slopes, right = np.linalg.svd(compute_moments(expected[:, is_kept], observed[:, is_kept]))
    slopes, unit = slopes.clip(1e-6), to_numpy(weights @ observed**2).max(initial=0)
    directions = rows.regression @ whitening[:, to_numpy(is_kept)] @ left
    return directions, project_rows(observed[:, is_kept], right.T / slopes), slopes**2 / unit


def search_strength(compute_ratio: Callable[[float], float]) -> float:
    """Return about the weakest strength whose ratio to the limits is at most 1, or is lowest."""
    ratios: dict[float, float] = {}
    for high in STRENGTHS.tolist():
        ratios[high] = compute_ratio(high)
        if ratios[high] <= 1:
            break
    else:
        return min(
            s for s, ratio in ratios.items() if ratio <= MAX_EXCESS_RATIO * min(ratios.values())
        )
    low = max((s for s in ratios if s < high), default=0.0)
    for _ in range(BISECTION_STEP_COUNT if low else 0):
        middle = (low * high) ** 0.5
        low, high = (middle, high) if compute_ratio(middle) > 1 else (low, middle)
    return high
