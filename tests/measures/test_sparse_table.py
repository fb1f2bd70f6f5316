import numpy as np
import pandas as pd
import pytest

import depstat as ds
from benchmarks.effect import draw_zipf_labels
from benchmarks.level import compute_max_plausible_rate


def test_statistic_matches_definition():
    table = np.array([[40, 20, 1], [15, 30, 0], [1, 0, 1]])
    expected = np.outer(table.sum(1), table.sum(0)) / table.sum()
    result = ds.independence_test(table=table, rng=0)
    assert result.statistic == pytest.approx(((table - expected) ** 2 / (expected + 0.5)).sum())
    with pytest.warns(UserWarning, match="too few"):
        assert ds.independence_test(table=table, null="asymptotic").df == 4


def test_singleton_labels_do_not_hide_relation(rng):
    x = rng.integers(2, size=2000)
    y = np.where(rng.random(2000) < 0.33, x, rng.integers(2, size=2000))
    clean = ds.independence_test(x, y, rng=0)
    for values in (x, y):
        values[rng.choice(2000, 30, replace=False)] = 2 + np.arange(30)
    result = ds.independence_test(pd.Categorical(x), pd.Categorical(y), rng=0)
    assert np.log(result.pvalue) == pytest.approx(np.log(clean.pvalue), rel=0.25)
    assert result.estimate == pytest.approx(clean.estimate, abs=0.04)


def test_three_rows_do_not_set_estimate(rng):
    x, y = rng.choice(list("abcd"), (2, 2000))
    x[:3], y[:3] = "v", "w"
    result = ds.independence_test(x, y, rng=0)
    assert result.estimate < 0.15
    assert "NOTE: The test rejects independence, but" in str(result)


def test_level_with_zipf_labels(rng):
    tests = [
        ds.independence_test(*draw_zipf_labels(rng, 500), n_resamples=39, rng=rng)
        for _ in range(120)
    ]
    assert np.mean([test.pvalue <= 0.05 for test in tests]) <= compute_max_plausible_rate(120)


def test_diabetes_pvalue_is_stable(data_home):
    frame = ds.datasets.load_diabetes(data_home).sample(5000, random_state=0)
    formula = "admission_source_id ~ medical_specialty"
    assert max(ds.independence_test(formula, data=frame, rng=s).pvalue for s in range(5)) < 1e-10
