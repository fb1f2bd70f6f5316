"""Each optimized implementation, compared with its naive definition."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import scipy
from hypothesis import assume, given

import depstat as ds
from benchmarks.pointwise import compute_pointwise_chi2, compute_pointwise_hgr
from depstat.data import read_sample
from tests.cases import columns, numeric_pairs, pairs


def compute_centered_distances(frame):
    squared = 0.0
    for _, column in pd.DataFrame(frame).items():
        v = column.to_numpy()
        squared = squared + (v[:, None] != v if v.dtype == object else (v[:, None] - v) ** 2)
    a = np.sqrt(squared)
    return a - a.mean(axis=0) - a.mean(axis=1, keepdims=True) + a.mean()


def compute_naive_squared_dcov(x, y):
    return np.mean(compute_centered_distances(x) * compute_centered_distances(y))


@given(pairs())
def test_univariate_dcov_matches_definition(pair):
    expected = compute_naive_squared_dcov(*pair)
    assert ds.dcov(*pair) ** 2 == pytest.approx(expected, abs=1e-9)
    statistic = ds.independence_test(*pair, method="dcov", n_resamples=1).statistic
    assert statistic == pytest.approx(len(pair[0]) * expected, abs=1e-8)


@given(columns(40), columns(40), columns(40))
def test_multivariate_dcov_matches_definition(a, b, y):
    x = pd.DataFrame({"a": a, "b": b})
    assert ds.dcov(x, y) ** 2 == pytest.approx(compute_naive_squared_dcov(x, y), abs=1e-9)


@given(pairs(["float"]))
def test_separable_kde_matches_pointwise_kde(pair):
    assert ds.hgr(*pair, margins="standard") == pytest.approx(
        compute_pointwise_hgr(*pair), abs=1e-6
    )
    assert ds.chi2(*pair, margins="standard") == pytest.approx(
        compute_pointwise_chi2(*pair), abs=1e-6
    )


@given(numeric_pairs(min_rows=30, max_rows=96))
def test_rank_kde_is_a_reflected_kernel_estimate(pair):
    n, edges = len(pair[0]), np.linspace(0, 1, 201)[:, None]
    bandwidth = n ** (-1 / 6) / np.sqrt(12)

    def compute_masses(values):
        codes = np.unique(values, return_inverse=True)[1]
        if codes.max() == 1:
            return np.eye(2)[codes].T / np.sqrt(np.bincount(codes) / n)[:, None]
        u = (scipy.stats.rankdata(values, "ordinal") - 0.5) / n
        cdf = sum(scipy.stats.norm.cdf(edges, v, bandwidth) for v in (u, -u, 2 - u))
        by_row = pd.DataFrame(np.diff(cdf, axis=0).T).groupby(codes).transform("mean")
        return by_row.to_numpy().T * np.sqrt(200)

    q = compute_masses(pair[0]) @ compute_masses(pair[1]).T / n
    assert ds.hgr(*pair) == pytest.approx(np.linalg.svd(q)[1][1], abs=2e-3)


@given(pairs(["float"], min_rows=40, max_rows=96))
def test_rdc_is_a_canonical_correlation(pair):
    def compute_span(values):
        u = scipy.stats.rankdata(values)[:, None] / len(values)
        weights = np.random.default_rng(0).normal(size=(2, 20)) / 6 / 2
        sines = np.sin(np.column_stack([u, np.ones(len(u))]) @ weights)
        return scipy.linalg.orth(sines - sines.mean(axis=0), 1e-7)

    angle = scipy.linalg.subspace_angles(*map(compute_span, pair)).min()
    assert ds.rdc(*pair) == pytest.approx(np.cos(angle), abs=1e-6)


@given(pairs(["float", "tied"]))
def test_adaptive_is_a_mixture_of_likelihood_ratios(pair):
    sample = read_sample(*pair)
    statistic = ds.Adaptive().bind_moments(sample.x, sample.y)
    reduction = statistic.reduction
    assume(min(reduction.shape) > 1)
    z = reduction.x.loadings.T @ statistic.z @ reduction.y.loadings
    log_factors = []
    for a, b in np.ndindex(len(reduction.x.priors), len(reduction.y.priors)):
        shrink = reduction.gain[a, b] * np.outer(reduction.x.profiles[a], reduction.y.profiles[b])
        ratio = scipy.stats.norm.logpdf(z, 0, (1 - shrink) ** -0.5) - scipy.stats.norm.logpdf(z)
        log_factors.append(np.log(reduction.x.priors[a] * reduction.y.priors[b]) + ratio.sum())
    assert statistic.observed == pytest.approx(scipy.special.logsumexp(log_factors), abs=1e-8)


def compute_statistic(x, y, method):
    return ds.independence_test(x, y, method=method, n_resamples=1, time=False).statistic


@given(numeric_pairs())
def test_hsic_matches_definition(pair):
    def compute_kernel(values):
        distances = abs(values[:, None] - values)
        return np.exp(-((distances / np.median(distances[distances > 0])) ** 2) / 2)

    n = len(pair[0])
    a, b = (compute_kernel(1.0 * values) @ (np.eye(n) - 1 / n) for values in pair)
    assert compute_statistic(*pair, "hsic") == pytest.approx(np.trace(a @ b) / n, 1e-4, 1e-6)


@given(columns(40, ["float"]), columns(40, ["float", "tied"]))
def test_xi_matches_scipy(x, y):
    assert compute_statistic(x, y, "xi") == pytest.approx(scipy.stats.chatterjeexi(x, y).statistic)


def test_xi_averages_over_ties_in_x():
    x, y = np.array([0, 0, 1, 1, 1, 2]), np.array([3, 1, 4, 1, 5, 9])
    values = [
        scipy.stats.chatterjeexi(x + np.array(jitter) / 10, y).statistic
        for jitter in ((*a, *b, 0) for a in permutations(range(2)) for b in permutations(range(3)))
    ]
    assert compute_statistic(x, y, "xi") == pytest.approx(np.mean(values))


@given(numeric_pairs())
def test_hoeffding_matches_definition(pair):
    n, (r, s) = len(pair[0]), map(scipy.stats.rankdata, pair)
    a, b = ((np.sign(values[:, None] - values) + 1) / 2 for values in pair)
    q = 0.75 + (a * b).sum(axis=1)
    d1, d2, d3 = (
        (q - 1) @ (q - 2),
        ((r - 1) * (r - 2)) @ ((s - 1) * (s - 2)),
        ((r - 2) * (s - 2)) @ (q - 1),
    )
    expected = 30 * ((n - 2) * (n - 3) * d1 + d2 - 2 * (n - 2) * d3) / np.prod(n - np.arange(5.0))
    assert compute_statistic(*pair, "hoeffding") == pytest.approx(expected, abs=1e-9)


def test_precomputed_distances_match_coordinates(rng):
    x, y = rng.normal(size=(2, 40, 3))
    matrices = [scipy.spatial.distance.cdist(values, values) for values in (x, y)]
    options = {"null": "permutation", "n_resamples": 99, "rng": 0}
    expected = ds.independence_test(x, y, method="dcov", **options)
    actual = ds.independence_test(*matrices, method=ds.DCov(metric="precomputed"), **options)
    assert actual.null_distribution == pytest.approx(expected.null_distribution)
    assert (actual.statistic, actual.estimate) == pytest.approx(
        (expected.statistic, expected.estimate)
    )
    with pytest.raises(ValueError, match="not a distance matrix"):
        ds.independence_test(matrices[0] + 1, matrices[1], method=ds.DCov(metric="precomputed"))
