import numpy as np
import pandas as pd
import pytest
import scipy
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import depstat as ds
from tests.cases import METHODS


def test_empty_rows_are_ignored():
    a, b = (ds.independence_test(table=t) for t in ([[6, 0], [0, 0], [0, 6]], [[6, 0], [0, 6]]))
    assert a.tidy().equals(b.tidy())


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("size", [300, 150_000])
@pytest.mark.parametrize("is_ordered", [False, True])
def test_table_equals_its_rows(method, size, is_ordered, rng):
    dtype = pd.CategoricalDtype(["low", "medium", "high"], ordered=is_ordered)
    x, y = (pd.Series(v, dtype=dtype) for v in rng.choice(dtype.categories, (2, size)))
    table = pd.crosstab(x, y).iloc[::-1] if is_ordered else pd.crosstab(x, y)
    a = ds.independence_test(table=table, method=method, rng=0)
    b = ds.independence_test(x, y, method=method, rng=0)
    assert (a.statistic, a.pvalue, a.estimate) == pytest.approx((b.statistic, b.pvalue, b.estimate))


@pytest.mark.parametrize("null", ["auto", "permutation", "bootstrap"])
def test_large_counts_match_pearson(null):
    table = np.array([[10**8, 10**8 + 30_000], [10**8, 10**8]])
    expected = scipy.stats.chi2_contingency(table, correction=False).pvalue
    result = ds.independence_test(table=table, null=null, n_resamples=1999, rng=0)
    assert result.pvalue == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([[1, -1], [2, 3]], "negative"),
        ([[1, 0.5], [2, 3]], "fractional"),
        ([[1, np.nan], [2, 3]], "missing"),
        ([1, 2, 3], "one column"),
        ([[1e12, 1], [1, 1]], "limit"),
        (pd.crosstab(np.arange(9) % 2, np.arange(9) % 3, margins=True), "totals"),
        (pd.DataFrame([[31, 19, 50], [19, 31, 50]], columns=["a", "b", "Total"]), "column 'Total'"),
        (pd.DataFrame([[5, 9], [1, 4], [4, 5]], index=["All", "a", "b"]), "row 'All'"),
        (pd.DataFrame([[90, 10], [10, 90], [101, 100]], index=["a", "b", "Total"]), "'Total'"),
        ([pd.Series({"yes": 9, "no": 1}), pd.Series({"no": 9, "yes": 1})], "different indexes"),
        ({"a": [31, 19], "b": [19, 31], "sum": [50, 50]}, "column 'sum'"),
    ],
)
def test_invalid_table_raises(table, message):
    with pytest.raises(ValueError, match=message):
        ds.independence_test(table=table)


def test_unlabelled_totals_warn():
    with pytest.warns(UserWarning, match="row '2' and column '2'"):
        ds.chi2(table=[[31, 19, 50], [19, 31, 50], [50, 50, 100]])


@pytest.mark.parametrize(
    "table",
    [
        {"year": [2019, 2020, 2021], "a": [20, 40, 10], "b": [30, 60, 15]},
        {"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "Freq": [50, 5, 5, 50]},
    ],
)
def test_label_column_warns(table):
    with pytest.warns(UserWarning, match="looks like labels"):
        ds.chi2(table=pd.DataFrame(table))


def test_missing_labels_are_dropped_and_counted():
    table = pd.DataFrame([[31, 19], [19, 31], [4, 0]], index=["a", "b", np.nan])
    result = ds.independence_test(table=table, rng=0)
    assert (result.n_obs, result.n_dropped, result.df) == (100, 4, 1)


def test_standard_margins_smooth_large_ordered_tables(rng):
    x, y = (pd.Categorical(v, ordered=True) for v in rng.integers(4, size=(2, 110_000)))
    expected = ds.hgr(x, y, margins="standard")
    assert ds.hgr(table=pd.crosstab(x, y), margins="standard") == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore:`table` has the sums")
@given(
    npst.arrays(
        int, npst.array_shapes(min_dims=2, max_dims=2, min_side=2), elements=st.integers(0, 10**6)
    )
)
def test_chi2_matches_scipy(table):
    nonempty = table[table.any(axis=1)][:, table.any(axis=0)]
    assume(min(nonempty.shape) > 1 and table.sum() > 2)
    expected = scipy.stats.chi2_contingency(nonempty, correction=False).statistic / table.sum()
    assert ds.chi2(table=table) == pytest.approx(expected, abs=1e-9)
