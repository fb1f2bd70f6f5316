import pickle

import numpy as np
import pandas as pd
import pytest
import scipy
import torch
from hypothesis import given, settings
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, scale
from torch import nn

import depstat as ds
from depstat import fair_fit
from depstat.fair_fit import FairClassifier, FairRegressor
from tests.fair_fit.samples import FEATURES, draw_frame, draw_numbers, simulate_wages

SMALL, LARGE, TEST = simulate_wages(300), simulate_wages(8000), simulate_wages(10_000, seed=1)
FAST_OPTIONS = {"strength": 1, "max_epochs": 5, "random_state": 0}


def fit_classifier(X=SMALL[FEATURES], y=SMALL.rich, **options):
    return FairClassifier(**FAST_OPTIONS | options).fit(X, y, SMALL.age.to_numpy())


@pytest.mark.parametrize(
    ("target", "sensitive", "options"),
    [
        ("rich", ["age"], {}),
        ("rich", ["age"], {"model": "linear"}),
        ("rich", ["age"], {"model": "boosting"}),
        ("rich", ["sex"], {"criterion": "equal_opportunity", "pos_label": "yes"}),
        ("wage", ["age", "sex"], {}),
        pytest.param("wage", ["age"], {"criterion": "equalized_odds"}, marks=pytest.mark.gpu),
        pytest.param("rich", ["age"], {"device": "cuda"}, marks=pytest.mark.gpu),
    ],
)
@pytest.mark.filterwarnings("ignore:The validation rows are too few", "ignore:The fit did not")
def test_limit_holds_on_test_rows(target, sensitive, options):
    formula = f"{target} ~ {' + '.join(FEATURES)}"
    options = {"max_epochs": 40, "batch_size": 1024, "hidden": (16,), "random_state": 0} | options
    model = fair_fit.fit(formula, LARGE, sensitive=sensitive, **options)
    scores = model.predict(TEST) if target == "wage" else model.predict_proba(TEST)[:, 1]
    audit = ds.fairness_audit(
        y_true=TEST[target],
        y_pred=scores,
        sensitive_features=TEST[sensitive],
        criterion=model.criterion,
        pos_label=model.pos_label,
        max_dependence=0.1,
        rng=0,
    )
    assert (model.summary().verdict, audit.verdict) != ("within", "exceeds")
    assert audit.tidy().estimate.max() <= 0.11
    assert roc_auc_score(TEST.rich, scores) > 0.8


def test_small_validation_set_warns():
    options = {
        "sensitive": "age",
        "max_epochs": 60,
        "hidden": (8,),
        "learning_rate": 0.03,
        "random_state": 0,
    }
    with pytest.warns(UserWarning, match="too few to certify 0.1 for `age`"):
        model = fair_fit.fit("rich ~ skill + tenure", simulate_wages(1200), **options)
    assert model.summary().verdict == "undecided"
    (row,) = model.summary().tidy().itertuples()
    assert row.validation_estimate <= 0.1
    assert "estimate: on the validation rows" in str(model.summary())
    assert row.auc_constant == 0.5 < row.auc < row.auc_unconstrained + 0.005


def test_violated_limit_warns():
    with pytest.warns(UserWarning, match="did not bring `age` within 0.1"):
        model = fair_fit.fit(
            "wage ~ tenure", SMALL, sensitive="age", model="linear", random_state=0
        )
    assert model.summary().verdict == "not met"


def test_unpenalized_linear_model_equals_logistic_regression():
    X = scale(SMALL[["age", "tenure"]])
    with pytest.warns(UserWarning, match="without a penalty"):
        model = FairClassifier("linear", validation_fraction=0, random_state=0).fit(X, SMALL.rich)
    expected = LogisticRegression(tol=1e-8).fit(X, SMALL.rich).predict_proba(X)
    assert model.predict_proba(X) == pytest.approx(expected, abs=2e-3)


def test_strength_equals_lambda_of_mary_et_al():
    X, measure = SMALL[["tenure"]].assign(skill=SMALL.skill.fillna(0)), ds.Chi2(margins="standard")
    options = {"penalty": measure, "strength": 4e6, "validation_fraction": 0, "random_state": 0}
    predictions = FairRegressor("linear", **options).fit(X, SMALL.wage, SMALL.age).predict(X)

    def compute_objective(values):
        penalty = ds.chi2(values, SMALL.age, margins="standard")
        return np.mean((values - SMALL.wage) ** 2) + 4e6 * penalty

    for step in (-40, 40):
        assert compute_objective(predictions) < compute_objective(predictions + step * X.tenure)


@pytest.mark.parametrize("penalty", ["adaptive", "hgr", "chi2", "dcov", "rdc", "kl"])
def test_every_penalty_lowers_dependence(penalty):
    options = {"sensitive": "age", "model": "linear", "penalty": penalty, "random_state": 0}
    formula, frame = "rich ~ skill + tenure", LARGE[:600]
    models = (fair_fit.fit(formula, frame, strength=strength, **options) for strength in (0, 10))
    before, after = (ds.dcor(model.predict_proba(TEST)[:, 1], TEST.age) for model in models)
    assert after < before / 3


@pytest.mark.parametrize(("name", "measure"), [("dcov", ds.DCov()), ("kl", fair_fit.KL())])
def test_penalty_name_and_object_give_same_model(name, measure):
    by_name, by_object = (fit_classifier(penalty=p).predict_proba(SMALL) for p in (name, measure))
    assert (by_name == by_object).all()


def test_label_types_and_shapes_give_same_model():
    expected, is_rich = fit_classifier().predict_proba(TEST[:50]), SMALL.rich == "yes"
    categorical = pd.Categorical(SMALL.rich, ["yes", "no"])
    for y in (is_rich, 10 + 10 * is_rich, SMALL[["rich"]], categorical):
        model = fit_classifier(y=y)
        assert model.predict_proba(TEST[:50]) == pytest.approx(expected)
        assert set(model.predict(TEST[:50])) <= set(np.ravel(y))


def test_three_classes():
    y = 10 * (1 + np.digitize(SMALL.wage, [-1000, 1000]))
    model = fit_classifier(y=y, model="linear", criterion="equalized_odds", strength=0.1)
    assert model.classes_.tolist() == [10, 20, 30]
    assert model.score(SMALL, y) > 0.6


@settings(max_examples=10)
@given(draw_frame(12), draw_numbers(12))
def test_regressor_is_equivariant_to_target_units(X, y):
    y[:2], group = (-5, 5), np.arange(12) % 2
    predictions, scaled = (
        FairRegressor(strength=factor**2, max_epochs=3, random_state=0)
        .fit(X, factor * y + offset, group)
        .predict(X)
        for factor, offset in ((1, 0), (1024, 64))
    )
    assert scaled == pytest.approx(1024 * predictions + 64, abs=0.5)


def test_refit_is_deterministic_and_has_no_side_effects():
    module = nn.Sequential(nn.LazyLinear(8), nn.Dropout(), nn.Linear(8, 2))
    weight, rng_state = module[2].weight.clone(), torch.get_rng_state()
    model = fit_classifier(model=module)
    refit = clone(model).fit(SMALL[FEATURES], SMALL.rich, SMALL.age)
    for other in (refit, pickle.loads(pickle.dumps(model))):
        assert (other.predict_proba(SMALL) == model.predict_proba(SMALL)).all()
    assert torch.equal(module[2].weight, weight)
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_grid_search_over_pipeline():
    model = FairClassifier("linear", sensitive="age", random_state=0)
    pipeline = make_pipeline(FunctionTransformer(), model)
    search = GridSearchCV(pipeline, {"fairclassifier__strength": [0, 30]}, cv=2, scoring="roc_auc")
    search.fit(LARGE[["age", *FEATURES]][:1500], LARGE.rich[:1500])
    assert search.best_params_ == {"fairclassifier__strength": 0}
    assert len(search.best_estimator_[-1].predict(SMALL[FEATURES])) == 300


def test_named_and_passed_attributes_are_both_constrained():
    model = fit_classifier(SMALL[["sex", *FEATURES]], sensitive="sex")
    assert model.summary().tidy().attribute.tolist()[:2] == ["sensitive_features", "sex"]


def test_attribute_among_features_warns():
    with pytest.warns(UserWarning, match="`age` is also a column of `X`"):
        fit_classifier(X=SMALL[["age", *FEATURES]])


@pytest.mark.filterwarnings("ignore:The validation rows|On held-out rows|The fit did not")
def test_reported_dependence_predicts_that_of_new_rows(data_home):
    frame = ds.datasets.load_communities(data_home).dropna(axis=1)
    options = {"sensitive": "racepctblack", "hidden": (32,), "max_epochs": 90, "random_state": 0}
    results = []
    for is_test in (frame.index % 3 == fold for fold in range(3)):
        model, test = (
            fair_fit.fit("ViolentCrimesPerPop ~ .", frame[~is_test], **options),
            frame[is_test],
        )
        expected = ds.maximal_correlation(model.predict(test), test.racepctblack).estimate
        results.append(model.summary().tidy().assign(expected=expected))
    means = pd.concat(results).mean(numeric_only=True)
    assert means.estimate == pytest.approx(means.expected, abs=0.06)  # about 2 standard errors
    assert means.estimate > means.validation_estimate


@pytest.mark.filterwarnings("ignore:The validation rows are too few")
@pytest.mark.parametrize("case", ["integer code", "intersection"])
def test_search_removes_subgroup_dependence(case, rng):
    region, (sex, race), skill = (
        rng.integers(30, size=20_000),
        rng.random((2, 20_000)) < 0.5,
        rng.normal(size=20_000),
    )
    attributes = pd.DataFrame(
        {"region": region} if case == "integer code" else {"sex": sex, "race": race}
    )
    is_harmed = region == 13 if case == "integer code" else sex == race
    X, y = np.c_[skill, is_harmed], skill - 2 * is_harmed + rng.normal(size=20_000)
    options = {
        "hidden": (8,),
        "max_epochs": 40,
        "learning_rate": 0.03,
        "batch_size": 2048,
        "random_state": 0,
    }
    model = FairRegressor(**options).fit(X[:10_000], y[:10_000], attributes[:10_000])
    predictions = model.predict(X[10_000:])
    audit = ds.fairness_audit(
        y_pred=predictions, sensitive_features=attributes[10_000:], max_dependence=0.1, rng=0
    )
    assert audit.verdict != "exceeds"
    assert np.corrcoef(predictions, skill[10_000:])[0, 1] > 0.9


def test_tiny_groups_do_not_cancel_strength(data_home):
    frame = ds.datasets.load_compas(data_home).drop(columns="decile_score")
    options = {
        "sensitive": "race",
        "max_epochs": 60,
        "hidden": (16,),
        "learning_rate": 0.02,
        "random_state": 0,
    }
    weak, strong = (
        fair_fit.fit("two_year_recid ~ .", frame, strength=s, **options) for s in (0.1, 10)
    )
    assert strong.dependence_[0]["estimate"] < 0.1 < 0.2 < weak.dependence_[0]["estimate"]


@pytest.mark.filterwarnings("ignore:The validation rows are too few")
def test_scores_are_rounded_if_repeated_rows_reveal_attribute(rng):
    pattern = rng.integers(400, size=16_000)
    X, group = rng.normal(size=(400, 3))[pattern], rng.random(16_000) < 0.4 + 0.2 * (pattern % 2)
    y = X[:, 0] + rng.normal(size=16_000)
    model = FairRegressor(hidden=(8,), max_epochs=20, learning_rate=0.05, random_state=0)
    predictions = model.fit(X[:8000], y[:8000], group[:8000]).predict(X[8000:])
    options = {
        "sensitive_features": group[8000:],
        "max_dependence": 0.1,
        "min_ratio": None,
        "rng": 0,
    }
    assert ds.fairness_audit(y_pred=X[8000:, 0], **options).verdict == "exceeds"
    assert ds.fairness_audit(y_pred=predictions, **options).verdict != "exceeds"
    assert np.corrcoef(predictions, X[8000:, 0])[0, 1] > 0.9


def test_small_batches_match_large_batches():
    options = {"strength": 3, "hidden": (8,), "learning_rate": 0.02, "random_state": 0}
    small, large = (
        FairClassifier(batch_size=size, max_epochs=epochs, **options).fit(
            LARGE[FEATURES][:3000], LARGE.rich[:3000], LARGE.age[:3000]
        )
        for size, epochs in ((32, 3), (4096, 150))
    )
    assert small.metrics_["auc"] > large.metrics_["auc"] - 0.02
    assert ds.dcor(small.predict_proba(TEST)[:, 1], TEST.age) < 0.12


def test_weighted_linear_model_equals_weighted_ridge(rng):
    X, weights = scale(SMALL[["age", "tenure"]]), rng.exponential(size=300)
    model = FairRegressor("linear", strength=0, validation_fraction=0, random_state=0)
    actual = model.fit(X, SMALL.wage, SMALL.sex, sample_weight=100 * weights).predict(X)
    expected = Ridge(0.5).fit(X, SMALL.wage, sample_weight=weights / weights.mean()).predict(X)
    assert actual == pytest.approx(expected, abs=3)


def test_penalty_applies_to_weighted_population(rng):
    # The proxy predicts the group with opposite signs in two halves, and only one has weight.
    (skill, proxy, noise), sign = rng.normal(size=(3, 1200)), np.arange(1200) % 2 * 2 - 1
    X, group = np.c_[skill, proxy], sign * proxy + noise / 2 > 0
    model = FairRegressor("linear", strength=20, validation_fraction=0, random_state=0)
    weighted, unweighted = (
        np.ptp(model.fit(X, skill + proxy, group, weights).predict([[0, 0], [0, 1]]))
        for weights in (np.where(sign > 0, 1, 1e-3), None)
    )
    assert weighted < 0.2 < 0.5 < unweighted


def test_clusters_are_held_out_together(rng):
    clusters = np.arange(400) // 10
    X, y = np.eye(40)[clusters], rng.normal(size=40)[clusters]
    model = FairRegressor("linear", strength=0, random_state=0)
    assert model.fit(X, y, np.arange(400) % 2).metrics_["r2"] > 0.9
    assert model.fit(X, y, np.arange(400) % 2, groups=clusters).metrics_["r2"] < 0.1


def test_sparse_input_equals_dense_input():
    X = SMALL[["skill", "tenure"]].fillna(0).clip(0).to_numpy()
    sparse, dense = (fit_classifier(v).predict_proba(v) for v in (scipy.sparse.csr_array(X), X))
    assert (sparse == dense).all()
