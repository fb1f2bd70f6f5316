import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from sklearn.feature_selection import SelectKBest

import depstat as ds
from benchmarks.level import compute_max_plausible_rate
from tests.cases import columns


def test_select_k_best_finds_nonlinear_features(rng):
    features = rng.normal(size=(400, 8))
    features[:, 0] = 1
    target = abs(features[:, 2]) + np.cos(2 * features[:, 5]) > 1
    selector = SelectKBest(ds.score_features, k=2).fit(features, target)
    assert selector.get_support(indices=True).tolist() == [2, 5]
    assert (selector.scores_[0], selector.pvalues_[0]) == (0, 1)


@settings(max_examples=10)
@given(columns(60), columns(60), columns(60))
def test_first_selected_feature_has_highest_score(a, b, y):
    features = pd.DataFrame({"a": a, "b": b})
    scores, pvalues = ds.score_features(features, y)
    expected = [features.columns[scores.argmax()]] if 2 * pvalues.min() <= 0.05 else []
    assert ds.select_features(features, y, max_features=1) == expected


def test_redundant_features_are_omitted(rng):
    a, b, c, noise = rng.normal(size=(4, 500))
    features, target = np.column_stack([a + c / 2, b, a, c]), 3 * a + np.sin(2 * b) + noise / 2
    assert ds.select_features(features, target) == [2, 1]


def test_false_selection_rate(rng):
    samples = rng.normal(size=(60, 30, 4))
    rate = np.mean([bool(ds.select_features(s[:, 1:], s[:, 0], rng=rng)) for s in samples])
    assert rate <= compute_max_plausible_rate(60)


def test_identifier_feature_warns():
    features = {"id": [f"row{i}" for i in range(50)], "x": np.arange(50)}
    with pytest.warns(UserWarning, match="1 features cannot be tested.*identifier"):
        assert ds.score_features(features, np.arange(50))[0].argmax() == 1


def test_selection_reports_each_step(rng):
    a, b, c, noise = rng.normal(size=(4, 3000))
    selected = ds.select_features({"c": c, "b": b, "a": a}, 2 * a + b + noise)
    steps = pickle.loads(pickle.dumps(selected)).tidy()
    assert selected == steps.feature.tolist() == ["a", "b"]
    assert steps.gain.tolist() == pytest.approx([(4 / 6) ** 0.5, 0.5**0.5], abs=0.03)
    assert steps.pvalue_adjusted.tolist() == pytest.approx(steps.pvalue * [3, 2], rel=1e-9, abs=0)
