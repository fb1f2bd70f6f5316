import numpy as np
import pytest
import scipy

import depstat as ds
from benchmarks.real_tables import simulate_wide_pair
from depstat.data import read_sample
from depstat.inference import ResamplingBudget, wide
from tests.cases import assert_pooled_level


def center_matrix(matrix):
    """U-centring, by its definition."""
    matrix, n = matrix - np.diag(matrix.diagonal()), len(matrix)
    sums = matrix.sum(axis=0)
    matrix = matrix - (sums + sums[:, None]) / (n - 2) + sums.sum() / (n - 1) / (n - 2)
    return matrix - np.diag(matrix.diagonal())


@pytest.mark.parametrize("max_gram_rows", [20, 2000])
def test_inner_product_matches_definition(max_gram_rows, rng, monkeypatch):
    monkeypatch.setattr(wide, "MAX_GRAM_ROWS", max_gram_rows)
    sample = read_sample(*simulate_wide_pair(rng, "dense", 50, 70))
    x, y = map(wide._Kernel, (sample.x, sample.y))
    a, b = (center_matrix(1.0 * (v.values.T @ v.values)) for v in (x, y))
    assert x.compute_inner_product(y) == pytest.approx((a * b).sum(), rel=1e-3)
    assert x.squared_norm == pytest.approx((a * a).sum(), rel=1e-3)


@pytest.mark.parametrize(("n", "max_permuted_rows"), [(100, 0), (15, 200)])
def test_level_of_the_dense_and_the_pair_test(n, max_permuted_rows, rng, monkeypatch):
    monkeypatch.setattr(wide, "MAX_PERMUTED_ROWS", max_permuted_rows)
    pvalues, budget = {}, ResamplingBudget(199)
    for kind in ("null", "null, sparse", "null, factors"):
        samples = [read_sample(*simulate_wide_pair(rng, kind, n, 12)) for _ in range(400)]
        samples = [sample for sample in samples if not sample.is_constant]
        pvalues[kind] = [wide.compute_dense_pvalue(sample, 1, budget, rng) for sample in samples]
        assert np.mean([wide.find_best_pair(s, 1).pvalue <= 0.05 for s in samples[:40]]) <= 0.15
    assert_pooled_level(pvalues)


def test_dense_signal_is_found(rng):
    x, noise = rng.normal(size=(2, 300, 100))
    result = ds.independence_test(x, x / 5 + noise, rng=0)
    assert result.pvalue < 1e-4
    assert "decided by all columns" in result.method


def test_one_pair_of_columns_is_found_and_estimated(rng):
    x, y = rng.normal(size=(2, 600, 1100))
    y[:, 9] += x[:, 4]
    result = ds.independence_test(x, y, rng=0)
    assert result.pvalue < 1e-20
    assert result.estimate == pytest.approx(0.5**0.5, abs=0.06)
    assert all(name in repr(result).split("pair:")[1] for name in ("x[4]", "y[9]"))


def test_result_ignores_container_order_and_copies(rng):
    x, y = (1.0 * values for values in simulate_wide_pair(rng, "null, sparse", 200, 70))
    y, rows = y + rng.normal(size=y.shape), rng.permutation(200)
    expected = ds.independence_test(x, y, rng=0).pvalue
    actual = ds.independence_test(-y[rows], scipy.sparse.csr_array(x[rows, ::-1]), rng=0).pvalue
    assert actual == pytest.approx(expected, rel=0.01)
    x, y = rng.normal(size=(2, 200, 70))[:, rng.integers(200, size=200)]
    assert ds.independence_test(x, y, rng=0).pvalue > 0.01


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((40, 20_001), {}, "from 1 to 20,000"),
        ((10**5, 4000), {}, "300,000,000 values"),
        ((40, 1001), {"given": np.arange(40)}, "principal components"),
    ],
)
def test_size_limits_raise(shape, options, message):
    with pytest.raises(ValueError, match=message):
        ds.independence_test(scipy.sparse.eye_array(*shape), np.arange(shape[0]), **options)
