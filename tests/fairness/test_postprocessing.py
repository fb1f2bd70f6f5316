import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import ks_2samp
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

import depstat as ds
from depstat import FairPostprocessor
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
ANY_VERDICT = "ignore:The validation rows|The fit did not|On held-out rows|Equal rows|Under these"


class FirstColumnRegressor(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.n_features_in_ = 1
        return self

    def predict(self, X):
        return np.asarray(X)[:, 0]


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
    assume(model.adjustments_[0].level_map is None)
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
def test_three_classes_meet_the_limit():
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
    assert model.summary().verdict == "within"
    assert model.score(TEST[COLUMNS], np.digitize(TEST.wage, [-1000, 1000])) > 0.65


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


@pytest.mark.filterwarnings(ANY_VERDICT)
def test_only_identifiers_split_equal_rows(rng, tmp_path):
    group = np.arange(8000) % 2
    scores = 1.0 * (rng.random(8000) < 0.2 + 0.4 * group)[:, None]
    repair_scores(scores[:, 0], group).save(tmp_path / "map")
    model = FairPostprocessor.load(tmp_path / "map", estimator=FirstColumnRegressor().fit(0, 0))
    plain, identifiers = model.predict(scores, group), np.arange(8000)
    assert (pd.Series(plain).groupby([scores[:, 0], group]).nunique() == 1).all()
    split = model.predict(scores, group, row_ids=identifiers)
    assert (model.predict(scores[::-7], group[::-7], 1.0 * identifiers[::-7]) == split[::-7]).all()
    assert ks_2samp(split[group == 0], split[group == 1]).statistic < 0.1
    assert np.corrcoef(split, scores[:, 0])[0, 1] > 0.5


def draw_unequal_quality(rng, n=20_000):
    """The scores rank better in one group, so no increasing map equalizes the odds."""
    group, y = rng.integers(2, size=(2, n))
    shift = 1 + 1.5 * group
    return expit(shift * (shift * (y - 0.5) + rng.normal(size=n))), y, group


@pytest.mark.filterwarnings(HELD_OUT_NOISE)
def test_solver_equalizes_odds_of_stored_scores(rng, tmp_path):
    model = FairPostprocessor("precomputed", criterion="equalized_odds", random_state=0)
    model.fit(*draw_unequal_quality(rng)).save(tmp_path / "map")
    scores, y, group = draw_unequal_quality(rng)
    adjusted = FairPostprocessor.load(tmp_path / "map").predict_proba(scores, group)[:, 1]
    assert (adjusted == model.predict_proba(scores, group)[:, 1]).all()
    options = {"criterion": "equalized_odds", "max_dependence": 0.1}
    audit = ds.fairness_audit(y_true=y, y_pred=adjusted, sensitive_features=group, **options)
    assert audit.verdict != "exceeds"
    assert audit.tidy().estimate[0] < 0.11
    assert roc_auc_score(y, adjusted) > 0.74  # the weaker group's is 0.76


@pytest.mark.parametrize("rate", ["selection_rate", "tpr", "fpr"])
def test_gap_holds_on_new_rows(rate, rng):
    model = FairPostprocessor("precomputed", threshold=0.3, max_gap={rate: 0.03}, random_state=0)
    model.fit(*draw_unequal_quality(rng, 40_000))
    scores, y, group = draw_unequal_quality(rng, 40_000)
    decisions = model.predict(scores, group)
    assert (decisions == (model.predict_proba(scores, group)[:, 1] >= 0.3)).all()
    rows = {"selection_rate": y >= 0, "tpr": y == 1, "fpr": y == 0}[rate]
    assert np.ptp(pd.Series(decisions[rows]).groupby(group[rows]).mean()) < 0.04
    assert np.mean(decisions == y) > 0.68


def test_own_decisions_are_kept_if_nothing_needs_repair(rng):
    X, group = TRAIN[["skill"]], rng.integers(2, size=16_000)
    y = np.digitize(TRAIN.wage, [-1500, 0, 1500])
    for base, target in [
        (FixedThresholdClassifier(LogisticRegression(), threshold=0.15), y > 2),
        (SVC(decision_function_shape="ovo"), y),
        (SVC(decision_function_shape="ovo"), y.clip(1)),
    ]:
        base.fit(X[:300], target[:300])
        model = FairPostprocessor(base, prefit=True, random_state=0).fit(X, target, group)
        assert (model.predict(X, group) == base.predict(X)).all()


def test_load_rejects_other_model_of_categorical_inputs(tmp_path):
    X = TRAIN[["job", "skill"]].astype({"job": "category"})
    base, inverted = (
        make_pipeline(
            make_column_transformer((OneHotEncoder(), ["job"]), remainder="passthrough"), Ridge()
        ).fit(X, sign * TRAIN.wage)
        for sign in (1, -1)
    )
    FairPostprocessor(base, prefit=True, random_state=0).fit(X, TRAIN.wage, TRAIN.sex).save(
        tmp_path / "map"
    )
    FairPostprocessor.load(tmp_path / "map", estimator=base)
    with pytest.raises(ValueError, match="gives other scores"):
        FairPostprocessor.load(tmp_path / "map", estimator=inverted)


@pytest.mark.filterwarnings(ANY_VERDICT)
@pytest.mark.parametrize("is_routed", [False, True])
def test_weights_reach_nested_pipeline(is_routed):
    y, weights = np.arange(400) % 2 * 1.0, np.where(np.arange(400) % 2, 9.0, 1.0)
    with config_context(enable_metadata_routing=is_routed):
        step = Ridge().set_fit_request(sample_weight=True) if is_routed else Ridge()
        model = FairPostprocessor(make_pipeline(make_pipeline(step)), random_state=0)
        model.fit(np.zeros((400, 1)), y, np.arange(400) // 200, sample_weight=weights)
    assert model.estimator_.predict([[0]]) == pytest.approx(0.9, abs=0.02)


@pytest.mark.filterwarnings(HELD_OUT_NOISE)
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
