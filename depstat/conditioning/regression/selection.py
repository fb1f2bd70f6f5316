"""Regression on the conditioning columns, by forward selection of blocks of terms."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from math import log
from typing import NamedTuple

import numpy as np

from depstat.backend import FloatArray
from depstat.conditioning.projection import Projection
from depstat.conditioning.regression import sketch
from depstat.conditioning.regression.candidates import (
    MAX_PARENTS,
    MIN_EVIDENCE,
    Candidate,
    TermCandidateGenerator,
)
from depstat.conditioning.regression.confounders import MAX_SEARCH_ROWS, Confounders
from depstat.conditioning.regression.splines import compute_chernoff_exponent, compute_df_cost
from depstat.data.column import Levels
from depstat.parallel import report_step

MAX_ROUNDS = 14  # bounds the time; a search typically ends within five
MIN_FACTOR_EVIDENCE = 0.3  # a p-value of about 0.2, since undetected codes cause a large bias
ROUNDING_VARIANCE = 1e-12  # a residual variance that single precision can explain
MAX_RELEVANT_COLUMNS = 6  # kernels in more dimensions fit nothing
MIN_RELEVANCE = 6.0  # a squared t statistic


class _Test(NamedTuple):
    evidence: float
    """Penalized for the search and for `df`."""
    df: int
    candidate: Candidate
    values: FloatArray
    """The new orthonormal directions or, from a sketch, the compressed terms."""


class Regression:
    """Models one of several transformations of a variable, whichever has the highest likelihood.

    `targets` is (n, k) with unit variances, and `log_jacobians` has their mean log derivatives.
    """

    def __init__(
        self,
        confounders: Confounders,
        projection: Projection,
        targets: FloatArray,
        log_jacobians: FloatArray | None = None,
        min_evidence: float = MIN_EVIDENCE,
    ) -> None:
        self._confounders, self.projection, self._targets = confounders, projection, targets
        self._log_jacobians = np.zeros(1) if log_jacobians is None else log_jacobians
        self._min_evidence = min_evidence
        self._all_residuals = projection.compute_residuals(targets)
        self._refinements: list[partial[Iterator[Candidate]]] = []
        self._sketch: sketch.RowSketch | None = None
        self._min_df = confounders.min_residual_df
        self.active_columns: set[int] = set()
        """The coordinates of the nonlinear terms and, finally, of the strong linear ones."""
        self.has_converged = False
        head = targets[:MAX_SEARCH_ROWS, 0]  # an outlier must not set the scale of the rounding
        spread = np.median(abs(head - np.median(head))) or 1.0
        self._rounding_variance = ROUNDING_VARIANCE * max(spread**2, 1e-10)
        self._select_target()

    @property
    def fitted(self) -> FloatArray:
        """The fitted values, without the rounding errors that depend on the response."""
        return (self._targets[:, self.target_index] - self.residuals).round(8)

    @property
    def is_exact(self) -> bool:
        return self.residual_variance < self._rounding_variance

    def _select_target(self) -> None:
        errors = np.einsum("ij,ij->j", self._all_residuals, self._all_residuals) + 1e-300
        self.target_index = index = int(np.argmax(self._log_jacobians - np.log(errors) / 2))
        self.residuals = np.ascontiguousarray(self._all_residuals[:, index])
        if errors[index] < 1e-6 * self.projection.n:  # a second pass removes the first one's error
            self.residuals = self.projection.compute_residuals(self.residuals)
            errors[index] = self.residuals @ self.residuals + 1e-300
        self.residual_variance = float(errors[index] / max(self.projection.residual_df, 1))

    def _create_scan(self) -> TermCandidateGenerator:
        scale = (self.residual_variance * self._confounders.design_effect) ** 0.5
        return TermCandidateGenerator(self._confounders, self.projection, self.residuals / scale)

    def select_terms(self, max_rounds: int = MAX_ROUNDS, *, adds_factors: bool = True) -> None:
        factors, retry_count = list(self._confounders.optional_factors) if adds_factors else [], 0
        for round_index in range(max_rounds):
            if self.is_exact:
                break
            # Codes have an effect on every level, which would otherwise enter as many splines.
            if round_index == 1 and self._add_best_factor(factors, 10):
                continue
            scan, refinements = self._create_scan(), self._refinements[: 4 * MAX_PARENTS]
            self._refinements = []
            proposals = chain.from_iterable(refine(scan) for refine in refinements)
            candidates = chain(scan.propose_candidates(self.fitted), proposals)
            if self.add_significant(candidates) or self._add_best_factor(factors):
                continue
            if not self._add_interactions(scan, retry_count):
                self.has_converged = True
                break
            retry_count += 1
        self.active_columns = set(self._rank_columns())

    def _add_interactions(self, scan: TermCandidateGenerator, retry_count: int) -> bool:
        candidates = scan.propose_interactions(self._rank_columns()) if retry_count < 2 else ()
        return self.add_significant(candidates)

    def _rank_columns(self) -> list[int]:
        """Return the coordinates with a clear linear or nonlinear effect, the strongest first."""
        linear = self._confounders.linear
        scores = (self.fitted @ linear) ** 2 / len(linear) / (self.residual_variance + 1e-9)
        scores[list(self.active_columns)] += MIN_RELEVANCE
        order = np.argsort(-scores)[:MAX_RELEVANT_COLUMNS]
        return order[scores[order] >= MIN_RELEVANCE].tolist()

    def _add_best_factor(
        self, factors: list[tuple[Levels, float]], min_evidence: float = 0
    ) -> bool:
        """Add the most significant of `factors`, and remove it from the list."""
        if not factors:
            return False
        scan = self._create_scan()
        evidence = [scan.compute_factor_evidence(factor) - cost for factor, cost in factors]
        for index in np.argsort(evidence)[::-1].tolist():
            is_large = len(factors[index][0].counts) > self.projection.n / 6
            threshold = MIN_FACTOR_EVIDENCE + log(len(factors)) / 2
            threshold = 2 * MIN_EVIDENCE if is_large else threshold
            if evidence[index] < max(min_evidence, threshold + self._min_evidence - MIN_EVIDENCE):
                continue
            projection = self.projection.add_factor(factors[index][0])
            if projection and projection.residual_df >= self._min_df:
                self.projection, self._sketch = projection, None
                self._all_residuals = projection.compute_residuals(self._targets)
                self._select_target()
                del factors[index]
                return True
        return False

    def _compute_statistic(self, explained_sum: float, df: int) -> float:
        """Return the likelihood ratio statistic of `df` terms, or 0 if they cannot be added."""
        projection, residual_df = self.projection, self.projection.residual_df
        is_too_large = projection.basis.shape[1] + df > projection.max_terms
        if not df or is_too_large or residual_df - df < self._min_df or self.is_exact:
            return 0.0
        share = explained_sum / (self.residual_variance * residual_df)
        return -(residual_df - df / 2 - 1) * log(max(1 - share, 1e-30))

    def _compute_evidence(self, candidate: Candidate, statistic: float, df: int) -> float:
        if not statistic:
            return -np.inf
        penalty = candidate.penalty + compute_df_cost(df, self.projection.n)
        return compute_chernoff_exponent(statistic / self._confounders.design_effect, df) - penalty

    def _test_candidate(self, candidate: Candidate) -> _Test:
        columns = self.projection.orthonormalize(candidate.terms)
        effects, df = self.residuals @ columns, columns.shape[1]
        statistic = self._compute_statistic(effects @ effects, df)
        if statistic > df:  # terms on rows of high variance would otherwise seem significant
            squares = (self.residuals - columns @ effects) ** 2 + 1e-300
            statistic /= max(1.0, squares @ np.vecdot(columns, columns) / df / squares.mean())
        return _Test(self._compute_evidence(candidate, statistic, df), df, candidate, columns)

    def _screen_candidate(
        self, candidate: Candidate, compressed: FloatArray | None = None
    ) -> _Test:
        """Approximate `_test_candidate` from above, by the sketch."""
        assert self._sketch is not None
        if compressed is None:
            compressed = self._sketch.compress_terms(candidate.terms)
        products = self.residuals @ candidate.terms
        explained_sum, df = self._sketch.estimate_explained_sum(compressed, products)
        evidence = self._compute_evidence(candidate, self._compute_statistic(explained_sum, df), df)
        return _Test(evidence, df, candidate, compressed)

    def add_significant(self, candidates: Iterable[Candidate]) -> bool:
        """Add the candidates that stay significant after those with more evidence are added."""
        if self._sketch is None and self.projection.n >= sketch.MIN_ROWS:
            self._sketch = sketch.RowSketch(self.projection)
        run_test = self._screen_candidate if self._sketch else self._test_candidate
        tests = [test for test in map(run_test, candidates) if test.evidence > self._min_evidence]
        tests.sort(key=lambda test: test.df / 2 - test.evidence)
        is_extended = False
        for test in tests:
            # A candidate that overlaps an accepted one waits for that one's refinements.
            candidate, share = test.candidate, 0.6 * is_extended
            threshold = max(self._min_evidence, share * test.evidence)
            if self._sketch:
                if (
                    is_extended
                    and self._screen_candidate(candidate, test.values).evidence <= threshold
                ):
                    continue
                test, threshold = self._test_candidate(candidate), self._min_evidence
            elif is_extended:
                test = self._test_candidate(candidate)
            if test.evidence > threshold:
                self._add_columns(candidate, test.values)
                is_extended = True
        return is_extended

    def _add_columns(self, candidate: Candidate, columns: FloatArray) -> None:
        report_step()
        self.projection = self.projection.add_orthonormal(columns)
        if self._sketch:
            self._sketch.add_orthonormal(columns)
        self._all_residuals -= columns @ (columns.T @ self._all_residuals)
        self._select_target()
        self._refinements += candidate.refinements
        self.active_columns.update(candidate.columns)
