import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

import depstat as ds


def draw_features(rng, n=4000):
    """`unused` reveals the attribute, `skill` is unrelated to it, and `copy` resembles `proxy`."""
    attribute, noise = rng.normal(size=n), rng.normal(size=(6, n))
    columns = {"proxy": attribute + noise[0], "skill": noise[1], "unused": attribute + noise[2] / 4}
    columns |= {"copy": columns["proxy"] + noise[3] / 3, "second": attribute + noise[4]}
    columns["spread"] = np.exp(attribute / 2) * noise[5]
    return pd.DataFrame(columns), attribute


def compute_shares(X, model, attribute, uses_model, **options):
    audit = ds.fairness_audit(y_pred=model(X), sensitive_features=attribute, rng=0, **options)
    return audit.explain(X, model if uses_model else None).set_index("feature").share


@pytest.mark.parametrize("uses_model", [True, False])
@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (lambda X: 3 * X.proxy + X.second + 3 * X.skill, {"proxy": 0.75, "second": 0.25}),
        (lambda X: 2 * abs(X.spread) + X.skill, {"spread": 1}),
        (lambda X: np.where(X.proxy + X.skill > 0, "yes", "no"), {"proxy": 1}),
    ],
    ids=["linear", "nonlinear", "decisions"],
)
def test_shares_go_to_planted_proxies(model, expected, uses_model, rng):
    X, attribute = draw_features(rng)
    shares = compute_shares(X, model, attribute, uses_model)
    assert shares.to_dict() == pytest.approx(dict.fromkeys(shares.index, 0) | expected, abs=0.12)
    assert shares.index[0] == next(iter(expected))


def test_interaction_is_shared_equally(rng):
    a, b, skill = rng.normal(size=(3, 4000))
    X = pd.DataFrame({"a": a, "b": b, "skill": skill})
    shares = compute_shares(X, lambda X: X.a * X.b + X.skill / 2, a * b > 0, uses_model=True)
    assert shares.to_dict() == pytest.approx({"a": 0.5, "b": 0.5, "skill": 0}, abs=0.06)


def test_missing_feature_and_absent_dependence_are_not_attributed(rng):
    X, attribute = draw_features(rng)
    audit = ds.fairness_audit(y_pred=X.proxy + X.skill, sensitive_features=attribute)
    assert audit.explain(X[["skill"]]).set_index("feature").share["(not in X)"] > 0.9
    assert compute_shares(X, lambda X: X.skill, attribute, uses_model=True).isna().all()


@pytest.mark.parametrize("criterion", ["equalized_odds", "equal_opportunity"])
def test_criterion_excuses_what_the_outcome_explains(criterion, rng):
    group, noise = rng.integers(2, size=8000), rng.normal(size=(2, 8000))
    y_true = rng.random(8000) < 0.2 + 0.6 * group
    X = pd.DataFrame({"merit": 2 * y_true + noise[0], "proxy": group + noise[1]})
    shares = compute_shares(
        X, lambda X: X.merit + X.proxy, group, True, y_true=y_true, criterion=criterion
    )
    assert shares.to_dict() == pytest.approx({"proxy": 1, "merit": 0}, abs=0.15)


@settings(max_examples=3)
@given(st.floats(0.01, 100), st.permutations(range(6)), st.sampled_from(["numpy", "polars"]))
def test_units_order_and_container_do_not_change_shares(scale, order, container):
    X, attribute = draw_features(np.random.default_rng(0), 1000)
    model = LogisticRegression().fit(X.to_numpy(), X.proxy + X.second + X.skill > 0)
    audit = ds.fairness_audit(
        y_pred=model.decision_function(X.to_numpy()), sensitive_features=attribute
    )
    changed = X.iloc[:, order] * scale
    changed = (
        pytest.importorskip("polars").from_pandas(changed)
        if container == "polars"
        else changed.to_numpy()
    )

    def predict_changed(rows):
        return model.decision_function(np.asarray(rows)[:, np.argsort(order)] / scale)

    expected = audit.explain(X.to_numpy(), model).share.tolist()
    assert audit.explain(changed, predict_changed).share.tolist() == pytest.approx(
        expected, abs=0.05
    )


def test_invalid_arguments_raise(rng):
    X, attribute = draw_features(rng, 200)
    audit = ds.fairness_audit(y_pred=X.proxy, sensitive_features=attribute)
    with pytest.raises(ValueError, match="200 rows"):
        audit.explain(X[:100])
    with pytest.raises(ValueError, match="No output of `model`"):
        audit.explain(X, lambda X: X.skill)
    with pytest.raises(ValueError, match="`criterion` is 'calibration'"):
        audit.explain(X, criterion="calibration")
