import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import depstat as ds
from depstat.power.patterns import CURVES
from tests.cases import seeds


@given(st.sampled_from(list(CURVES)), st.integers(1, 200), st.floats(0, 3), seeds)
def test_seed_is_reproducible_and_noise_is_additive(pattern, n, noise, seed):
    x, y = ds.simulate(pattern, n, noise, rng=seed)
    same_x, clean = ds.simulate(pattern, n, 0, rng=seed)
    _, unit = ds.simulate(pattern, n, 1, rng=seed)
    assert x.shape == y.shape == (n,)
    assert (x == same_x).all()
    assert ((x >= 0) & (x <= 1)).all()
    assert y - clean == pytest.approx(noise * (unit - clean), abs=1e-9)


def test_patterns_match_their_equations():
    x, y = ds.simulate("circle", 100, 0, rng=0)
    assert (2 * x - 1) ** 2 + y**2 == pytest.approx(1)
    x, y = ds.simulate("cubic", 20_000, 2, rng=0)
    assert np.std(y - 80 * (x - 1 / 3) ** 3 + 12 * (x - 1 / 3)) == pytest.approx(20, rel=0.02)
    assert len(ds.PATTERNS) == 7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("sin", 10), "Did you mean 'sine'"),
        (("sine", 0), "`n` is 0"),
        (("sine", 10, -1), "`noise` is -1"),
        ((lambda n, noise, rng: 1 / 0, 10), "raised ZeroDivisionError"),
        ((lambda n, noise, rng: ([1], [2]), 10), "returned 1 and 1 rows"),
        ((lambda n, noise, rng: np.full((2, n), np.nan), 10), "returned NaN"),
    ],
)
def test_invalid_input_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        ds.simulate(*arguments)
