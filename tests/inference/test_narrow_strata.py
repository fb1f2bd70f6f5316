import numpy as np

import depstat as ds
from benchmarks.level import compute_max_plausible_rate
from depstat.conditioning import narrow_strata
from depstat.data import Column, Sample, Variable


def select_strata(*arrays):
    variables = (Variable((Column("", "number", values),)) for values in arrays)
    return narrow_strata.select_narrow_strata(Sample(*variables))


def test_level_and_power(rng, monkeypatch):
    monkeypatch.setattr(narrow_strata, "MIN_ROWS", 0)

    def is_rejected(rho):
        z, a, b = rng.normal(size=(3, 10_000))
        x, y = (np.tanh(z) + noise * np.exp(z / 4) for noise in (a, b + rho * a))
        return ds.independence_test(x, y, given=z, rng=rng, n_resamples=99).pvalue <= 0.05

    assert np.mean([is_rejected(0) for _ in range(40)]) <= compute_max_plausible_rate(40)
    assert all(is_rejected(0.06) for _ in range(3))


def test_signal_within_strata_selects_regression(rng):
    z, a, b = rng.normal(size=(3, 100_000))
    assert select_strata(z + a, z + b, z).levels.counts.max() == 50
    assert select_strata(z + a / 10, z + b, z) is None
    assert select_strata(a, 1.0 * (z > 0), z) is None


def test_frequent_value_is_its_own_stratum(rng):
    z, a, b = rng.normal(size=(3, 100_000))
    z[:75] = 0
    codes = select_strata(a, b, z).data
    assert ((codes == codes[0]) == (z == 0)).all()
