from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from depstat import fair_fit
from depstat.fair_fit.stages.trees import TreeEnsemble
from tests.fair_fit.samples import FEATURES, draw_frame, draw_numbers, simulate_wages

FRAME = simulate_wages(150)
OPTIONS = {"sensitive": "sex", "strength": 1, "max_epochs": 3, "random_state": 0}
PIPELINE = make_pipeline(make_column_transformer((OneHotEncoder(), ["job"])), Ridge())


@settings(max_examples=10)
@given(draw_numbers((30, 2)))
def test_trees_equal_scikit_learn(X):
    X = X.astype(np.float32)
    booster = HistGradientBoostingClassifier(max_iter=3, min_samples_leaf=2).fit(
        X, np.arange(30) % 3
    )
    trees = TreeEnsemble.from_estimator(booster, X[:1])
    assert trees.compute_scores(X + 1 / 16) == pytest.approx(booster.decision_function(X + 1 / 16))
    with pytest.raises(ValueError, match="inconsistent node indices"):
        replace(trees, roots=trees.roots + len(trees.features))


@settings(max_examples=4)
@given(draw_frame(12))
def test_boosting_accepts_any_columns(X):
    model = fair_fit.FairRegressor("boosting", strength=1, max_epochs=1, random_state=0)
    assert np.isfinite(model.fit(X, np.arange(12.0), list("ab") * 6).predict(X)).all()


@pytest.mark.parametrize(
    ("target", "model"),
    [("rich", "boosting"), ("rich", RandomForestClassifier(3)), ("wage", PIPELINE)],
)
def test_round_trip_predicts_same_without_attribute(target, model, tmp_path):
    fitted = fair_fit.fit(f"{target} ~ {' + '.join(FEATURES)}", FRAME, model=model, **OPTIONS)
    fitted.save(tmp_path / "model")
    loaded = fair_fit.load(tmp_path / "model", model=fitted.estimator_)
    expected, actual = (
        getattr(m, "predict_proba", m.predict)(FRAME[FEATURES]) for m in (fitted, loaded)
    )
    assert (actual == expected).all()
    assert str(loaded.summary()) == str(fitted.summary())
    for invalid, message in (
        [] if model == "boosting" else [(None, "does not contain"), (model, "not fitted")]
    ):
        with pytest.raises(ValueError, match=message):
            fair_fit.load(tmp_path / "model", model=invalid)
