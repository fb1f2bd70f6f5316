import numpy as np
import pytest
import scipy

import depstat as ds
from depstat.data import read_sample

PRICES = np.random.default_rng(0).lognormal(3, 1, 2000)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_constant_up_to_rounding_is_constant(dtype):
    price = PRICES.astype(dtype)
    rate = price * dtype(0.19) / price
    assert len(set(rate)) > 1
    with pytest.warns(scipy.stats.ConstantInputWarning):
        assert ds.independence_test(rate, price).pvalue == 1


def test_cancellation_error_is_constant():
    assert read_sample(1000 * PRICES + 4.99 - 1000 * PRICES, PRICES).x.is_constant


def test_levels_up_to_rounding_are_merged(rng):
    rate = rng.choice([0.07, 0.19], len(PRICES))
    assert ds.hgr(PRICES * rate / PRICES, PRICES) == ds.hgr(rate, PRICES)


@pytest.mark.parametrize(
    "values", [1e15 + np.arange(4.0), 1e12 + PRICES / 100, 1e-300 * PRICES, 1 + 1e-15 * PRICES]
)
def test_finely_resolved_values_are_unchanged(values):
    assert (read_sample(values, values).x.to_numpy() == values).all()


def test_final_total_row_warns():
    with pytest.warns(UserWarning, match="last value of `x`.*sum of the others"):
        read_sample(np.r_[PRICES, PRICES.sum()].round(2), range(2001))
