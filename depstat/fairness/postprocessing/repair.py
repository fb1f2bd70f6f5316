"""The choice of an adjustment: none, the transport if it meets the limits, or else the solver."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from depstat.backend import FloatArray, IntArray
from depstat.data import Column
from depstat.fairness.comparisons.subgroups import select_attribute_sets
from depstat.fairness.criteria import TrainingCriterion
from depstat.fairness.fitting.constraints import ConstraintReport, DependenceConstraint
from depstat.fairness.fitting.decisions import select_limited_outputs
from depstat.fairness.fitting.splitting import split_clusters
from depstat.fairness.frontier.basis import build_basis
from depstat.fairness.frontier.path import LEVEL_COUNT, RepairRows, SolverPath, search_strength
from depstat.fairness.postprocessing.adjustment import (
    CellFeatures,
    ScoreAdjustment,
    compute_tie_noise,
)
from depstat.fairness.postprocessing.transport import Attribute, Axis, TransportPath, plan_stages

BISECTION_STEP_COUNT = 6
# The map is evaluated on the rows that fitted it, so the search understates the fraction.
FRACTION_MARGIN = 0.2
TARGET_BIN_COUNT = 8
MIN_CONFIRMATION_ROWS = 30
MIN_REPEATED_SHARE = 0.02  # of the rows, in sets of equal ones that noise by row cannot split
MIN_REPEAT_COUNT = 3
LEVEL_COUNTS = (LEVEL_COUNT, 6, 3, 2)
MAX_SOLVER_ROWS = 50_000
MAX_FEATURES = 400  # of the solver, unless the attributes' own groups need more
SCORE_QUANTILES = np.array([0, 0.25, 0.5, 0.75, 0.9, 1])


class Repair(NamedTuple):
    adjustment: ScoreAdjustment
    report: ConstraintReport
    refit: Callable[["RepairProblem"], ScoreAdjustment]  # with the same settings, on other rows


@dataclass(frozen=True, eq=False)
class RepairProblem:
    """The rows that fit an adjustment."""

    scores: FloatArray
    columns: list[Column]
    constraint: DependenceConstraint
    hashes: IntArray
    seed: int
    threshold: float | None  # if given, the limits apply to the decisions
    is_regression: bool

    @cached_property
    def attributes(self) -> list[Attribute]:
        return [(column, np.zeros(len(self.scores), bool)) for column in self.columns]

    @cached_property
    def has_repeated_rows(self) -> bool:
        counts = np.unique(self.hashes, return_counts=True)[1]
        return bool(counts[counts >= MIN_REPEAT_COUNT].sum() > MIN_REPEATED_SHARE * counts.sum())

    def take(self, indices: IntArray) -> "RepairProblem":
        return replace(
            self,
            scores=self.scores[indices],
            columns=[column.take(indices) for column in self.columns],
            constraint=self.constraint.take(indices),
            hashes=self.hashes[indices],
        )

    def transform_scores(self, adjustment: ScoreAdjustment) -> FloatArray:
        return adjustment.transform_scores(self.scores, self.attributes, self.hashes, self.seed)

    def find_repair(self) -> Repair:
        unchanged = self._evaluate_repair(lambda _: ScoreAdjustment())
        if unchanged.report.limit_ratio <= 1:
            return unchanged
        repairs = []
        has_free_shares = self.scores.shape[1] > 1 or self.threshold is not None
        if not has_free_shares:
            repairs.append(self._search_transport())
        # Sets of equal rows may be too large to fill many levels equally.
        for level_count in (
            LEVEL_COUNTS if self.has_repeated_rows and not has_free_shares else LEVEL_COUNTS[:1]
        ):
            if not repairs or repairs[-1].report.limit_ratio > 1:
                repairs.append(self._search_levels(level_count))
        return min(repairs, key=lambda repair: repair.report.limit_ratio)

    def confirm_repair(self, repair: Repair, rng: np.random.Generator) -> list[dict[str, Any]]:
        """Revise the records by an audit of a quarter of the rows, with a fit on the others."""
        clusters, n = self.columns[0].design.clusters, len(self.scores)
        cluster_count = None if clusters is None else len(np.unique(clusters))
        if n < 4 * MIN_CONFIRMATION_ROWS or cluster_count == 1 or self.constraint.limits.max_gap:
            return repair.report.records
        first, second = split_clusters(
            np.arange(n) if clusters is None else clusters, None, 1 / 4, rng
        )
        held_out = self.take(second)
        outputs = held_out._compute_limited_outputs(repair.refit(self.take(first)))
        return held_out.constraint.confirm_records(repair.report.records, outputs, cluster_count)

    def _compute_limited_outputs(self, adjustment: ScoreAdjustment) -> Any:
        return select_limited_outputs(self.transform_scores(adjustment), self.threshold)

    def _evaluate_repair(self, refit: Callable[["RepairProblem"], ScoreAdjustment]) -> Repair:
        adjustment = refit(self)
        return Repair(
            adjustment,
            self.constraint.evaluate_outputs(self._compute_limited_outputs(adjustment)),
            refit,
        )

    @cached_property
    def _stages(self) -> list[tuple[list[Axis], float]]:
        subsets = select_attribute_sets(len(self.columns), self.constraint.limits.intersections)
        return plan_stages(self.columns, subsets)

    def _search_transport(self) -> Repair:
        max_tie_count = np.unique(self.scores, return_counts=True)[1].max()
        has_ties = bool(max_tie_count > max(1, len(self.scores) / 2000))

        @cache
        def fit_path(problem: RepairProblem) -> TransportPath:
            assert problem.constraint.target is not None
            strata = _assign_strata(self.constraint.criterion, problem.constraint.target)
            noise = compute_tie_noise(problem.hashes, self.seed, has_ties=has_ties)
            return TransportPath(
                problem.scores[:, 0], problem.attributes, strata, noise, self._stages, has_ties
            )

        def compute_ratio(fraction: float) -> float:  # only the order of the scores matters
            return self.constraint.evaluate_outputs(
                1.0 * fit_path(self).rank_outputs(fraction)[:, None]
            ).limit_ratio

        fraction = _search_fraction(compute_ratio)
        return self._evaluate_repair(
            lambda p: ScoreAdjustment(
                transports=[fit_path(p).create_transport(fraction)], has_ties=has_ties
            )
        )

    def _search_levels(self, level_count: int) -> Repair:
        features = self._select_features()
        fit_path = cache(lambda problem: problem._fit_solver(features, level_count))

        @cache
        def solve(strength: float) -> Repair:
            return self._evaluate_repair(
                lambda p: ScoreAdjustment(level_map=fit_path(p).solve(strength), features=features)
            )

        return solve(search_strength(lambda strength: solve(strength).report.limit_ratio))

    def _select_features(self) -> CellFeatures:
        """A condition on the target needs its expectation, which is a function of the scores."""
        max_gap, knots = self.constraint.limits.max_gap, np.zeros(1)
        is_conditional = (
            set(max_gap) != {"selection_rate"}
            if max_gap
            else self.constraint.criterion.requires_target
        )
        if is_conditional:
            is_single = self.scores.shape[1] == 1
            knots = (
                np.unique(np.quantile(self.scores, SCORE_QUANTILES)) if is_single else np.zeros(0)
            )
        # The last stages repeat the first ones, of which each attribute has one.
        stages = [axes for axes, _ in self._stages[: -len(self.columns)]]
        widths = np.cumsum(CellFeatures(stages, knots).count_cells()) * (
            len(knots) or self.scores.shape[1]
        )
        return CellFeatures(
            stages[: max(len(self.columns), int((widths <= MAX_FEATURES).sum()))], knots
        )

    def _fit_solver(self, features: CellFeatures, level_count: int) -> SolverPath:
        subset = self.take(
            np.random.default_rng(self.seed).permutation(len(self.scores))[:MAX_SOLVER_ROWS]
        )
        predictors = features.compute_features(subset.scores, subset.attributes)
        basis = build_basis(subset.constraint, None)
        gram = predictors.T @ predictors + np.eye(predictors.shape[1])  # one row of prior each
        rows = RepairRows(
            scores=subset.scores,
            predictors=predictors,
            regression=np.linalg.solve(gram, predictors.T @ basis),
            basis=basis,
            targets=subset.scores,
            threshold=self.threshold,
            is_regression=self.is_regression,
            level_count=level_count,
            hashes=None if self.has_repeated_rows else subset.hashes ^ self.seed,
        )
        return SolverPath(rows)


def _assign_strata(criterion: TrainingCriterion, target: Column) -> IntArray:
    """Return the stratum of each row, with -1 where the criterion does not apply."""
    membership, values = criterion.stratify_column(target)
    if membership is not None:
        return np.where(membership.any(0), membership.argmax(0), -1)
    if values is None:
        return np.zeros(len(target.data), np.intp)
    return np.digitize(
        values, np.quantile(values, np.arange(1, TARGET_BIN_COUNT) / TARGET_BIN_COUNT), right=True
    )


def _search_fraction(compute_ratio: Callable[[float], float]) -> float:
    """Bisect for the smallest fraction whose ratio is at most 1, or else nearest to that."""
    ratios: dict[float, float] = {}
    low, high = 0.0, 1.0
    for _ in range(BISECTION_STEP_COUNT):
        middle = (low + high) / 2
        ratios[middle] = compute_ratio(middle)
        low, high = (middle, high) if ratios[middle] > 1 else (low, middle)
    padded = high + FRACTION_MARGIN * (1 - high)
    ratios[padded] = compute_ratio(padded)
    if ratios[padded] <= 1:
        return padded
    return min(ratios, key=lambda fraction: (max(ratios[fraction], 1), fraction))
