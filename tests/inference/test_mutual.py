import numpy as np
import pytest

import depstat as ds
from benchmarks.level import compute_max_plausible_rate


def test_exclusive_or_is_detected(rng):
    a, b = rng.integers(2, size=(2, 200))
    data = {"a": a, "b": b, "c": a ^ b}
    assert ds.pairwise_test(data, rng=0).tidy(estimates=False).pvalue_adjusted.min() > 0.05
    result = ds.independence_test("~ a + b + c", data=data, rng=0)
    assert result.pvalue < 1e-6
    assert "mutual independence" in result.method


def test_level(rng):
    samples = (dict(zip("abc", values, strict=True)) for values in rng.poisson(1, (100, 3, 40)))
    pvalues = [ds.independence_test("~ .", data=s, n_resamples=79, rng=rng).pvalue for s in samples]
    assert np.mean(np.array(pvalues) <= 0.05) <= compute_max_plausible_rate(100)


def test_coefficients_reject_one_sided_formula():
    with pytest.raises(ValueError, match="Write it as 'y ~ a"):
        ds.dcor("~ a + b", data={"a": range(5), "b": range(5)})
