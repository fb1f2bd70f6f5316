import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given

import depstat as ds
from benchmarks.effect import CASES, simulate_estimates
from benchmarks.level import compute_max_plausible_rate
from tests.cases import REFERENCE, gaussian_pair, numeric_pairs, pairs, seeds


@pytest.mark.parametrize(
    "case", [c for c in CASES if "gaussian" in c or ("table" in c and "weak" not in c)]
)
def test_bias_width_and_coverage(case):
    summary = simulate_estimates(case, 2000, 150)
    assert abs(summary["bias"]) <= 0.02 + 2 * summary["sd"] / np.sqrt(150)
    assert summary["width"] < 0.14
    assert 1 - summary["coverage"] <= compute_max_plausible_rate(150)


@pytest.mark.parametrize("case", ["4 by 5 table, independent", "4 by 5 table, strong"])
def test_conservative_interval_covers(case):
    assert simulate_estimates(case, 300, 60, interval="conservative")["coverage"] >= 0.95


@given(pairs(), seeds)
def test_range_symmetry_and_row_order(pair, seed):
    x, y = pair
    order = np.random.default_rng(seed).permutation(len(x))
    result, other = ds.maximal_correlation(x, y), ds.maximal_correlation(y[order], x[order])
    assert 0 <= result.conf_int.low <= result.estimate <= result.conf_int.high <= 1
    assert (other.estimate, *other.conf_int) == pytest.approx((result.estimate, *result.conf_int))


@given(numeric_pairs())
def test_estimate_ignores_increasing_maps(pair):
    x, y = pair
    assert ds.maximal_correlation(x**3, 2 * y).estimate == ds.maximal_correlation(x, y).estimate


def test_perfect_dependence(rng):
    x = rng.normal(size=100)
    result = ds.maximal_correlation(x, x)
    assert result.estimate == 1
    assert 0.9 < result.conf_int.low <= result.conf_int.high == 1


def test_table_is_near_the_second_singular_value():
    case = REFERENCE["hair_eye"]
    result = ds.maximal_correlation(table=case["counts"])
    assert result.estimate == pytest.approx(case["hgr"], abs=0.02)


def test_transformations_recover_the_shape():
    x, y = ds.simulate("sine", 3000, 0.1, rng=0)
    result = ds.maximal_correlation(x, y)
    assert abs(np.corrcoef(result.x_transformed, np.sin(3 * np.pi * x))[0, 1]) > 0.98
    assert np.std(result.y_transformed) == pytest.approx(1)


def test_several_columns_give_the_multiple_correlation(rng):
    x = rng.normal(size=(3000, 6))
    y = x[:, :4].sum(axis=1) + 2 * rng.normal(size=3000)
    assert ds.maximal_correlation(x, y).estimate == pytest.approx(0.5**0.5, abs=0.03)


def test_categorical_given_reports_maximum_over_strata(rng):
    x, y = np.hstack([gaussian_pair(rng, 1500, r) for r in (0, 0.6)])
    result = ds.maximal_correlation(x, y, given=np.repeat(["a", "b"], 1500))
    assert result.estimate == pytest.approx(0.6, abs=0.05)


@pytest.mark.parametrize("partial", [0, 0.5])
@pytest.mark.parametrize("kind", ["continuous", "categorical"])
def test_conditional_interval_covers_the_partial_correlation(partial, kind, rng):
    def is_missed():
        z = rng.normal(size=600) if kind == "continuous" else rng.integers(3, size=600)
        x, y = gaussian_pair(rng, 600, partial)
        low, high = ds.maximal_correlation(x + z, y + z, given=z).conf_int
        return not low <= partial <= high

    assert np.mean([is_missed() for _ in range(100)]) <= compute_max_plausible_rate(100)


def test_conservative_interval_requires_categories(rng):
    with pytest.raises(ValueError, match="is for categories"):
        ds.maximal_correlation(rng.random(99), pd.Series(range(99)), interval="conservative")


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, z: rng.poisson(np.exp(1 + z)),
        lambda rng, z: np.round(3 * z + rng.normal(size=len(z)) / 2),
        lambda rng, z: np.exp(z) * rng.normal(size=len(z)),
        lambda rng, z: rng.logistic(size=len(z)) < 8 * z,
    ],
    ids=["counts", "rounded", "spread", "nearly determined"],
)
def test_conditional_estimate_is_zero_under_confounding(draw, rng):
    results = [
        ds.maximal_correlation(draw(rng, z), draw(rng, z), given=z)
        for z in rng.normal(size=(70, 600))
    ]
    assert np.mean([result.estimate for result in results]) < 0.06
    assert np.mean([result.conf_int.low > 0 for result in results]) <= compute_max_plausible_rate(
        70
    )


def test_matched_pairs(rng):
    pair = pd.Categorical(np.arange(1000) // 2)
    labels = [rng.choice(list("abcdefgh"), (2, 1000)) for _ in range(10)]
    assert np.mean([ds.maximal_correlation(*both, given=pair).estimate for both in labels]) < 0.06
    assert ds.maximal_correlation(
        *gaussian_pair(rng, 1000, 0.5), given=pair
    ).estimate == pytest.approx(0.5, abs=0.1)


def test_lower_limit_holds_with_many_categories(rng):
    def simulate_lower_limit():
        x, other = rng.integers(30, size=(2, 500)).astype(str)
        y = np.where(rng.random(500) < 0.3, x, other)
        return ds.maximal_correlation(pd.Categorical(x), pd.Categorical(y)).conf_int.low

    assert np.mean(
        [simulate_lower_limit() > 0.3 for _ in range(100)]
    ) <= compute_max_plausible_rate(100)


@pytest.mark.parametrize("is_paired", [False, True])
def test_subsampled_estimate_ignores_row_order(is_paired, rng, monkeypatch):
    monkeypatch.setattr("depstat.effect.residual.MAX_ROWS", 3000)
    z, a, b = rng.normal(size=(3, 8000))
    z = z[::2].repeat(2) if is_paired else z
    given = pd.Categorical(z) if is_paired else z
    x, y, order = z + a, z + 0.6 * a + 0.8 * b, rng.permutation(8000)
    result = ds.maximal_correlation(x, y, given=given)
    assert result.estimate == pytest.approx(0.6, abs=0.06)
    shuffled = ds.maximal_correlation(x[order], y[order], given=given[order])
    assert shuffled.estimate == pytest.approx(result.estimate)


@pytest.mark.parametrize("case", [c for c in CASES if re.search("Zipf|cycles|rotation", c)])
def test_coverage_with_rare_labels_many_turns_and_jumps(case):
    summary = simulate_estimates(case, 2000, 60)
    assert 1 - summary["coverage"] <= compute_max_plausible_rate(60)
    assert abs(summary["bias"]) < 0.06


def test_small_strata_neither_invent_nor_hide_dependence(rng):
    strata = pd.Categorical(np.arange(800) // 40)
    nulls = [ds.maximal_correlation(*rng.normal(size=(2, 800)), given=strata) for _ in range(25)]
    assert np.mean([result.estimate for result in nulls]) < 0.1
    x, y = rng.normal(size=(2, 2750))
    y[:750] = x[:750]
    strata = pd.Categorical(np.minimum(np.arange(2750) // 25, 30))
    assert ds.maximal_correlation(x, y, given=strata).estimate > 0.98


def test_irrelevant_given_keeps_rough_relation(rng):
    x, z = rng.random((2, 1000))
    y = np.sin(8 * np.pi * x) + 0.3 * rng.normal(size=1000)
    assert ds.maximal_correlation(x, y, given=z).estimate == pytest.approx(0.93, abs=0.03)


def test_indicators_of_rare_labels_do_not_seem_correlated(rng):
    samples = (np.eye(40)[rng.integers(40, size=(2, 80))] for _ in range(20))
    assert sum(ds.maximal_correlation(x, y).conf_int.low > 0 for x, y in samples) <= 2
