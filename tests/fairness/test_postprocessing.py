import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

import depstat as ds
from depstat import FairPostprocessor
from depstat.fairness.postprocessing import estimator as postprocessing
from tests.fair_fit.samples import (
    EXPECTED_FAILURES,
    AlternatingGroups,
    draw_column,
    draw_numbers,
    simulate_wages,
)

pytestmark = pytest.mark.filterwarnings("ignore:The validation rows are too few")
TRAIN, TEST = (simulate_wages(16_000, seed).bfill() for seed in (0, 1))
for frame in (TRAIN, TEST):
    frame["is_female"] = frame.sex == "F"
    frame["region"] = (frame.age.rank() // 1000 * 7).astype(int) % 17
COLUMNS = ["age", "is_female", "skill"]
HELD_OUT_NOISE = "ignore:On held-out rows"  # that estimate has a standard error of about 0.03
ANY_VERDICT = "ignore:The validation rows|The fit did not|On held-out rows"


class FirstColumnRegressor(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.n_features_in_ = 1
        return self

    def predict(self, X):
        return np.asarray(X)[:, 0]


@pytest.fixture(autouse=True)
def seed_tie_generator(monkeypatch):
    generator = np.random.default_rng(0)
    monkeypatch.setattr(postprocessing, "_create_tie_generator", lambda: generator)


def repair_scores(scores, attributes, **options):
    base = FirstColumnRegressor().fit(None, None)
    model = FairPostprocessor(base, prefit=True, random_state=0, **options)
    return model.fit(scores[:, None], scores, attributes)


@pytest.mark.parametrize(
    ("estimator", "target", "attributes", "criterion"),
    [
        (LogisticRegression(), "rich", ["sex"], "demographic_parity"),
        (LogisticRegression(), "rich", ["age", "sex"], "demographic_parity"),
        (LogisticRegression(), "rich", ["age"], "equal_opportunity"),
        (RidgeClassifier(), "rich", ["age"], "equalized_odds"),
        (Ridge(), "wage", ["region"], "demographic_parity"),
        (Ridge(), "wage", ["sex"], "equalized_odds"),
    ],
)
@pytest.mark.filterwarnings(HELD_OUT_NOISE)
def test_limit_holds_on_test_rows(estimator, target, attributes, criterion):
    model = FairPostprocessor(
        estimator, criterion=criterion, validation_fraction=0.7, random_state=0
    )
    model.fit(TRAIN[COLUMNS], TRAIN[target], sensitive_features=TRAIN[attributes])
    method = next(m for m in ("predict_proba", "decision_function", "predict") if hasattr(model, m))
    scores = getattr(model, method)(TEST[COLUMNS], sensitive_features=TEST[attributes])
    options = {"y_true": TEST[target], "criterion": criterion, "max_dependence": 0.1, "rng": 0}
    audit = ds.fairness_audit(y_pred=scores, sensitive_features=TEST[attributes], **options)
    assert model.fraction_ > 0
    assert audit.verdict != "exceeds"
    assert audit.tidy().estimate.max() < 0.11
    assert np.corrcoef(scores.reshape(16_000, -1)[:, -1], TEST.skill)[0, 1] > 0.8


def test_full_transport_equals_gaussian_barycenter(rng):
    group = np.arange(20_000) % 2
    scores = 4 * group + (1 + group) * rng.normal(size=20_000)
    model = repair_scores(scores, group, max_dependence=0.03)
    actual = model.predict([[-1.0], [0.0], [4.0], [6.0]], [0, 0, 1, 1])
    assert actual == pytest.approx([0.5, 2, 2, 3.5], abs=0.1)


@pytest.mark.filterwarnings(HELD_OUT_NOISE)
def test_scores_move_only_as_far_as_limit_requires(rng):
    age, noise = rng.normal(size=(2, 8000))
    models = [
        repair_scores(0.6 * age + noise, age, max_dependence=limit, min_ratio=None)
        for limit in (0.95, 0.5, 0.1)
    ]
    assert 0 == models[0].fraction_ < models[1].fraction_ < 0.8 < models[2].fraction_
    assert (models[0].predict(noise[:, None], age) == noise).all()


@pytest.mark.filterwarnings(ANY_VERDICT)
@given(draw_numbers(40), draw_column(40, allow_missing=False), st.integers(0, 39))
def test_order_within_group_is_kept(scores, attribute, index):
    attribute = attribute if attribute.nunique() > 1 else pd.Series(np.arange(40) % 2)
    model = repair_scores(scores + attribute.rank().to_numpy() / 4, attribute)
    repeated = attribute.iloc[[index] * 200].reset_index(drop=True)
    predictions = model.predict(np.linspace(-8, 16, 200)[:, None], repeated)
    assert np.isfinite(predictions).all()
    assert (np.diff(predictions) >= -1e-12).all()


def test_tied_scores_do_not_identify_group(rng):
    group = rng.integers(2, size=20_000)
    scores = rng.binomial(6, 0.3 + 0.3 * group) * 1.0
    model = repair_scores(scores[:10_000], group[:10_000])
    adjusted = model.predict(scores[10_000:, None], group[10_000:])
    audit = ds.fairness_audit(
        y_pred=adjusted, sensitive_features=group[10_000:], max_dependence=0.1, rng=0
    )
    assert audit.verdict != "exceeds"
    assert audit.tidy().estimate[0] < 0.1


@pytest.mark.filterwarnings(ANY_VERDICT)
def test_three_classes_are_adjusted_separately():
    y = np.digitize(TRAIN.wage, [-1000, 1000])
    model = FairPostprocessor(
        LogisticRegression(solver="newton-cholesky"), sensitive="is_female", random_state=0
    )
    probabilities = model.fit(TRAIN[COLUMNS], y).predict_proba(TEST[COLUMNS])
    base_gap = (
        pd.Series(model.estimator_.predict_proba(TEST[COLUMNS])[:, 0])
        .groupby(TEST.sex)
        .mean()
        .diff()
        .abs()
        .max()
    )
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert (
        pd.DataFrame(probabilities).groupby(TEST.sex).mean().diff().abs().max().max()
        < 0.1
        < 0.15
        < base_gap
    )
    assert model.summary().verdict == "not met"  # the joint distribution still reveals the group


@pytest.fixture(scope="module")
def fitted():
    base = LinearRegression().fit(TEST[COLUMNS], TEST.wage)
    model = FairPostprocessor(base, prefit=True, sensitive="age", random_state=0)
    return model.fit(TRAIN[COLUMNS], TRAIN.wage, TRAIN.sex)


def test_round_trip_and_clone_predict_same(fitted, tmp_path):
    fitted.save(tmp_path / "map")
    loaded = FairPostprocessor.load(tmp_path / "map", estimator=fitted.estimator_)
    refit = clone(fitted).fit(TRAIN[COLUMNS], TRAIN.wage, TRAIN.sex)
    for other in (loaded, refit):
        assert (
            other.predict(TEST[COLUMNS], TEST.sex) == fitted.predict(TEST[COLUMNS], TEST.sex)
        ).all()
    assert str(loaded.summary()) == str(fitted.summary())
    assert vars(loaded).keys() == vars(fitted).keys()
    with pytest.raises(ValueError, match="scores of a `LinearRegression`"):
        FairPostprocessor.load(tmp_path / "map", estimator=Ridge())


def test_invalid_attributes(fitted):
    X = TEST[COLUMNS][:3]
    with pytest.warns(UserWarning, match=r"unseen groups \['X'\]"):
        assert np.isfinite(fitted.predict(X, ["F", "M", "X"])).all()
    with pytest.raises(ValueError, match="Pass the 2 that were used"):
        fitted.predict(X)
    with pytest.raises(ValueError, match="different indexes"):
        fitted.predict(X, TEST.sex[3:6])
    with pytest.raises(ValueError, match="`sensitive_features` is None"):
        FairPostprocessor(Ridge()).fit(X, [1, 2, 3])


def test_single_rows_with_discrete_features_get_equal_rates(rng, tmp_path):
    group = np.arange(8000) % 2
    model = repair_scores(rng.integers(2, size=8000) + 1.0 * group, group)
    model.save(tmp_path / "map")
    model = FairPostprocessor.load(tmp_path / "map", estimator=model.estimator_)
    for g in (0, 1):
        single = [model.predict([[g + i % 2]], [g])[0] for i in range(150)]
        batch = model.predict(g + np.arange(4000)[:, None] % 2, [g] * 4000)
        assert ks_2samp(single, batch).statistic < 0.17


def test_tie_generators_are_independent(monkeypatch):
    monkeypatch.undo()
    assert len({postprocessing._create_tie_generator().random() for _ in range(3)}) == 3


def test_distinct_rows_keep_prediction_in_any_batch_and_dtype():
    model = FairPostprocessor(DecisionTreeRegressor(max_depth=2), random_state=0)
    model.fit(TRAIN[COLUMNS], TRAIN.wage + 3000 * TRAIN.is_female, TRAIN.sex)
    X, sex = TEST[COLUMNS][:300], TEST.sex[:300]
    expected = model.predict(X, sex)
    tied = pd.Series(expected).groupby([model.estimator_.predict(X), sex.to_numpy()])
    assert tied.nunique().max() > 1
    for dtype in (float, np.float32, object, "category"):
        assert (model.predict(X.astype(dtype), sex) == expected).all()
    assert (model.predict(X[::-7], sex[::-7]) == expected[::-7]).all()


def test_attribute_names_must_match_fit(fitted):
    X, attributes = TEST[COLUMNS][:50], TEST[["sex", "age"]][:50]
    expected = fitted.predict(X, attributes)
    assert (fitted.predict(X, attributes[["age", "sex"]]) == expected).all()
    assert (fitted.predict(X, attributes.sex.to_numpy()) == expected).all()
    with pytest.raises(ValueError, match=r"\['age', 'Sex'\], and `fit` used \['sex', 'age'\]"):
        fitted.predict(X, attributes[["age", "sex"]].rename(columns={"sex": "Sex"}))
    with pytest.raises(ValueError, match="rename 'job'"):
        fitted.predict(X, TEST.job[:50])


def test_load_rejects_different_fitted_estimator(fitted, tmp_path):
    fitted.save(tmp_path / "map")
    other = LinearRegression().fit(TRAIN[COLUMNS], TRAIN.wage)
    with pytest.raises(ValueError, match="`estimator` gives other scores"):
        FairPostprocessor.load(tmp_path / "map", estimator=other)


@pytest.mark.filterwarnings(ANY_VERDICT)
def test_missing_nullable_booleans_are_dropped():
    frame = TRAIN[:1000]
    y = (frame.wage > 0).astype("boolean").mask(frame.index < 20)
    model = FairPostprocessor(LogisticRegression(), random_state=0)
    model.fit(frame[["skill"]], y, frame.sex)
    assert model.n_dropped_ == 20
    assert model.predict(frame[["skill"]], frame.sex).dtype == bool


def test_import_does_not_load_torch():
    code = "import sys, depstat; depstat.FairPostprocessor; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


class AlternatingPostprocessor(AlternatingGroups, FairPostprocessor):
    def _collect_attributes(self, X, sensitive_features):
        row_count = X.shape[0] if hasattr(X, "shape") else len(np.asarray(X))
        return super()._collect_attributes([("", range(row_count))], None)


@pytest.mark.filterwarnings(ANY_VERDICT + "|.*has the unseen groups")
@parametrize_with_checks(
    [
        AlternatingPostprocessor(estimator, random_state=0)
        for estimator in (LogisticRegression(), Ridge())
    ],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_groups_widen_limits_and_do_not_weaken_repair():
    rng = np.random.default_rng(0)
    person = np.arange(100).repeat(60)
    group = person % 2
    X = (rng.normal(size=100)[person] + group + 0.3 * rng.normal(size=6000))[:, None]
    model = FairPostprocessor(LinearRegression().fit(X, X[:, 0]), prefit=True, random_state=0)
    independent = clone(model).fit(X, X[:, 0], group)
    with pytest.warns(UserWarning, match="effective size"):
        clustered = clone(model).fit(X, X[:, 0], group, groups=person)
    assert (independent.summary().verdict, clustered.summary().verdict) == ("within", "undecided")
    assert clustered.dependence_[0]["upper_limit"] > independent.dependence_[0]["upper_limit"]
    assert clustered.fraction_ >= independent.fraction_
