import numpy as np
import pytest
import scipy
from hypothesis import given
from hypothesis.extra.numpy import arrays
from sklearn import metrics

import depstat as ds
from depstat.fairness.comparisons import rates
from tests.fair_fit.samples import draw_numbers

GROUP = np.array(list("abc") * 8)
RATE_FUNCTIONS = {
    "selection_rate": lambda y, p: p.mean(),
    "tpr": lambda y, p: metrics.recall_score(y, p, zero_division=np.nan),
    "fpr": lambda y, p: metrics.recall_score(~y, p, zero_division=np.nan),
    "precision": lambda y, p: metrics.precision_score(y, p, zero_division=np.nan),
    "accuracy": metrics.accuracy_score,
}


def compute_metrics(y_true, y_pred, group=GROUP):
    options = {"sensitive_features": group, "criterion": "demographic_parity", "rng": 0}
    return ds.fairness_audit(y_true=y_true, y_pred=y_pred, **options).get_group_metrics()


@given(arrays(bool, 24), arrays(bool, 24))
def test_rates_equal_scikit_learn_and_scipy(y_true, y_pred):
    frame = compute_metrics(y_true, y_pred)
    assert frame.metric.unique().tolist() == list(RATE_FUNCTIONS)
    for row in frame[frame.group == "b"].itertuples():
        expected = RATE_FUNCTIONS[row.metric](y_true[GROUP == "b"], y_pred[GROUP == "b"])
        assert row.estimate == pytest.approx(expected, nan_ok=True)
        if row.n:
            interval = scipy.stats.binomtest(round(row.n * expected), row.n).proportion_ci()
            assert (row.conf_low, row.conf_high) == pytest.approx(interval)


@given(draw_numbers(24), draw_numbers(24))
def test_mean_errors_equal_scipy(y_true, errors):
    y_true = y_true + np.arange(24)
    frame = compute_metrics(y_true, y_true + errors + 0.01).set_index(["metric", "group"])
    row, values = frame.loc["mean_error", "a"], errors[GROUP == "a"] + 0.01
    margin = scipy.stats.t.ppf(0.975, 7) * values.std(ddof=1) / 8**0.5
    assert (row.estimate, row.conf_high) == pytest.approx((values.mean(), values.mean() + margin))


def test_rates_equal_fairlearn(rng):
    fairlearn = pytest.importorskip("fairlearn.metrics")
    y_true, y_pred = rng.random((2, 600)) < 0.4
    group = rng.choice(list("abc"), 600)
    functions = {"selection_rate": fairlearn.selection_rate, "fpr": fairlearn.false_positive_rate}
    expected = fairlearn.MetricFrame(
        metrics=functions, y_true=y_true, y_pred=y_pred, sensitive_features=group
    )
    actual = compute_metrics(y_true, y_pred, group).groupby("metric")
    for name in functions:
        assert actual.get_group(name).estimate.tolist() == pytest.approx(
            list(expected.by_group[name])
        )
        assert actual.get_group(name).ratio.min() == pytest.approx(expected.ratio()[name])


@pytest.mark.parametrize("sizes", [(30, 5000), (2000, 2000)])
@pytest.mark.parametrize("probabilities", [(0.01, 0.02), (0.4, 0.5)])
def test_ratio_interval_has_nominal_coverage(sizes, probabilities, rng):
    counts = rng.binomial(sizes, probabilities, (4000, 2)).T
    ratio = rates.estimate_ratio(*map(rates.estimate_rates, counts, sizes, [0.025] * 2))
    expected = probabilities[0] / probabilities[1]
    assert max(np.mean(ratio.low > expected), np.mean(ratio.high < expected)) <= 0.03
    assert np.mean(ratio.low > expected) > 0.001


@pytest.mark.parametrize("coding", ["text", "integers", "probabilities", "named probabilities"])
def test_each_class_has_its_rates(coding, rng):
    classes = np.array([3, 5, 8]) if coding == "integers" else np.array(["x", "y", "z"])
    probabilities, group = rng.dirichlet(np.ones(3), 600), rng.choice(["a", "b"], 600)
    y_true, predicted = rng.choice(classes, 600), classes[probabilities.argmax(1)]
    named = {label: probabilities[:, j] for j, label in reversed(list(enumerate(classes)))}
    y_pred = {"probabilities": probabilities, "named probabilities": named}.get(coding, predicted)
    frame = compute_metrics(y_true, y_pred, group).query("group == 'a'").groupby("metric").estimate
    pair = y_true[group == "a"], predicted[group == "a"]
    precision, recall, *_ = metrics.precision_recall_fscore_support(*pair)
    assert frame.get_group("tpr").tolist() == pytest.approx(recall)
    assert frame.get_group("precision").tolist() == pytest.approx(precision)
    assert frame.get_group("accuracy").item() == pytest.approx(metrics.accuracy_score(*pair))
