import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st

from depstat.conditioning import projection
from depstat.conditioning.projection import Projection
from depstat.data.column import find_levels
from tests.cases import seeds


@given(seeds, st.booleans(), st.booleans())
def test_residuals_match_weighted_least_squares(seed, is_weighted, stores_means):
    rng = np.random.default_rng(seed)
    first, second = (find_levels(rng.integers(count, size=60)) for count in (9, 4))
    terms, targets = rng.normal(size=(2, 60, 3))
    model = Projection(first).add_factor(second).add_terms(terms)
    weights = rng.uniform(0.5, 2, 60) if is_weighted else np.ones(60)
    design = np.hstack([np.eye(len(first.counts))[first.codes], np.eye(4)[second.codes, 1:], terms])
    expected = sm.WLS(targets, design, weights / weights.mean()).fit().wresid
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(projection, "MAX_FACTOR_MEANS", 1000 if stores_means else 0)
        model = model.reweight(weights) if is_weighted else model
        rows = rng.permutation(60)[:20]
        assert model.fit_residuals(targets.__getitem__, 3)(rows) == pytest.approx(expected[rows])


def test_leverages_are_the_diagonal_of_the_hat_matrix(rng):
    factor, terms = find_levels(np.arange(40) % 5), rng.normal(size=(40, 3))
    design = np.hstack([np.eye(5)[factor.codes], terms])
    expected = np.diag(design @ np.linalg.pinv(design))
    assert Projection(factor).add_terms(terms).leverages == pytest.approx(expected)
