"""Tests of variables with many columns: of all pairs of columns together, and of the best pair."""

from dataclasses import replace
from math import sqrt
from typing import NamedTuple, override

import numpy as np

from depstat.backend import FloatArray, IntArray, iter_chunks
from depstat.data import Column, Sample, Variable
from depstat.data.column import compute_canonical_order
from depstat.features.basis import Features
from depstat.features.ranks import get_rank_cells
from depstat.features.wide import WideFeatures, compute_components, is_wide
from depstat.inference.budget import ResamplingBudget
from depstat.inference.monte_carlo import run_sequential_test
from depstat.inference.outcome import Outcome, Qualifier
from depstat.inference.samplers import IndexSampler
from depstat.inference.tail import compute_corrected_pvalue
from depstat.measures.correlation import bind_squared_moment, build_score_features
from depstat.measures.pair_statistic import PairStatistic
from depstat.measures.quadratic_forms import compute_quadratic_form_tail
from depstat.parallel import create_progress_bar
from depstat.resampling.permutation import Permutation
from depstat.validation import UntestableError

DENSE_SHARE, PAIR_SHARE = 0.65, 0.25  # of the level; the principal components have the rest
COMPONENT_COUNT = 5
MIN_ROWS = 8  # fewer have an exact test
MAX_PERMUTED_ROWS = 200  # on more, the approximation of the dense test is accurate
MAX_CANDIDATES = 20  # pairs of features that get an accurate p-value
MAX_OPERATIONS = 2e13  # multiplications, about five minutes
MAX_GRAM_ROWS = 2000  # estimate the skewness of the inner products of rows
MAX_EQUAL_WEIGHTS = 2000  # a sum of as many chi-squares is nearly normal
EIGENVALUE_COUNT = 8
MAX_NAMED_PVALUE = 0.1  # a printout names the part that gives a smaller p-value


class BestPair(NamedTuple):
    x: Column
    y: Column
    pvalue: float
    """Adjusted for all pairs of features."""


def is_applicable(sample: Sample) -> bool:
    return sample.n >= MIN_ROWS and (is_wide(sample.x) or is_wide(sample.y))


def reduce_sample(sample: Sample, count: int) -> Sample:
    """Replace each variable that has more than `count` columns by principal components."""

    def reduce_variable(variable: Variable) -> Variable:
        is_reduced = is_wide(variable) and len(variable.columns) > count
        return WideFeatures.for_variable(variable).reduce_columns(count) if is_reduced else variable

    return Sample(reduce_variable(sample.x), reduce_variable(sample.y))


def add_wide_tests(
    outcome: Outcome,
    sample: Sample,
    design_effect: float,
    budget: ResamplingBudget,
    rng: np.random.Generator,
) -> Outcome:
    """Combine the test of the principal components with both others, by Bonferroni's method."""
    pair = find_best_pair(sample, design_effect, budget.progress)
    pvalues: dict[Qualifier | None, float] = {
        outcome.qualifier: outcome.pvalue / (1 - DENSE_SHARE - PAIR_SHARE),
        "decided by all columns": compute_dense_pvalue(sample, design_effect, budget, rng)
        / DENSE_SHARE,
        "decided by two columns": pair.pvalue / PAIR_SHARE,
    }
    qualifier = min(pvalues, key=pvalues.__getitem__)
    if (pvalue := min(1.0, pvalues[qualifier])) > MAX_NAMED_PVALUE:
        return replace(outcome, pvalue=pvalue)
    name = f"{pair.x.name} and {pair.y.name}" if qualifier == "decided by two columns" else ""
    return replace(outcome, pvalue=pvalue, qualifier=qualifier, pair_name=name)


class _Kernel:
    """The inner products of the rows' trends, U-centred as in Szekely and Rizzo (2014)."""

    def __init__(self, variable: Variable) -> None:
        values, n = WideFeatures.for_variable(variable).trends, variable.n
        norms = np.sqrt(np.einsum("ij,ij->j", values, values))
        # A few long rows would give the statistic a heavy tail.
        values = values / np.maximum(norms, 2 * np.median(norms) + 1e-9)
        self.values = values = values - values.mean(axis=1, keepdims=True)
        self.diagonal = np.einsum("ij,ij->j", values, values).astype(np.float64)
        rows = (
            slice(None) if n <= MAX_GRAM_ROWS else compute_canonical_order(variable)[:MAX_GRAM_ROWS]
        )
        gram = values[:, rows].T @ values[:, rows]
        self.gram = gram if n <= MAX_GRAM_ROWS else None
        self.squared_norm = self.compute_inner_product(self)
        entries = gram - np.diag(gram.diagonal())
        squares = entries * entries
        third = np.vdot(squares, entries) / entries.size
        self.skewness = float(third / (squares.mean(dtype=np.float64) + 1e-30) ** 1.5)
        components = compute_components(values, EIGENVALUE_COUNT + 1).astype(np.float64)
        eigenvalues = (np.vecdot(components, components) - self.diagonal.mean()).clip(0)
        self.eigenvalues = np.pad(eigenvalues, (0, EIGENVALUE_COUNT + 1 - len(eigenvalues)))

    def compute_inner_product(self, other: "_Kernel", design_effect: float = 1) -> float:
        n, a, b = len(self.diagonal), self.diagonal, other.diagonal
        if self.gram is not None and other.gram is not None:
            total = np.einsum("ij,ij->", self.gram, other.gram, dtype=np.float64)
        else:
            chunks = iter_chunks(len(self.values), len(other.values), 2**23)
            parts = (self.values[chunk] @ other.values.T for chunk in chunks)
            total = sum(np.einsum("ij,ij->", part, part, dtype=np.float64) for part in parts)
        corrections = a.sum() * b.sum() / (n - 1) / (n - 2) - a @ b * n / (n - 2)
        # Copies of rows add their share of the diagonal's products.
        return float(total + corrections - (design_effect - 1) * (a @ b)) / design_effect


class _GramStatistic(PairStatistic):
    """The inner product of two kernels, up to a constant that no permutation changes."""

    def __init__(self, sample: Sample, x: _Kernel, y: _Kernel) -> None:
        self.n, self.cost, self.elements_per_resample = sample.n, 50 * sample.n**2, sample.n**2
        order = compute_canonical_order(sample.x, sample.y)
        self._x, self._y = (kernel.values[:, order].astype(np.float64) for kernel in (x, y))
        self._x, self._y = self._x.T @ self._x, self._y.T @ self._y
        self._x.flat[:: self.n + 1] *= 1 - self.n / (self.n - 2)

    @override
    def evaluate_indices(
        self, y_indices: IntArray, x_indices: IntArray | None = None
    ) -> FloatArray:
        return np.tensordot(self._y[y_indices[:, :, None], y_indices[:, None]], self._x)


def compute_dense_pvalue(
    sample: Sample, design_effect: float, budget: ResamplingBudget, rng: np.random.Generator
) -> float:
    """Test the sum of the squared covariances of all pairs of trends, as in the RV coefficient.

    Its variance over the permutations is exact. Its tail is that of a weighted sum of chi-squares,
    whose weights are the products of the leading eigenvalues, and a bound on all others.
    """
    (x, y), n = map(_Kernel, (sample.x, sample.y)), sample.n
    variance = 2 * x.squared_norm * y.squared_norm / (n * (n - 3))
    if variance < 1e-12:
        return 1.0
    products = np.outer(x.eigenvalues, y.eigenvalues) / n / sqrt(variance)
    leading = products[:-1, :-1].ravel()
    leading = leading / max(1, sqrt(2 * leading @ leading))
    remainder = max(1 - 2 * leading @ leading, 0)
    # Coincidences of two pairs of similar rows add skewness, which matters for sparse data.
    skewness = max(x.skewness * y.skewness, 0) * sqrt(2) / n
    weight = max(products[-1].max(), products[:, -1].max()) + skewness / 4
    weight = max(weight, sqrt(remainder / 2 / MAX_EQUAL_WEIGHTS), 1e-9)
    weights = np.r_[leading[leading > 0], np.full(int(np.ceil(remainder / 2 / weight**2)), weight)]
    z = x.compute_inner_product(y, design_effect) / sqrt(variance)
    tail = compute_quadratic_form_tail(weights, np.float64(max(z + weights.sum(), 0)))
    pvalue = max(float(tail), 1e-300)
    if n > MAX_PERMUTED_ROWS or design_effect > 1:
        return pvalue
    sampler = IndexSampler(_GramStatistic(sample, x, y), Permutation(n))
    return run_sequential_test(sampler, "permutation", budget, rng, lambda _: pvalue).pvalue


def find_best_pair(sample: Sample, design_effect: float, progress: bool = False) -> BestPair:
    """Return the most significant correlation of two features, with Bonferroni's correction."""
    (x, y), n = map(WideFeatures.for_variable, (sample.x, sample.y)), sample.n
    if (key := (BestPair, y)) in sample.x.cache:
        return sample.x.cache[key]
    if len(x.priors) * len(y.priors) * n > MAX_OPERATIONS:
        raise UntestableError(
            f"`x` and `y` have {len(x.columns):,} and {len(y.columns):,} columns of {n:,} rows. "
            f"The limit of that product is {MAX_OPERATIONS / 4:.0e}. Use fewer rows or columns."
        )
    a, b = (np.maximum(v.standardized.max(axis=1), -v.standardized.min(axis=1)) for v in (x, y))
    scale = sqrt((n - 1) / design_effect) / n
    candidates: list[FloatArray] = []
    min_z = sqrt(max(-2 * np.log(x.priors.max() * y.priors.max()) - 8, 0))
    chunks = list(iter_chunks(len(a), len(b), 2**23))
    with create_progress_bar(len(chunks), "blocks", progress) as progress_bar:
        for chunk in chunks:
            sums = abs(x.standardized[chunk] @ y.standardized.T)
            i, j = np.nonzero(sums >= min(min_z / scale, float(sums.max())))
            z, i = sums[i, j] * scale + 1e-9, i + chunk.start
            # Bennett's exponent ranks the pairs, so that rare values do not displace the others.
            ratios = z * a[i] * b[j] / sqrt(n)
            evidence = (z / ratios) ** 2 * ((1 + ratios) * np.log1p(ratios) - ratios)
            evidence += np.log(x.priors[i] * y.priors[j])
            candidates.append(
                np.column_stack([evidence, i, j])[np.argsort(-evidence)[:MAX_CANDIDATES]]
            )
            progress_bar.update()
    table = np.vstack(candidates)
    indices = table[np.argsort(-table[:, 0])[:MAX_CANDIDATES], 1:].astype(np.intp).tolist()
    pairs = (_test_features(x, i, y, j, design_effect) for i, j in indices)
    return sample.x.cache.setdefault(key, min(pairs, key=lambda pair: pair.pvalue))


def _test_features(
    x: WideFeatures, i: int, y: WideFeatures, j: int, design_effect: float
) -> BestPair:
    def build_features(column: Column, values: FloatArray) -> Features:
        codes, counts, _ = get_rank_cells(column)
        return build_score_features(codes, counts, values)

    a, b = x.get_cell_values(i), y.get_cell_values(j)
    moments = bind_squared_moment(build_features(*a), build_features(*b))
    moments.z = moments.z / sqrt(design_effect)
    pvalue = max(compute_corrected_pvalue(moments), 1e-300) / (x.priors[i] * y.priors[j])
    return BestPair(a[0], b[0], pvalue)
