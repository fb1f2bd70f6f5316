"""Seeded simulations of the level. `benchmarks.level` runs them at full size."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import depstat as ds
from benchmarks.level import (
    CONFOUNDERS,
    MARGINS,
    compute_max_plausible_rate,
    simulate_rejection_rate,
)
from tests.cases import METHODS


def assert_level(draw, n, sample_count, **options):
    rate, unwarned_count = simulate_rejection_rate(draw, n, sample_count, n_resamples=39, **options)
    assert unwarned_count == sample_count
    assert rate <= compute_max_plausible_rate(sample_count)


@pytest.mark.parametrize(
    ("method", "margins"),
    [*product(["adaptive", "dcov"], MARGINS), *product(["hgr", "chi2", "rdc", "hsic"], ["tied"])],
)
@pytest.mark.parametrize(("null", "n"), [("auto", 20), ("auto", 600), ("bootstrap", 30)])
def test_level(method, null, n, margins):
    assert_level(MARGINS[margins], n, 120, method=method, null=null)


@pytest.mark.parametrize(
    ("method", "margins"),
    [*product(METHODS, ["normal", "unbalanced"]), ("adaptive", "tied"), ("dcov", "cauchy")],
)
def test_asymptotic_level_or_sparsity_warning(method, margins, rng):
    if margins == "unbalanced" or (margins, method) == ("cauchy", "dcov"):
        with pytest.warns(UserWarning, match="too few for an asymptotic"):
            ds.independence_test(*MARGINS[margins](rng, 600), method=method, null="asymptotic")
    else:
        assert_level(
            MARGINS[margins],
            5000 if margins == "tied" else 600,
            120,
            method=method,
            null="asymptotic",
        )


@pytest.mark.parametrize("method", ["xi", "hoeffding"])
@pytest.mark.parametrize(("margins", "n"), [("normal", 500), ("tied", 30)])
def test_level_of_rank_measures(method, margins, n):
    assert_level(MARGINS[margins], n, 120, method=method)


@pytest.mark.parametrize("method", [*METHODS, "xi", "hoeffding"])
def test_asymptotic_pvalue_matches_permutations(method):
    x, y = ds.simulate("linear", 1500, 6, rng=3)
    limit, permuted = (
        ds.independence_test(x, y, method=method, null=null, n_resamples=3999, rng=0).pvalue
        for null in ("asymptotic", "permutation")
    )
    assert limit == pytest.approx(permuted, abs=4 * np.sqrt(permuted / 4000) + 0.005)


@pytest.mark.parametrize(
    "confounder", [c for c in CONFOUNDERS if c not in ("mixed", "three_columns")]
)
def test_conditional_level(confounder):
    assert_level(CONFOUNDERS[confounder], 300, 100)


@pytest.mark.parametrize(
    ("confounder", "method", "null"),
    [
        *[("linear", method, "sign_flip") for method in METHODS[1:]],
        ("linear", "chi2", "asymptotic"),
        ("strata", "chi2", "bootstrap"),
        ("strata", "rdc", "permutation"),
        ("strata", np.dot, "permutation"),
    ],
)
def test_conditional_level_of_other_methods_and_nulls(confounder, method, null):
    assert_level(CONFOUNDERS[confounder], 300, 100, method=method, null=null)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("has_number", [False, True])
def test_single_row_cannot_give_pvalue_below_one_over_n(method, has_number, rng):
    labels = pd.Categorical(np.r_[rng.integers(8, size=2600), 8 + np.arange(400)])
    x = pd.DataFrame({"label": labels, "number": rng.normal(size=3000)}) if has_number else labels
    for row in (2700, 2851, 2999):  # one in 7.5 orders puts the flag on a category of one row
        flag = np.arange(3000) == row
        result = ds.independence_test(x, flag, method=method, n_resamples=199, rng=0)
        assert result.pvalue > 1 / 3000
