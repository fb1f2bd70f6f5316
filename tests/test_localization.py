import numpy as np
import pytest
import scipy
from hypothesis import given
from statsmodels.stats.contingency_tables import Table

import depstat as ds
from benchmarks.level import compute_max_plausible_rate
from tests.cases import REFERENCE, pairs


def test_table_cells_match_statsmodels_and_fisher():
    counts = np.array(REFERENCE["hair_eye"]["counts"])
    cells = ds.independence_test(table=counts).locate_dependence().sort_values(["x", "y"])
    assert cells.residual.to_numpy() == pytest.approx(Table(counts).standardized_resids.ravel())
    corner = [[counts[0, 0], counts[0, 1:].sum()], [counts[1:, 0].sum(), counts[1:, 1:].sum()]]
    one_sided = [scipy.stats.fisher_exact(corner, side).pvalue for side in ("less", "greater")]
    assert cells.pvalue.iloc[0] == pytest.approx(2 * min(one_sided))


@given(pairs())
def test_cells_partition_the_rows(pair):
    cells = ds.independence_test(*pair, n_resamples=1).locate_dependence()
    assert (cells.observed.sum(), cells.expected.sum()) == pytest.approx([len(pair[0])] * 2)
    assert cells.pvalue_adjusted.between(cells.pvalue, 1).all()


def test_tail_dependence_is_located_and_outlined(rng):
    x, y = rng.random((2, 1000))
    x[:60], y[:60] = 1 + rng.random((2, 60))
    result = ds.independence_test(x, y, time=False, rng=0)
    cells = result.locate_dependence()
    assert cells.x[0].endswith(f"{x.max():.6g}]")
    assert cells.y[0].endswith(f"{y.max():.6g}]")
    assert len(result.plot().axes[0].lines) == (cells.pvalue_adjusted < 0.05).sum() > 0


@pytest.mark.parametrize("is_continuous", [False, True])
def test_conditional_familywise_error_rate_and_power(is_continuous, rng):
    def has_discovery(slope):
        z, a, b = rng.normal(size=(3, 300))
        z = z if is_continuous else z > 0
        result = ds.independence_test(z + a, z + b + slope * a, given=z, n_resamples=1)
        return result.locate_dependence().pvalue_adjusted.min() <= 0.05

    assert np.mean([has_discovery(0) for _ in range(60)]) <= compute_max_plausible_rate(60)
    assert has_discovery(0.6)
