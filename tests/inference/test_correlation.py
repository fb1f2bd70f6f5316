"""Signed tests against R 4.5.3, coin 1.4.3, ppcor 1.1 and scipy."""

import numpy as np
import pandas as pd
import pytest
import scipy
from hypothesis import given

import depstat as ds
from benchmarks.correlations import KINDS, LINEAR_KINDS, simulate_design
from tests.cases import assert_pooled_level, gaussian_pair, numeric_pairs

each_method = pytest.mark.parametrize("method", ["pearson", "spearman"])
SCIPY = {"pearson": scipy.stats.pearsonr, "spearman": scipy.stats.spearmanr}


@pytest.fixture
def run_test(data_home):
    def run(table, formula, method, **options):
        data = pd.read_csv(data_home / "r" / "tables" / f"{table}.csv")
        return ds.independence_test(formula, data=data, method=method, time=False, rng=0, **options)

    return run


@each_method
@pytest.mark.parametrize("alternative", ["two-sided", "less", "greater"])
@pytest.mark.filterwarnings("ignore:.*autocorrelated")
@given(numeric_pairs())
def test_coefficient_and_asymptotic_pvalue_equal_scipy(method, alternative, pair):
    expected = SCIPY[method](*pair, alternative=alternative)
    result = ds.independence_test(*pair, method=method, alternative=alternative, null="asymptotic")
    assert result.estimate == pytest.approx(expected.statistic, abs=1e-9)
    assert result.pvalue == pytest.approx(expected.pvalue, abs=1e-7)
    assert result.conf_int.low <= result.estimate + 1e-9 <= result.conf_int.high + 2e-9


@each_method
@pytest.mark.parametrize("kind", KINDS)
def test_sign_follows_the_columns(method, kind, rng):
    arguments = simulate_design(rng, kind, 300, 0.8) | {"method": method, "n_resamples": 499}
    x, y = arguments.pop("x"), arguments.pop("y")
    y = y + 4 * x if kind == "policy" else y
    rising, falling, swapped, opposite = (
        ds.independence_test(a, b, **arguments, alternative=alternative, rng=0)
        for a, b, alternative in [
            (x, y, "greater"),
            (x, -y, "less"),
            (y, x, "greater"),
            (x, y, "less"),
        ]
    )
    assert rising.estimate > 0.1
    assert rising.statistic > 0 > falling.statistic
    assert [-falling.estimate, swapped.estimate] == pytest.approx([rising.estimate] * 2, abs=1e-6)
    assert max(rising.pvalue, falling.pvalue, swapped.pvalue) < 0.02 < 0.9 < opposite.pvalue


def test_default_equals_cor_test(run_test):
    result = run_test("cars", "dist ~ speed", "pearson")
    assert (result.statistic, result.df) == (pytest.approx(9.46398999), 48)
    assert result.pvalue == pytest.approx(1.48983650e-12, rel=1e-6, abs=0)
    assert result.conf_int == pytest.approx((0.68164222, 0.88620363))
    result = run_test("cars", "dist ~ speed", "pearson", alternative="greater")
    assert result.conf_int == pytest.approx((0.70548564, 1))
    result = run_test("cars", "dist ~ speed", "spearman")
    assert (result.estimate, result.pvalue) == pytest.approx(
        (0.83035684, 8.8245584e-14), rel=1e-6, abs=0
    )


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("pearson", (0.59198016, 4.8165038, 1.8419636e-05)),
        ("spearman", (0.42706732, 3.0971094, 0.0034356983)),
    ],
)
def test_partial_correlation_equals_ppcor(run_test, method, expected):
    result = run_test("swiss", "Fertility ~ Catholic | Education + Agriculture", method)
    assert (result.estimate, result.statistic, result.pvalue) == pytest.approx(expected)


def test_stratified_tables_equal_mantelhaen_test(run_test):
    result = run_test("UCBAdmissions", "Admit ~ Gender | Dept", "pearson", freq_weights="Freq")
    assert "M^2 = 1.5246, df = 1, p-value = 0.2169" in repr(result)
    result = run_test("HairEyeColor", "Hair ~ Eye | Sex", "adaptive", freq_weights="Freq")
    assert "M^2 = 140.28, df = 9" in repr(result)
    assert result.df == 9


@pytest.mark.parametrize(
    ("arguments", "z", "asymptotic", "exact"),
    [
        (("npk", "`yield` ~ N | block", "pearson"), 2.5281242, 0.011467378, 0.0062157),
        (("sleep", "extra ~ group | factor(ID)", "pearson"), 2.5437591, 0.010966670, 0.0039063),
        (("ToothGrowth", "len ~ dose | supp", "spearman"), 6.5011358, 7.97158e-11, 0),
    ],
)
def test_blocked_test_equals_coin(run_test, arguments, z, asymptotic, exact):
    result = run_test(*arguments, null="asymptotic")
    assert (result.statistic, result.pvalue) == pytest.approx((z, asymptotic), rel=1e-5)
    assert run_test(*arguments).pvalue == pytest.approx(exact, abs=0.002)


def test_numbered_pairs_give_the_paired_t_test(rng):
    before, change = rng.normal(size=(2, 12))
    after = before + change / 3
    arguments = np.repeat([0, 1], 12), np.r_[before, after]
    result = ds.independence_test(*arguments, given=np.tile(np.arange(12), 2), method="pearson")
    assert result.pvalue == pytest.approx(scipy.stats.ttest_rel(before, after).pvalue)


def test_one_coincidence_of_rare_values_is_not_decisive():
    x = np.arange(300) == 7
    result = ds.independence_test(x, x, method="pearson", time=False, rng=0)
    assert result.pvalue == pytest.approx(1 / 300, rel=0.4)


def test_weighted_coefficient_equals_that_of_repeated_rows(rng):
    (x, y), weights = gaussian_pair(rng, 60, 0.5), rng.integers(1, 5, 60)
    for method, compute in SCIPY.items():
        actual = ds.independence_test(x, y, sample_weight=weights, method=method).estimate
        assert actual == pytest.approx(compute(x.repeat(weights), y.repeat(weights)).statistic)


def test_level_and_coverage(rng):
    def run_tests(kind, correlation):
        samples = (simulate_design(rng, kind, 100, correlation) for _ in range(85))
        return [
            ds.independence_test(**s, method="pearson", n_resamples=199, rng=0) for s in samples
        ]

    assert_pooled_level({kind: [r.pvalue for r in run_tests(kind, 0)] for kind in KINDS})
    intervals = np.array([r.conf_int for kind in LINEAR_KINDS for r in run_tests(kind, 0.3)])
    assert 0.915 <= np.mean((intervals[:, 0] <= 0.3) & (intervals[:, 1] >= 0.3)) <= 0.98


def test_screen_reports_signed_estimates(rng):
    frame = pd.DataFrame(rng.normal(size=(80, 3)) @ rng.normal(size=(3, 3)))
    tests = ds.pairwise_test(frame, method="spearman").tidy()
    expected = frame.corr("spearman").to_numpy()[np.triu_indices(3, 1)]
    assert tests.estimate.tolist() == tests.spearman.tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alternative": "greater"}, "has no sign"),
        ({"method": "pearson", "alternative": "two.sided"}, "Did you mean 'two-sided'"),
        ({"method": "spearman", "x": list("abc") * 10}, "ordered=True"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(ValueError, match=message):
        ds.independence_test(**{"x": range(30), "y": range(30)} | options)
