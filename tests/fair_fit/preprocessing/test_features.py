import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from depstat.fair_fit import FairClassifier
from tests.fair_fit.samples import FEATURES, simulate_wages

FRAME = simulate_wages(100)


@pytest.fixture(scope="module")
def model():
    estimator = FairClassifier(strength=1, max_epochs=3, random_state=0)
    return estimator.fit(FRAME[FEATURES], FRAME.rich, FRAME.age)


@given(st.lists(st.integers(0, 99), min_size=1, max_size=8), st.permutations(list(FRAME)))
def test_columns_are_matched_by_name_and_rows_are_independent(model, indices, names):
    polars = pytest.importorskip("polars")
    subset, expected = FRAME.iloc[indices][names], model.predict_proba(FRAME)[indices]
    for frame in (subset, polars.DataFrame({k: v.tolist() for k, v in subset.items()})):
        assert model.predict_proba(frame) == pytest.approx(expected)


def test_unexpected_values_warn(model):
    with pytest.warns(UserWarning, match="`(job|tenure)` is missing in 3 rows"):
        assert np.isfinite(model.predict_proba(FRAME[:3].assign(job=np.nan, tenure=None))).all()
    with pytest.warns(UserWarning, match="matched by position"):
        model.predict(FRAME[FEATURES].to_numpy())
    with pytest.warns(UserWarning, match="`job`.*not in the training data: 'pilot'"):
        model.predict(FRAME.assign(job="pilot"))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (FRAME.drop(columns="job"), "'job'"),
        (FRAME.iloc[0], r"iloc\[\[0\]\]"),
        (FRAME.assign(tenure="1,5"), "`tenure` contained numbers"),
        (FRAME.assign(tenure=np.inf), "`tenure` contains infinity"),
        (FRAME[::-1], "different indexes"),
    ],
)
def test_invalid_features_raise(model, X, message):
    with pytest.raises(ValueError, match=message):
        model.score(X, FRAME.rich)
