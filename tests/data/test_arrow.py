import numpy as np
import pandas as pd
import pytest

import depstat as ds

pa = pytest.importorskip("pyarrow")
LABELS = [None if index % 9 == 0 else ("low", "mid", "high")[index % 4 % 3] for index in range(90)]
Y = np.sin(np.arange(90)) + np.arange(90) % 4


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical(LABELS),
        pd.Categorical(LABELS, ["low", "mid", "high"], ordered=True),
        pa.array(LABELS, pa.string_view()),
    ],
    ids=["dictionary", "ordered dictionary", "string view"],
)
def test_table_gives_the_result_of_pandas(column):
    frame = {"x": LABELS if isinstance(column, pa.Array) else column, "y": Y}
    actual, expected = (
        ds.independence_test("y ~ x", data=data, rng=0)
        for data in (pa.table({"x": pa.array(column), "y": Y}), frame)
    )
    assert actual.n_dropped == 10
    assert actual.tidy().equals(expected.tidy())


def test_select_features_returns_names(rng):
    a, b = rng.normal(size=(2, 200))
    assert ds.select_features(pa.table({"a": a, "b": b}), b > 0) == ["b"]
