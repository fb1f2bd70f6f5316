import numpy as np
import pytest
import sklearn
from hypothesis import given
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_validate

import depstat as ds
from tests.fair_fit.samples import draw_numbers, simulate_wages


class FirstColumnModel:
    def predict(self, X):
        return X[:, 0]


def test_scorer_equals_audit_in_cross_validation():
    frame = simulate_wages(2000).fillna(0)
    X, folds = frame[["age", "skill"]], [(np.arange(1000), np.arange(1000, 2000))]
    scorer = ds.make_fairness_scorer(sensitive="age")
    result = cross_validate(
        LogisticRegression(), X, frame.rich, cv=folds, scoring=scorer, return_estimator=True
    )
    scores = result["estimator"][0].predict_proba(X[1000:])
    audit = ds.fairness_audit(y_pred=scores, sensitive_features=X.age[1000:], rng=0)
    assert -result["test_score"][0] == pytest.approx(audit.tidy().estimate[0])


@given(draw_numbers(30))
def test_score_is_invariant_to_monotone_maps(scores):
    scorer, group = ds.make_fairness_scorer(1), np.arange(30) % 2
    a, b = (scorer(FirstColumnModel(), np.c_[v, group]) for v in (scores, np.exp(scores)))
    assert -1 <= a == b <= 0


@pytest.mark.parametrize("is_routed", [False, True])
def test_search_passes_weights_to_scorer(is_routed, rng):
    """The prediction and the attribute are related only in rows of almost no weight."""
    attribute, noise = rng.normal(size=(2, 2000))
    is_heavy = np.arange(2000) % 2 == 0
    x = np.where(is_heavy, noise, attribute)
    with sklearn.config_context(enable_metadata_routing=is_routed):
        model = LinearRegression()
        model = model.set_fit_request(sample_weight=True) if is_routed else model
        search = GridSearchCV(model, {}, scoring=ds.make_fairness_scorer(1), cv=2)
        weighted = search.fit(np.c_[x, attribute], x, sample_weight=is_heavy + 1e-3).best_score_
        assert weighted > -0.2 > -0.4 > search.fit(np.c_[x, attribute], x).best_score_
