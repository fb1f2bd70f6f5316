import numpy as np
import pytest
from hypothesis import given, settings
from sklearn.linear_model import Ridge
from torch import nn

from depstat import fair_fit
from tests.fair_fit.samples import FEATURES, draw_frame, simulate_wages

FRAME = simulate_wages(300)
FAST_OPTIONS = {"strength": 1, "max_epochs": 3, "random_state": 0}


@settings(max_examples=10)
@given(draw_frame(12))
def test_formula_equals_estimator(X):
    y, group = np.array(["no", "yes"] * 6), list("aabb") * 3
    model = fair_fit.fit("y ~ .", X.assign(y=y, group=group), sensitive="group", **FAST_OPTIONS)
    expected = fair_fit.FairClassifier(**FAST_OPTIONS).fit(X, y, group).predict_proba(X)
    assert model.predict_proba(X) == pytest.approx(expected)
    assert expected.sum(axis=1) == pytest.approx(1)


def test_dot_excludes_attributes_and_summary_counts_dropped_rows():
    frame = FRAME.drop(columns="wage").assign(age=FRAME.age.mask(FRAME.index < 7))
    model = fair_fit.fit("rich ~ .", frame, sensitive=["age", "sex"], **FAST_OPTIONS)
    assert list(model.feature_names_in_) == FEATURES
    assert "219 training, 74 validation (7 deleted due to missingness)" in str(model.summary())


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("rich ~ log(tenure)", {}, "only selects columns"),
        ("rich ~ skill | job", {}, "one response and no"),
        ("rich ~ .", {"sensitive": "aeg"}, "Did you mean 'age'"),
        ("rich ~ .", {"sensitive": "rich"}, "both the response and"),
        ("rich ~ .", {"model": "tree"}, "`model` is 'tree'"),
        ("rich ~ .", {"model": nn.Linear(2, 1)}, r"must map \(n, 7\)"),
        ("rich ~ .", {"model": Ridge()}, "requires a classifier"),
        ("rich ~ .", {"penalty": "mi"}, "`penalty` is 'mi'"),
        ("rich ~ .", {"criterion": "equal_opportunity", "pos_label": "Y"}, "`pos_label`"),
        ("rich ~ .", {"max_dependence": 0}, "`max_dependence` is 0"),
        ("rich ~ .", {"strength": -1}, "`strength` is -1"),
        ("rich ~ .", {"device": "gpu"}, "`device` is 'gpu'"),
        ("rich ~ .", {"task": "regression"}, "is not numeric"),
        ("wage ~ .", {"task": "classification"}, "is continuous"),
    ],
)
def test_invalid_arguments_raise(formula, options, message):
    with pytest.raises(ValueError, match=message):
        fair_fit.fit(formula, FRAME, **{"sensitive": ["age", "sex"], "random_state": 0} | options)
