import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import depstat as ds
from depstat.backend import Backend
from depstat.fair_fit import FairClassifier, FairRegressor
from tests.fair_fit.samples import FEATURES, simulate_wages

pytestmark = pytest.mark.filterwarnings("ignore:The validation rows are too few")
TRAIN, TEST = simulate_wages(12_000), simulate_wages(20_000, seed=1)
OPTIONS = {"hidden": (16,), "random_state": 0}


def fit_classifier(y=TRAIN.rich, attribute=TRAIN.sex, **options):
    return FairClassifier(**OPTIONS | options).fit(TRAIN[FEATURES], y, attribute)


def test_probabilities_are_calibrated_and_repeatable():
    model = fit_classifier(attribute=TRAIN.age)
    probabilities = model.predict_proba(TEST[FEATURES])[:, 1]
    assert (model.predict_proba(TEST[FEATURES][::-9])[:, 1] == probabilities[::-9]).all()
    rates = (TEST.rich == "yes").groupby(probabilities).mean()
    assert rates.to_numpy() == pytest.approx(rates.index, abs=0.06)
    assert 8 < len(rates) <= 16


def test_fair_model_is_unchanged_despite_tiny_group(rng):
    group = np.where(np.arange(12_000) < 8, "tiny", rng.choice(["a", "b"], 12_000))
    X = TRAIN[["skill", "tenure"]].fillna(0)
    model = FairClassifier(LogisticRegression(), **OPTIONS).fit(X, TRAIN.rich, group)
    assert model.strength_ == 0
    expected = model.estimator_.predict_proba(((X - X.mean()) / X.std(ddof=0)).to_numpy())
    assert model.predict_proba(X) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("model", ["mlp", "boosting"])
def test_gap_holds_at_threshold(model):
    model = fit_classifier(
        attribute=TRAIN.age > 40, model=model, threshold=0.7, max_gap={"tpr": 0.03}
    )
    decisions = model.predict(TEST[FEATURES]) == "yes"
    assert (decisions == (model.predict_proba(TEST[FEATURES])[:, 1] >= 0.7)).all()
    rates = pd.Series(decisions)[TEST.rich == "yes"].groupby(TEST.age > 40).mean()
    assert np.ptp(rates) < 0.05 < 0.5 < rates.min()


def test_three_classes_meet_limit():
    train_classes, classes = (np.digitize(frame.wage, [-1000, 1000]) for frame in (TRAIN, TEST))
    predicted = fit_classifier(train_classes, TRAIN.age).predict(TEST[FEATURES])
    assert ds.maximal_correlation(pd.Categorical(predicted), TEST.age).estimate < 0.1
    assert np.mean(predicted == classes) > 0.6


def test_odds_of_continuous_target_are_equalized():
    model = FairRegressor(criterion="equalized_odds", **OPTIONS)
    predictions = model.fit(TRAIN[FEATURES], TRAIN.wage, TRAIN.age).predict(TEST[FEATURES])
    assert ds.maximal_correlation(predictions, TEST.age, given=TEST.wage).estimate < 0.12
    assert np.corrcoef(predictions, TEST.wage)[0, 1] > 0.8


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("criterion", ["demographic_parity", "equalized_odds"])
def test_fit_on_tensors_equals_fit_on_numpy_arrays(device, criterion, monkeypatch):
    options = {"attribute": TRAIN.age, "criterion": criterion, "max_epochs": 4}
    expected = fit_classifier(device="cpu", **options)
    monkeypatch.setattr("depstat.fair_fit.estimators.frontier.NUMPY", Backend(torch.device("cpu")))
    monkeypatch.setattr("depstat.fair_fit.estimators.predictor.convert_to_array", lambda x: x)
    actual = fit_classifier(device=device, **options)
    assert actual.strength_ > 0
    assert actual.metrics_["auc"] == pytest.approx(expected.metrics_["auc"], abs=0.005)
    difference = actual.predict_proba(TEST[FEATURES]) - expected.predict_proba(TEST[FEATURES])
    assert np.abs(difference).mean() < 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_gap": {"precision": 0.1}}, "`max_gap` is 'precision'"),
        ({"max_gap": {"tpr": 0.1}, "penalty": "dcov"}, "no penalty for gradient descent"),
        ({"max_gap": {"tpr": 0.1}, "strength": 1}, "Set only one"),
        ({"threshold": 50}, "`threshold` is 50"),
        ({"threshold": 0.5, "y": np.arange(12_000) % 3}, "two classes"),
    ],
)
def test_invalid_decision_options_raise(options, message):
    with pytest.raises(ValueError, match=message):
        fit_classifier(**options)
