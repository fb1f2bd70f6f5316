import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import torch

import depstat as ds

pl = pytest.importorskip("polars")
X = np.random.default_rng(0).integers(20, size=60)
Y = X + np.random.default_rng(1).normal(0, 5, 60)
DAYS = np.datetime64("2020-01-01") + X
TEXT = np.array(list("abc"))[X % 3]


def compute_statistic(x, y=Y, **options):
    return ds.independence_test(x, y, n_resamples=1, **options).statistic


@pytest.mark.parametrize("method", ["adaptive", "dcov"])
@pytest.mark.parametrize(
    "x",
    [
        X.tolist(),
        tuple(X),
        X[:, None],
        X.astype("int8"),
        X.astype("uint64"),
        X.astype("float16"),
        X.astype(object),
        X + 2**62,
        [Decimal(int(v)) for v in X],
        pd.Series(X, dtype="Int64"),
        pd.DataFrame({"x": X}),
        pd.Categorical(X, ordered=True, categories=range(20)),
        pl.Series(X),
        pl.Series(X, dtype=pl.Int128),
        pl.DataFrame({"x": X}),
        torch.tensor(X * 1.0, requires_grad=True),
        torch.tensor(X, dtype=torch.bfloat16),
        DAYS,
        DAYS.tolist(),
        pl.Series(DAYS),
        pd.Series(DAYS).dt.tz_localize("Asia/Tokyo"),
        [datetime.timedelta(days=int(v)) for v in X],
    ],
    ids=lambda x: type(x).__name__,
)
def test_containers_and_types_agree(x, method):
    assert compute_statistic(x, method=method) == pytest.approx(
        compute_statistic(X * 1.0, method=method)
    )


@pytest.mark.parametrize(
    "x",
    [
        TEXT.tolist(),
        pd.Series(TEXT),
        pd.Categorical(TEXT, categories=list("zcba")),
        pl.Series(TEXT),
        pl.Series(TEXT, dtype=pl.Categorical),
    ],
    ids=lambda x: type(x).__name__,
)
def test_text_containers_agree(x):
    assert compute_statistic(x) == pytest.approx(compute_statistic(TEXT))


@pytest.mark.parametrize(
    ("x", "clean"),
    [
        ([np.nan, *X[1:]], X),
        ([None, *X[1:]], X),
        ([pd.NA, *X[1:]], X),
        (pd.Series([None, *X[1:]], dtype="Int64"), X),
        (np.ma.array(X, mask=np.arange(60) == 0), X),
        (pl.Series([None, *X[1:].tolist()]), X),
        (pd.Series([pd.NaT, *DAYS[1:]]), X),
        ([np.nan, *TEXT[1:]], TEXT),
        (pl.Series([None, *TEXT[1:]]), TEXT),
        (pd.Categorical([None, *TEXT[1:]]), TEXT),
        (pd.Series([None, *(X[1:] > 9)], dtype="boolean"), X > 9),
    ],
)
def test_missing_values_are_dropped_and_counted(x, clean):
    result = ds.independence_test(x, Y, n_resamples=1)
    assert (result.n_obs, result.n_dropped) == (59, 1)
    assert result.statistic == pytest.approx(compute_statistic(clean[1:], Y[1:]))
    assert "1 row with missing values dropped" in str(result)
    with pytest.raises(ValueError, match="missing in 1 of 60 rows"):
        ds.independence_test(x, Y, nan_policy="raise")


def test_infinity_is_accepted_by_rank_methods_only():
    x = np.r_[-np.inf, np.log(np.arange(1, 60))]
    assert compute_statistic(x) == compute_statistic(np.arange(60))
    for method in ("dcov", ds.HGR(margins="standard")):
        with pytest.raises(ValueError, match="`x` contains infinity"):
            compute_statistic(x, method=method)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X[1:], Y, "59 rows.*60"),
        (pd.Series(X), pd.Series(Y, index=range(1, 61)), "different indexes"),
        (pd.Series([f"{i},5" for i in range(60)], name="price"), Y, "`price`.*identifier.*as text"),
        (np.zeros((60, 2, 2)), Y, "shape"),
        ([[1, 2], [3]], [1, 2], "differ in length"),
        (X * 1j, Y, "complex"),
        (5, Y, "not a column"),
        (pl.LazyFrame({"x": X}), Y, "collect"),
        ("y ~ x", None, "`data=`"),
        (X, None, "`table=`"),
    ],
)
def test_invalid_data_raise(x, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ds.independence_test(x, y)


def test_tuples_are_labels():
    pairs = pd.Series(list(zip(TEXT.tolist(), (X % 2).tolist(), strict=True)))
    assert compute_statistic(pairs) == pytest.approx(compute_statistic(pd.Categorical(X % 6)))


def test_multiindex_is_several_columns():
    index = pd.MultiIndex.from_arrays([X, TEXT])
    assert compute_statistic(index) == compute_statistic({"x": X, "text": TEXT})


@pytest.mark.parametrize(
    "nested", [pl.Series(np.ones((60, 2))), pl.Series([{"a": 1}] * 60), pl.Series([[1]] * 60)]
)
def test_nested_polars_column_fails_only_when_used(nested):
    data = pl.DataFrame({"x": X, "y": Y, "nested": nested})
    assert compute_statistic("x", "y", data=data) == compute_statistic(X)
    with pytest.raises(TypeError, match="`nested` contains lists"):
        compute_statistic("nested", "y", data=data)
