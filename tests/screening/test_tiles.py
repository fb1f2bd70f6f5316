import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy

import depstat as ds
from benchmarks.level import compute_max_plausible_rate
from tests.cases import METHODS


@pytest.fixture
def frame(rng):
    """Related columns: untied, tied, mostly zero, binary, incomplete and constant."""
    values = rng.normal(size=(400, 36)) + rng.normal(size=(400, 1)) * rng.random(36) ** 2
    values[:, 1:20:3] = (8 * values[:, 1:20:3]).round()
    values[:, 2:12:3] = values[:, 2:12:3].clip(1.2)
    values[:, 30], values[:5, 31], values[:, 32] = values[:, 30] > 0, np.nan, 1
    return pd.DataFrame(values)


def compute_tests(frame, **options):
    return ds.pairwise_test(frame, rng=0, **options).tidy(estimates=False)


@pytest.mark.parametrize("device", [None, "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("method", "against"), [*((method, [0, 1, 30]) for method in METHODS), ("adaptive", None)]
)
def test_tiles_match_single_pairs(frame, method, against, device, monkeypatch):
    options = {"method": method, "against": against, "p_adjust": "none"}
    actual = compute_tests(frame, **options, device=device)
    monkeypatch.setattr("depstat.screening.blocks.MAX_CPU_ROWS", 0)
    expected = compute_tests(frame, **options)
    # The features of an incomplete column are those of its own rows, unless the pair is a finding.
    is_exact = (expected.n_obs == 400) | expected.pvalue.between(1e-15, 1e-4)
    is_exact &= ~(expected.pvalue > 0.1)
    assert is_exact.sum() > 30
    pd.testing.assert_frame_equal(actual[is_exact], expected[is_exact], rtol=2e-3, atol=1e-4)
    assert np.allclose(actual.pvalue[is_exact], expected.pvalue[is_exact], 2e-3, 1e-300, True)
    assert actual.n_obs.equals(expected.n_obs)
    ratios = np.log(actual.pvalue + 1e-300) / np.log(expected.pvalue.clip(1e-300, 0.999))
    assert (ratios.between(0.7, 1.3) | ~(expected.pvalue < 0.05)).all()


@pytest.mark.parametrize("container", [scipy.sparse.csr_array, scipy.sparse.coo_matrix])
@pytest.mark.parametrize("device", [None, "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_sparse_array_equals_dense_array(container, device, rng):
    counts = rng.poisson(rng.gamma(0.1, 1, (1500, 1)) * np.geomspace(0.1, 30, 10))
    pd.testing.assert_frame_equal(
        compute_tests(container(counts), device=device), compute_tests(counts), rtol=2e-3
    )


def test_sparse_array_is_not_made_dense(rng):
    matrix = scipy.sparse.random_array((20_000, 1500), density=0.001, rng=rng).ceil()
    target = rng.normal(size=20_000)
    compute_tests(matrix.tocsc()[:, :40], against=target)  # imports and tables
    tracemalloc.start()
    tests = compute_tests(matrix, against=target, max_pvalue=1e-4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert tests.empty
    assert peak < 8 * np.prod(matrix.shape) / 2


@pytest.mark.parametrize("kind", ["counts", "rare", "missing", "informative", "tied and missing"])
def test_level_of_tiles(kind, rng):
    values = rng.normal(size=(800, 120))
    if kind in ("counts", "rare"):
        values = rng.poisson(0.5 if kind == "counts" else 0.02, values.shape).clip(max=3)
    else:  # informative: a value is missing where its neighbour is large
        values[
            (np.roll(values, 1, axis=1) if kind == "informative" else rng.normal(size=values.shape))
            > 1.5
        ] = np.nan
    pvalues = compute_tests((values * 8).round() if "tied" in kind else values).pvalue
    for level in (0.05, 0.002):
        assert np.mean(pvalues <= level) <= compute_max_plausible_rate(len(pvalues), level)
    assert np.mean(pvalues <= 0.05) > 0.01


@pytest.mark.parametrize("p_adjust", ["holm", "BH", "bonferroni", "none", "BY"])
def test_max_pvalue_equals_filtered_screen(frame, p_adjust, monkeypatch):
    frame = frame.iloc[:, 12:]
    expected = compute_tests(frame, p_adjust=p_adjust).query("pvalue_adjusted <= 0.01")
    monkeypatch.setattr("depstat.screening.screen.MAX_UNTILED_PAIRS", 120)
    monkeypatch.setattr("depstat.screening.screen.MAX_KEPT_PAIRS", 280 if p_adjust == "BY" else 130)
    screen = ds.pairwise_test(frame, p_adjust=p_adjust, max_pvalue=0.01, rng=0)
    assert 10 < len(expected) < 130
    pd.testing.assert_frame_equal(screen.tidy(estimates=False), expected.reset_index(drop=True))
    assert "253 pairs tested" in str(screen)


@pytest.mark.parametrize(
    ("column_count", "message"), [(10_002, "max_pvalue"), (2002, "one at a time")]
)
def test_pair_limits_raise(column_count, message):
    with pytest.raises(ValueError, match=message):
        ds.pairwise_test(np.eye(3, column_count))
