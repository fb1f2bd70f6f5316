"""Cheap scans of residuals, which propose blocks of terms for an exact test."""

from collections.abc import Iterator
from functools import partial
from math import log
from typing import NamedTuple

import numpy as np
import scipy

from depstat.backend import FloatArray
from depstat.conditioning.change_points import compute_split_gains
from depstat.conditioning.projection import Projection, build_dummies
from depstat.conditioning.regression.confounders import Confounders, cross_factors
from depstat.conditioning.regression.grid import fit_grid
from depstat.conditioning.regression.single_index import fit_single_index
from depstat.conditioning.regression.splines import Coordinate, compute_chernoff_exponent
from depstat.data.column import Levels, find_levels

MIN_EVIDENCE = 1.2  # a p-value of about 0.04
MAX_PROPOSALS = 6  # from one scan
MAX_PARENTS = 4  # accepted terms whose refinements are scanned in the next round
FIRST_LANDMARK_COUNT = 24  # doubled while the kernels stay significant
MAX_TRIPLE_COLUMNS = 24  # the scan of triples takes cubic time
MAX_SLOPE_LEVELS = 60  # each level adds a dense term
TENSOR_INTERVALS = (1, 3, 6, 10, 16)  # each has about twice the terms of the one before


class Candidate(NamedTuple):
    terms: FloatArray  # (n, k)
    penalty: float
    """The log of the number of alternatives that the scan compared."""
    columns: tuple[int, ...] = ()
    """The coordinates that the terms depend on."""
    refinements: tuple[partial[Iterator["Candidate"]], ...] = ()
    """Scans to run in later rounds, if the candidate is accepted."""


class TermCandidateGenerator:
    """Proposes candidates for residuals of unit variance, which `projection` has left."""

    def __init__(
        self, confounders: Confounders, projection: Projection, residuals: FloatArray
    ) -> None:
        self.confounders, self.projection, self.residuals = confounders, projection, residuals
        self.n, self.d = confounders.linear.shape

    def propose_candidates(self, fitted: FloatArray) -> Iterator[Candidate]:
        yield from self.propose_slopes()
        if not self.d:
            return
        yield from self.propose_splines(self.confounders.coordinates, is_indexed=True)
        yield from self.propose_steps(None)
        if self.d > 1:
            yield from self.propose_pairs()
            yield from self.propose_triples()
            yield from self.propose_indices(fitted)

    def _select_largest(self, evidence: FloatArray, penalty: float) -> list[int]:
        indices = np.argsort(-evidence)[:MAX_PROPOSALS]
        return indices[evidence[indices] > penalty + MIN_EVIDENCE / 2].tolist()

    def propose_splines(
        self, coordinates: list[Coordinate], *, is_indexed: bool = False
    ) -> Iterator[Candidate]:
        scans = [coordinate.scan_residuals(self.residuals) for coordinate in coordinates]
        penalty = log(len(coordinates)) / 2
        for j in self._select_largest(np.array(scans)[:, 0], penalty):
            yield from self.build_splines(coordinates[j], (j,) * is_indexed, penalty, scans[j][1])

    def build_splines(
        self, coordinate: Coordinate, columns: tuple[int, ...], penalty: float, size: int
    ) -> Iterator[Candidate]:
        if size <= min(self.n / 3, 2 * len(coordinate.levels.counts), self.projection.max_terms):
            refine = partial(type(self).build_splines, coordinate=coordinate, columns=columns)
            refine = partial(refine, penalty=-1)
            refinements = (partial(refine, size=2 * size),)
            yield Candidate(coordinate.build_splines(size), penalty, columns, refinements)

    def propose_steps(self, region: FloatArray | None) -> Iterator[Candidate]:
        """Propose the best split of all rows, or of those where `region` is 1."""
        orders, n = self.confounders.orders, self.n
        values = self.residuals if region is None else region * self.residuals
        counts = np.arange(1, n + 1) if region is None else region[orders].cumsum(axis=1)
        gains = compute_split_gains(values[orders].cumsum(axis=1), counts)
        gains *= self.confounders.is_split_point
        j, position = np.unravel_index(gains.argmax(), gains.shape)
        step = np.zeros(n)
        step[orders[j, : position + 1]] = 1
        terms = [step] if region is None else [step, step * region]
        regions = [step, 1 - step] + ([] if region is None else [terms[1], region - terms[1]])
        refinements = tuple(partial(type(self).propose_children, parent=r) for r in regions)
        penalty = log(self.d * log(n))
        yield Candidate(np.column_stack(terms), penalty, (int(j),), refinements)
        if region is None and self.d > 1 and gains[j, position] > 2 * penalty:
            for half in regions:  # a box must compete with smooth terms in the same round
                box = next(self.propose_steps(half))
                box_terms = np.column_stack([step, box.terms])
                yield Candidate(box_terms, 2 * penalty, (int(j), *box.columns), box.refinements)

    def propose_children(self, parent: FloatArray) -> Iterator[Candidate]:
        """Propose the product of an accepted term with a coordinate, or a split of its region."""
        linear = self.confounders.linear
        if parent.min() == 0 and parent.max() == 1:
            yield from self.propose_steps(parent)
        j = int(abs((parent * self.residuals) @ linear).argmax())
        yield self._build_product(parent * linear[:, j], log(4 * self.d), (j,))

    def _build_product(
        self, term: FloatArray, penalty: float, columns: tuple[int, ...]
    ) -> Candidate:
        refinement = partial(TermCandidateGenerator.propose_children, parent=term)
        return Candidate(term[:, None], penalty, columns, (refinement,))

    def propose_pairs(self) -> Iterator[Candidate]:
        features, linear = self.confounders.pair_features, self.confounders.linear
        m, d, k = features.shape
        flat = features.reshape(m, -1)
        squares = ((flat * self.residuals[:m, None]).T @ flat).reshape(d, k, d, k) ** 2 / m
        i, j = np.triu_indices(d, 1)
        squares, penalty = squares[i, :, j], log(len(i))
        for pair in self._select_largest(compute_chernoff_exponent(squares[:, 0, 0], 1), penalty):
            columns = int(i[pair]), int(j[pair])
            yield self._build_product(linear[:, i[pair]] * linear[:, j[pair]], penalty, columns)
        if k > 1:
            sizes = np.array([2, 3, 6][: 2 + (k == 6)])
            sums = squares.cumsum(axis=1).cumsum(axis=2)[:, sizes - 1, sizes - 1]
            sums -= squares[:, 0, :1]
            evidence = compute_chernoff_exponent(sums, sizes**2 - 1)
            for pair in self._select_largest(evidence.max(axis=1), penalty)[:2]:
                level = int(evidence[pair].argmax() == 2)
                columns = int(i[pair]), int(j[pair])
                yield from self.build_tensor(columns, penalty, level)
                yield from self.propose_grid(columns, penalty)
        if (
            2 < len(i) < self.n / 8
            and compute_chernoff_exponent(squares[:, 0, 0].sum(), len(i)) > MIN_EVIDENCE
        ):
            yield Candidate(linear[:, i] * linear[:, j], 0, tuple(range(d)))

    def propose_grid(self, columns: tuple[int, int], penalty: float) -> Iterator[Candidate]:
        """Propose a constant in each cell of a grid, as in a table of rates by two brackets."""
        a, b = map(find_levels, fit_grid(self.confounders, self.residuals, columns))
        if min(len(a.counts), len(b.counts)) > 1:
            penalty += (len(a.counts) + len(b.counts) - 2) * log(log(self.n))
            yield Candidate(build_dummies(cross_factors(a, b)), penalty, columns)

    def build_tensor(
        self, columns: tuple[int, int], penalty: float, level: int
    ) -> Iterator[Candidate]:
        if level == len(TENSOR_INTERVALS):
            return
        coordinates = [self.confounders.coordinates[j] for j in columns]
        a, b = (coordinate.build_splines(TENSOR_INTERVALS[level]) for coordinate in coordinates)
        if a.shape[1] * b.shape[1] <= min(self.n / 4, self.projection.max_terms):
            half = 1.0 * (self.confounders.linear[:, columns[0]] > 0)
            refinements = (
                partial(
                    TermCandidateGenerator.build_tensor,
                    columns=columns,
                    penalty=-0.5,
                    level=level + 1,
                ),
                partial(TermCandidateGenerator.propose_steps, region=half),
            )
            terms = (a[:, :, None] * b[:, None]).reshape(self.n, -1)
            yield Candidate(terms, penalty, columns, refinements)

    def propose_triples(self) -> Iterator[Candidate]:
        if not 3 <= self.d <= MAX_TRIPLE_COLUMNS:
            return
        linear = self.confounders.linear[self.confounders.search_rows]
        i, j = np.triu_indices(self.d, 1)
        sums = (linear[:, i] * linear[:, j]).T @ (linear * self.residuals[: len(linear), None])
        sums *= np.arange(self.d) > j[:, None]
        penalty = log(np.count_nonzero(sums) + 1)
        evidence = compute_chernoff_exponent(sums.ravel() ** 2 / len(linear), 1)
        for index in self._select_largest(evidence, penalty):
            columns = int(i[index // self.d]), int(j[index // self.d]), index % self.d
            term = self.confounders.linear[:, columns].prod(axis=1)
            yield self._build_product(term, penalty, columns)

    def propose_indices(self, fitted: FloatArray) -> Iterator[Candidate]:
        """Propose splines of the fitted values, and of the directions of slope and of curvature."""
        inputs, everything = self.confounders.whitened, tuple(range(self.d))
        if self.projection is not self.confounders.base:
            yield from self.propose_splines([Coordinate(fitted)])
        curvatures, axes = np.linalg.eigh((inputs * self.residuals[:, None]).T @ inputs)
        slope = fitted @ inputs
        directions = [(slope / (np.linalg.norm(slope) or 1.0), 0.0)]
        directions += [(axes[:, abs(curvatures).argmax()], 1.1 * self.d)]
        best_evidence, best = MIN_EVIDENCE, None
        for direction, search_cost in directions:
            index = inputs @ direction
            index *= np.sign(index[abs(index).argmax()])  # an eigenvector has no sign of its own
            evidence, size = Coordinate(index).scan_residuals(self.residuals)
            if evidence - search_cost > best_evidence:
                best_evidence, best = evidence - search_cost, (index, size, search_cost)
        if best is not None:
            terms = fit_single_index(self.projection, self.residuals, inputs, *best[:2])
            yield Candidate(terms, best[2] / 4, everything if self.d <= 6 else ())

    def propose_slopes(self) -> Iterator[Candidate]:
        """Propose a separate slope of one coordinate in each level of a nominal column."""
        for factor in self.confounders.nominal if self.d else ():
            if len(factor.counts) <= min(MAX_SLOPE_LEVELS, self.n / 8):
                dummies, linear = build_dummies(factor), self.confounders.linear
                sums = (dummies * self.residuals[:, None]).T @ linear
                statistics = (1 / factor.counts[1:]) @ sums**2
                j = int(statistics.argmax())
                if compute_chernoff_exponent(statistics[j], len(sums)) > MIN_EVIDENCE / 2:
                    yield Candidate(dummies * linear[:, [j]], log(self.d), (j,))

    def propose_interactions(self, columns: list[int]) -> Iterator[Candidate]:
        """Propose all quadratic terms of the most relevant `columns`, and kernels on them."""
        for count in range(2, len(columns) + 1):
            values, (i, j) = self.confounders.linear[:, columns[:count]], np.triu_indices(count)
            yield Candidate(values[:, i] * values[:, j], 0, tuple(columns[:count]))
        yield from self.propose_kernels(columns, FIRST_LANDMARK_COUNT)

    def propose_kernels(self, columns: list[int], landmark_count: int) -> Iterator[Candidate]:
        """Propose Gaussian kernels around the first rows, for interactions of any other form."""
        if len(columns) > 1 and landmark_count <= min(self.n / 5, self.projection.max_terms / 3):
            points = self.confounders.linear[:, columns]
            squared = scipy.spatial.distance.cdist(points, points[:landmark_count], "sqeuclidean")
            variance = 3 * len(columns) * landmark_count ** (-1 / len(columns))
            refine = partial(type(self).propose_kernels, columns=columns)
            refinement = partial(refine, landmark_count=2 * landmark_count)
            yield Candidate(np.exp(squared / (-2 * variance)), -0.5, (), (refinement,))

    def compute_factor_evidence(self, factor: Levels) -> float:
        """Test the fixed effects of `factor`, allowing for the part that the model contains."""
        codes, counts, _ = factor
        statistic = float(np.bincount(codes, self.residuals) ** 2 @ (1 / counts))
        df = len(counts) - 1 - min(self.projection.basis.shape[1], len(counts) / 3)
        if len(counts) <= 12:
            df = len(counts) / 2
        share = min(statistic / self.projection.residual_df, 1 - 1e-12)
        statistic = -(self.projection.residual_df - df / 2) * log(1 - share)
        evidence = float(compute_chernoff_exponent(statistic, df))
        if len(counts) <= 30 or evidence < 2:
            return evidence
        # Unequal variances inflate the F statistic, and not the products of different rows.
        sums, squares, fourths = (
            np.bincount(codes, self.residuals**k) / counts ** (k / 2) for k in (1, 2, 4)
        )
        z = (sums @ sums - squares.sum()) / np.sqrt(2 * (squares @ squares - fourths.sum()) + 1e-9)
        return min(evidence, max(2, max(float(z), 0.0) ** 2 / 2))
