"""Reference values, and Hypothesis strategies that draw the values of columns."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from benchmarks.level import compute_max_plausible_rate
from depstat.measures import MEASURES
from depstat.measures.protocols import SupportsMoments

REFERENCE = json.loads((Path(__file__).parent / "values.json").read_text())
METHODS = tuple(name for name, m in MEASURES.items() if isinstance(m, SupportsMoments))
NUMERIC_KINDS = ("float", "tied", "binary")
KINDS = (*NUMERIC_KINDS, "text")
seeds = st.integers(0, 2**32 - 1)


@st.composite
def columns(draw, n, kinds=KINDS):
    """Draw a complete column of `n` rows, which varies unless its kind is "constant"."""
    kind = draw(st.sampled_from(kinds))
    if kind == "float":
        return draw(npst.arrays(int, n, elements=st.integers(-(10**5), 10**5), unique=True)) / 1000
    if kind == "constant":
        return np.full(n, draw(st.floats(-10, 10)))
    max_code = {"binary": 1, "date": 255}.get(kind, 3)
    codes = np.frombuffer(draw(st.binary(min_size=n, max_size=n)), np.uint8) % np.int64(
        max_code + 1
    )
    codes[:2] = 0, 1
    if kind == "date":
        return np.datetime64("2020-01-01") + codes
    return np.array(list("abcd"))[codes] if kind == "text" else codes


@st.composite
def pairs(draw, kinds=KINDS, min_rows=12, max_rows=130):
    n = draw(st.integers(min_rows, max_rows))
    return draw(columns(n, kinds)), draw(columns(n, kinds))


def numeric_pairs(**sizes):
    return pairs(NUMERIC_KINDS, **sizes)


@st.composite
def incomplete_frames(draw, names="xy", n=30):
    """Draw a frame of any kinds, constants and dates included, with some missing values."""
    frame = pd.DataFrame({name: draw(columns(n, (*KINDS, "date", "constant"))) for name in names})
    missing_rows = st.lists(st.integers(0, n - 1), max_size=n // 8)
    return frame.apply(lambda column: column.mask(column.index.isin(draw(missing_rows))))


def assert_pooled_level(pvalues):
    """Check the 5% level over all the families in a dict of p-values, and loosely in each.

    With 800 p-values or more, a level of 10% passes the pooled bound less than once in 100 runs.
    """
    rates = {name: np.mean(np.asarray(values) <= 0.05) for name, values in pvalues.items()}
    pooled = np.concatenate(list(pvalues.values()))
    assert len(pooled) >= 800
    assert 0.02 <= np.mean(pooled <= 0.05) <= compute_max_plausible_rate(len(pooled)), rates
    for name, values in pvalues.items():  # a single broken family must not hide in the pool
        assert rates[name] <= compute_max_plausible_rate(len(values), 0.075), name


def gaussian_pair(rng, n, correlation):
    x, noise = rng.normal(size=(2, n))
    return x, correlation * x + np.sqrt(1 - correlation**2) * noise
