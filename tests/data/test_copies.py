import numpy as np
import pytest

import depstat as ds
from depstat.data import read_sample
from depstat.data.copies import estimate_design_effect
from tests.cases import assert_pooled_level


def draw_bootstrap(rng, *columns):
    rows = rng.integers(300, size=300)
    return [column[rows] for column in columns]


def test_design_effect_is_kishs(rng):
    counts = rng.integers(1, 4, 500)
    sample = read_sample(*rng.normal(size=(2, 500)).repeat(counts, axis=1))
    assert estimate_design_effect(sample) == pytest.approx(counts @ counts / counts.sum(), rel=0.02)
    assert estimate_design_effect(read_sample(*rng.normal(size=(2, 500)).round(2))) < 1.02


def test_copies_keep_the_level(rng):
    families = {
        "a few copies": lambda x, y, z: (x[np.r_[:300, :15]], y[np.r_[:300, :15]], None),
        "bootstrap": lambda x, y, z: (*draw_bootstrap(rng, x, y), None),
        "bootstrap of a label": lambda x, y, z: (*draw_bootstrap(rng, x, y > 0), None),
        "bootstrap with a confounder": lambda x, y, z: draw_bootstrap(rng, x + z, y + z, z),
    }

    def compute_pvalue(draw):
        x, y, z = draw(*rng.normal(size=(3, 300)))
        return ds.independence_test(x, y, given=z, n_resamples=99, rng=rng).pvalue

    assert_pooled_level({k: [compute_pvalue(f) for _ in range(200)] for k, f in families.items()})


def test_copies_do_not_inflate_the_estimate(rng):
    results = [
        ds.maximal_correlation(*rng.normal(size=(2, 500)), freq_weights=rng.integers(1, 4, 500))
        for _ in range(40)
    ]
    assert np.mean([result.estimate for result in results]) < 0.08
    assert np.mean([result.conf_int.low > 0 for result in results]) <= 0.1


def test_copies_do_not_let_given_determine_the_variables(rng):
    (x, z, noise), counts = rng.normal(size=(3, 200)), rng.integers(1, 5, 200)
    result = ds.independence_test(x, x + noise, given=z, freq_weights=counts, rng=0)
    assert result.n_obs == counts.sum()
    assert result.pvalue < 1e-6
    assert result.conf_int.low < 0.5**0.5 < result.conf_int.high


def test_screen_allows_for_copies_as_a_single_test_does(rng):
    data = rng.normal(size=(2000, 5))[rng.integers(2000, size=2000)]
    tests = ds.pairwise_test(data, rng=0).tidy(estimates=False)
    assert tests.pvalue_adjusted.min() > 0.01
    expected = ds.independence_test(data[:, 0], data[:, 1]).statistic
    assert tests.statistic[0] == pytest.approx(expected)


def test_balanced_design_is_not_copies():
    assert ds.independence_test(table=[[5, 0], [0, 5]]).pvalue == pytest.approx(2 / 252)
    doses = np.arange(4).repeat(5)
    assert ds.independence_test(doses, doses > 1, rng=0).pvalue < 0.001


def test_tripled_rows_are_not_a_function(rng):
    assert ds.maximal_correlation(*rng.normal(size=(2, 200)).repeat(3, axis=1)).estimate < 0.3
