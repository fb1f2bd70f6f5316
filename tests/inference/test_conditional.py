from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from statsmodels.datasets import grunfeld

import depstat as ds
from benchmarks.confounders import DEVELOPMENT
from benchmarks.level import compute_max_plausible_rate
from tests.cases import METHODS, assert_pooled_level, columns, seeds

# Admitted and rejected men, then women, in six departments: R's UCBAdmissions.
ADMISSIONS = np.array(
    [
        [512, 313, 89, 19],
        [353, 207, 17, 8],
        [120, 205, 202, 391],
        [138, 279, 131, 244],
        [53, 138, 94, 299],
        [22, 351, 24, 317],
    ]
)


def compute_pvalue(x, y, z, rng=0):
    return ds.independence_test(x, y, given=z, n_resamples=99, rng=rng).pvalue


def add_noises(rng, signal, z):
    return *(signal + rng.normal(size=(2, len(signal)))), z


def draw_sites(rng):
    sites = rng.integers(60, size=400)
    return add_noises(rng, rng.normal(size=60)[sites], sites)


def draw_weekends(rng):
    days = np.datetime64("2020-01-01") + np.arange(365)
    return add_noises(rng, 2 * ~np.is_busday(days), days)


def draw_checkerboard(rng):
    z = rng.random((400, 2))
    return add_noises(rng, 2 * ((4 * z).astype(int).sum(axis=1) % 2), z)


def draw_obesity(rng):
    height = rng.normal(1.7, 0.1, 500)
    weight = rng.normal(26, 5, 500) * height**2
    return add_noises(rng, 2 * (weight / height**2 > 30), np.column_stack([height, weight]))


def draw_rare_flags(rng):
    return *(rng.random((2, 500)) < 0.03), rng.normal(size=500)


NULLS = {name: partial(draw, n=400, d=5, rho=0) for name, draw in DEVELOPMENT.items()} | {
    draw.__name__: draw
    for draw in (draw_sites, draw_weekends, draw_obesity, draw_checkerboard, draw_rare_flags)
}


def test_pooled_level(rng):
    pvalues = {name: [compute_pvalue(*f(rng), rng) for _ in range(50)] for name, f in NULLS.items()}
    assert_pooled_level(pvalues)


@pytest.mark.parametrize("family", DEVELOPMENT)
def test_power_given_five_confounders(family, rng):
    samples = (DEVELOPMENT[family](rng, 300, 5, 0.5) for _ in range(5))
    assert max(compute_pvalue(*sample, rng) for sample in samples) <= 0.05


@pytest.mark.parametrize(
    "compute_pair",
    [
        lambda z: (0.5 * z, 0.8 * z),
        lambda z: (z**2, abs(z)),
        lambda z: (np.sin(3 * z), abs(z)),
        lambda z: (z > -0.5, z > -0.2),
    ],
)
def test_functions_of_given_are_independent(compute_pair, rng):
    assert min(compute_pvalue(*compute_pair(z), z) for z in rng.normal(size=(4, 400))) > 0.05


def test_strong_partial_correlation_given_six_columns():
    z, (e, noise) = (
        np.random.default_rng(1).normal(size=(400, 6)),
        np.random.default_rng(2).normal(size=(2, 400)),
    )
    assert ds.independence_test(z.sum(1) + e, z.sum(1) + e + noise, given=z, rng=0).pvalue < 1e-10


def test_many_factors_are_adjusted_additively(rng):
    data = grunfeld.load_pandas().data
    formula = "invest ~ value | firm + factor(year)"
    assert ds.independence_test(formula, data=data, time=False, rng=0).pvalue < 0.01
    z, (a, b) = rng.integers(2, size=(300, 14)), rng.normal(size=(2, 300))
    assert compute_pvalue(z.sum(1) + a, z.sum(1) + a + b, z) <= 0.01


def test_step_in_large_sample_is_fitted():
    rng = np.random.default_rng(46)
    z = rng.normal(size=5000)
    assert compute_pvalue(*add_noises(rng, 3 * (z > 0.3), z)) > 0.01


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", ["continuous", "categorical", "mixed"])
def test_nonlinear_conditional_dependence_is_detected(method, kind, rng):
    z, a, b = rng.normal(size=(3, 500))
    group = rng.choice(["u", "v"], 500)
    conditions = {"continuous": z, "categorical": group, "mixed": pd.DataFrame({1: z, 2: group})}
    result = ds.independence_test(
        z + a, z + a * a + b, given=conditions[kind], method=method, n_resamples=199, rng=0
    )
    assert result.pvalue <= 0.01


def test_opposite_relations_do_not_cancel(rng):
    z, x, noise = rng.normal(size=(3, 600))
    for condition in (z, z > 0, np.column_stack([rng.normal(size=(600, 4)), z])):
        result = ds.independence_test(x, np.sign(z) * x + noise, given=condition, rng=0)
        assert result.pvalue < 0.001
        assert result.estimate > 0.4


def test_effect_in_one_stratum_is_detected_and_located():
    department, cell = (v.ravel().repeat(ADMISSIONS.ravel()) for v in np.indices(ADMISSIONS.shape))
    result = ds.independence_test(cell % 2, cell // 2, given=department, n_resamples=999, rng=0)
    assert result.pvalue < 0.05
    assert result.conf_int.low > 0
    assert set(result.locate_dependence().query("pvalue_adjusted < 0.05").stratum) == {"0.0"}


@given(columns(120), columns(120), columns(120), seeds)
def test_result_ignores_row_order(x, y, z, seed):
    order = np.random.default_rng(seed).permutation(120)
    a, b = (
        ds.independence_test(x[rows], y[rows], given=z[rows], n_resamples=39, rng=0)
        for rows in (slice(None), order)
    )
    assert 0 < a.pvalue <= 1
    assert (a.statistic, a.pvalue, a.estimate) == pytest.approx((b.statistic, b.pvalue, b.estimate))


def test_too_many_conditions_raise(rng):
    x, y = rng.normal(size=(2, 200))
    for z in (rng.normal(size=(200, 190)), rng.integers(2, size=(200, 190))):
        with pytest.raises(ValueError, match="too many for"):
            ds.independence_test(x, y, given=z)


@pytest.mark.parametrize("options", [{"null": "permutation"}, {"method": np.dot}])
def test_permutation_with_continuous_given_raises(options, rng):
    x, y, z = rng.normal(size=(3, 100))
    with pytest.raises(ValueError, match="no strata to resample"):
        ds.independence_test(x, y, given=z, **options)


def test_confounder_with_eight_rows_in_each_cycle_is_bounded(rng):
    samples = (add_noises(rng, 2 * np.sin(120 * np.pi * z), z) for z in rng.random((30, 500)))
    assert np.mean([compute_pvalue(*s) <= 0.05 for s in samples]) <= compute_max_plausible_rate(30)


def test_outlier_in_given_keeps_power(rng):
    z, a, b = rng.normal(size=(3, 300))
    z[0] = 99_999_999
    assert compute_pvalue(z + a, z + a + b, z) <= 0.01


def test_rare_extremes_do_not_mask_a_relation_between_counts(rng):
    rates = rng.lognormal(-1.2, 1, 3000) * rng.lognormal(0, 0.8, (2, 3000))
    assert compute_pvalue(*rng.poisson(rates), rng.integers(2, size=3000)) < 1e-5
