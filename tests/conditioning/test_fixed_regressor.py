import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import depstat as ds
from benchmarks.designs import compute_cycle, filter_noise
from depstat.conditioning.projection import Projection
from depstat.conditioning.series.error_model import run_gls_tests
from tests.cases import assert_pooled_level

TIMES = np.arange(200)
IS_AFTER = TIMES >= 100


def draw_noise(rng, coefficient=0.0):
    return filter_noise(rng.normal(size=200), coefficient)


NULLS = {
    "ratings": lambda rng: (IS_AFTER, rng.integers(1, 6, 200)),
    "counts": lambda rng: (IS_AFTER, rng.poisson(1, 200)),
    "labels": lambda rng: (IS_AFTER, rng.choice(list("abc"), 200)),
    "trend": lambda rng: (IS_AFTER, draw_noise(rng, 0.8) + TIMES / 50),
    "season": lambda rng: (TIMES >= 190, draw_noise(rng, 0.3) + compute_cycle(200, 12)),
    "random walk": lambda rng: (IS_AFTER, draw_noise(rng, 1)),
    "walk with noise": lambda rng: (IS_AFTER, draw_noise(rng, 1) / 4 + draw_noise(rng)),
    "switches": lambda rng: (TIMES // 25 % 2, draw_noise(rng, 0.7)),
    "time": lambda rng: (TIMES, draw_noise(rng, 0.6)),
    "filled walks": lambda rng: rng.normal(size=(2, 25)).cumsum(axis=1).repeat(8, axis=1),
}


def test_pooled_level_and_coverage_of_zero(rng):
    results = {
        name: [ds.independence_test(*draw(rng), time=TIMES) for _ in range(80)]
        for name, draw in NULLS.items()
    }
    assert_pooled_level({name: [r.pvalue for r in runs] for name, runs in results.items()})
    assert all((r.conf_int.low > 0) == (r.pvalue < 0.05) for v in results.values() for r in v)


@pytest.mark.parametrize("x", [TIMES, -TIMES, TIMES // 12, np.log1p(TIMES)])
def test_trend_is_not_removed_from_itself(x, rng):
    result = ds.independence_test(x, TIMES / 25 + draw_noise(rng), time=TIMES)
    assert result.pvalue < 1e-8
    assert result.estimate == pytest.approx(0.918, abs=0.03)


@pytest.mark.parametrize("switch_count", [1, 5, 6, 20])
def test_switches_are_detected(switch_count, rng):
    x = TIMES * (switch_count + 1) // 200 % 2
    assert ds.independence_test(x, 2 * x + draw_noise(rng), time=TIMES).pvalue < 1e-5


def test_season_is_not_removed_from_itself(rng):
    y = compute_cycle(200, 12) + draw_noise(rng, 0.5)
    assert ds.independence_test(TIMES % 12, y, time=TIMES).pvalue < 1e-8


def test_change_in_spread_is_detected(rng):
    y = draw_noise(rng) * np.where(IS_AFTER, 4, 1)
    assert ds.independence_test(IS_AFTER, y, time=TIMES).pvalue < 0.01


def test_interval_covers_the_correlation(rng):
    x = TIMES // 25 % 2
    results = (
        ds.maximal_correlation(x, 2 * x + draw_noise(rng, 0.5), time=TIMES) for _ in range(100)
    )
    expected = (1 / (1 + 4 / 3)) ** 0.5
    assert np.mean([r.conf_int.low <= expected <= r.conf_int.high for r in results]) >= 0.88


def test_booleans_and_text_agree_at_repeated_times(rng):
    times = pd.date_range("2020", periods=60).repeat(8)
    x, y = filter_noise(rng.normal(size=60), 0.7).repeat(8), rng.random(480) < 0.4
    first, second = (ds.independence_test(x, v, time=times) for v in (y, np.where(y, "a", "b")))
    assert first.plan.route == "fixed_regressor"
    assert first.pvalue == pytest.approx(second.pvalue)


def test_statistic_matches_statsmodels_glsar(rng):
    x = 1.0 * (np.arange(3000) // 100 % 2)
    y = x + filter_noise(rng.normal(size=3000), 0.6)
    expected = sm.GLSAR(y, sm.add_constant(x), rho=1).iterative_fit(10).tvalues[1] ** 2
    regressors = Projection.for_intercept(3000).orthonormalize(x[:, None])
    (test,) = run_gls_tests(regressors[:, :0], regressors, y, [1])
    assert test.statistic == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("formula", ["y ~ month | year", "y ~ month + year"])
def test_month_is_not_removed_beside_the_year(formula, rng):
    index = pd.date_range("2000", periods=200, freq="MS")
    columns = {"month": index.month, "year": index.year, "y": compute_cycle(200, 12)}
    frame = pd.DataFrame(columns, index).assign(y=lambda f: f.y + draw_noise(rng))
    assert ds.independence_test(formula, data=frame).pvalue < 1e-8


@pytest.mark.parametrize("length", [1, 3])
def test_short_intervention_is_detected(length, rng):
    x = np.isin(TIMES, 100 + np.arange(length))
    assert ds.independence_test(x, 8 * x + draw_noise(rng, 0.6), time=TIMES).pvalue < 1e-4


def test_policy_of_some_units_is_tested_beyond_units_and_times(rng):
    units, times = np.divmod(np.arange(80), 20)
    x = (units < 2) & (times >= 10)

    def compute_pvalue(effect):
        errors = filter_noise(rng.normal(size=(4, 20)), 0.5).ravel()
        y = effect * x + errors + 3 * units + rng.normal(size=20)[times]
        return ds.independence_test(x, y, cluster=units, time=times).pvalue

    assert np.mean([compute_pvalue(0) <= 0.05 for _ in range(60)]) <= 0.12
    assert compute_pvalue(6) < 0.001
