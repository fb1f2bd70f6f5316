"""Audits of clustered, weighted and time-ordered rows."""

import numpy as np
import pandas as pd
import pytest
import scipy

import depstat as ds


def run_audit(y_pred, sensitive_features, **options):
    options = {"max_dependence": 0.1, "rng": 0} | options
    return ds.fairness_audit(y_pred=y_pred, sensitive_features=sensitive_features, **options)


def assert_equal_audits(actual, expected):
    for method in ("tidy", "groups", "get_group_metrics", "get_dropped_rows"):
        pd.testing.assert_frame_equal(getattr(actual, method)(), getattr(expected, method)())


def get_metric(audit, name="selection_rate"):
    return audit.get_group_metrics().query("metric == @name")


def draw_table(rng, n):
    scores = rng.random(n)
    columns = {"score": scores, "y": rng.random(n) < scores, "job": rng.integers(2, size=n)}
    return pd.DataFrame(columns | {"sex": rng.choice(["F", "M"], n), "age": rng.normal(size=n)})


def audit_table(table, **options):
    options |= {"y_true": table.y, "given": table.job, "max_gap": {"fpr": 0.05}}
    return run_audit(table.score, table[["sex", "age"]], intersections=1, **options)


def draw_clusters(rng, count, mean_size):
    """Return the labels of unequal clusters, and scores with an intraclass correlation of 0.5."""
    cluster = np.arange(count).repeat(1 + rng.poisson(mean_size * rng.lognormal(0, 0.5, count)))
    return cluster, rng.normal(size=count)[cluster] + rng.normal(size=len(cluster))


def draw_autoregression(rng, n, correlation):
    noise = rng.normal(size=2 * n) * (1 - correlation**2) ** 0.5
    return scipy.signal.lfilter([1], [1, -correlation], noise)[n:]


def test_frequency_weights_equal_repeated_rows():
    rng = np.random.default_rng(0)
    table, counts = draw_table(rng, 150), rng.integers(4, size=150)
    table.loc[:9, "score"] = np.nan
    weighted = audit_table(table, freq_weights=counts)
    assert_equal_audits(weighted, audit_table(table.loc[table.index.repeat(counts)]))
    assert "design: frequency weights" in str(weighted)


def test_scale_of_sample_weight_has_no_effect():
    rng = np.random.default_rng(0)
    table, weights = draw_table(rng, 300), rng.integers(4, size=300)
    audit = audit_table(table, sample_weight=weights)
    assert_equal_audits(audit, audit_table(table, sample_weight=weights * 1e-7 / 3))
    assert "survey weights" in audit.to_html()


def test_equal_weights_and_single_row_clusters_equal_independent_rows():
    table = draw_table(np.random.default_rng(0), 200)
    audit = audit_table(table, sample_weight=np.full(200, 7.0), cluster=np.arange(200))
    assert_equal_audits(audit, audit_table(table))


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("is_attribute_constant", [False, True])
def test_metrics_match_cluster_robust_regression(is_weighted, is_attribute_constant):
    api = pytest.importorskip("statsmodels.api")
    rng = np.random.default_rng(0)
    cluster, scores = draw_clusters(rng, 900, 5)
    group = cluster % 3 if is_attribute_constant else rng.integers(3, size=len(cluster))
    weights = np.exp(is_weighted * scores.clip(-1, 1) / 2)
    audit = run_audit(scores, group, threshold=0, cluster=cluster, sample_weight=weights)
    for name, values in (("selection_rate", 1.0 * (scores >= 0)), ("mean_prediction", scores)):
        model = api.WLS(values, np.eye(3)[group], weights)
        expected = model.fit(cov_type="cluster", cov_kwds={"groups": cluster})
        actual = get_metric(audit, name)
        np.testing.assert_allclose(actual.estimate, expected.params, rtol=1e-5)
        widths = actual.conf_high - actual.conf_low
        np.testing.assert_allclose(widths, np.ptp(expected.conf_int(), axis=1), rtol=0.08)


def test_gap_matches_cluster_robust_difference():
    api = pytest.importorskip("statsmodels.api")
    rng = np.random.default_rng(0)
    cluster, scores = draw_clusters(rng, 600, 12)
    group = rng.random(len(cluster)) < rng.beta(0.5, 0.5, 600)[cluster]
    decisions = scores + 0.3 * group > 0
    audit = run_audit(decisions, group, cluster=cluster, max_gap={"selection_rate": 0.05})
    model = api.OLS(1.0 * decisions, api.add_constant(1.0 * group))
    expected = model.fit(cov_type="cluster", cov_kwds={"groups": cluster})
    margin = audit.tidy().upper_limit.iloc[-1] - expected.params[1]
    assert margin == pytest.approx(1.645 * expected.bse[1], rel=0.08)


def draw_clustered_arguments(rng):
    cluster, scores = draw_clusters(rng, 10, 30)
    return scores, cluster % 2, {"cluster": cluster}


def draw_series_arguments(rng):
    scores, attribute = (draw_autoregression(rng, 800, 0.95) for _ in range(2))
    return scores, attribute > 0, {"time": True}


def draw_survey_arguments(rng):
    scores, group = rng.normal(size=1000), rng.integers(2, size=1000)
    probability = np.where((scores > 0) == group, 0.7, 0.25)
    mask = rng.random(1000) < probability
    return scores[mask], group[mask], {"sample_weight": 1 / probability[mask]}


@pytest.mark.parametrize(
    "draw_arguments", [draw_clustered_arguments, draw_series_arguments, draw_survey_arguments]
)
def test_fair_scores_keep_level_and_coverage(draw_arguments):
    rng, records = np.random.default_rng(0), []
    for index in range(60):
        scores, group, design = draw_arguments(rng)
        audit = run_audit(scores, group, threshold=0, **design if index >= 15 else {})
        rates = get_metric(audit)
        miss_rate = ((rates.conf_low > 0.5) | (rates.conf_high < 0.5)).mean()
        records.append([audit.tidy().pvalue[0] <= 0.05, miss_rate, audit.verdict == "exceeds"])
    assert (np.mean(records[15:], axis=0) < [0.16, 0.18, 0.07]).all()
    assert (np.mean(records[:15], axis=0) > 0.2).all()  # without the design


def test_random_walks_keep_level_and_are_reported():
    rng, audits = np.random.default_rng(0), []
    for _ in range(50):
        scores, attribute = rng.normal(size=(2, 300)).cumsum(1)
        audits.append(run_audit(scores, attribute > np.median(attribute), time=True))
    assert np.mean([audit.tidy().pvalue[0] <= 0.05 for audit in audits]) <= 0.1
    assert np.mean(["so persistent" in str(audit) for audit in audits]) > 0.8


def test_weights_reveal_disparity_that_sampling_hides():
    rng = np.random.default_rng(0)
    group, decisions = rng.integers(2, size=6000), rng.random(6000) < 0.5
    weights = np.where(decisions & (group == 1), 0.4, 1)
    assert run_audit(decisions, group).verdict == "within"
    audit = run_audit(decisions, group, sample_weight=weights)
    assert audit.verdict == "exceeds"
    assert audit.tidy().disparate_impact[0] == pytest.approx(0.4 / 0.7, abs=0.04)
    assert run_audit(decisions, group, sample_weight=weights, time=True).verdict == "exceeds"


def test_ranges_are_weighted_quartiles():
    age = np.arange(1, 401) + 0.5
    weights = np.where(age < 101, 9, 1)  # the first 100 rows have three quarters of the weight
    audit = run_audit(np.arange(400) % 2, age, sample_weight=weights)
    assert get_metric(audit).n.tolist() == [33, 34, 33, 300]


def test_repeated_rows_of_a_person_are_not_fine_structure():
    rng = np.random.default_rng(0)
    person = np.arange(3000).repeat(4)
    scores, group = rng.random(3000)[person], rng.integers(2, size=3000)[person]
    assert run_audit(scores, group).verdict == "exceeds"
    audit = run_audit(scores, group, cluster=person, min_ratio=None)
    assert audit.verdict == "within"
    assert "design: 3,000 clusters" in str(audit)
    encoded = (np.floor(scores * 300) + group / 2) / 300
    assert run_audit(encoded, group, cluster=person).verdict == "exceeds"


def test_few_clusters_are_reported():
    rng = np.random.default_rng(0)
    decisions, group = rng.integers(2, size=(2, 4000))
    with pytest.raises(ValueError, match=r"`cluster` has 5 clusters.*`given`"):
        run_audit(decisions, group, cluster=np.arange(4000) % 5)
    with pytest.warns(UserWarning, match="8 clusters are too few"):
        audit = run_audit(decisions, group, cluster=np.arange(4000) % 8)
    assert audit.verdict == "undecided"
    assert "8 clusters are too few" in audit.tidy().note[0]


def test_group_of_two_clusters_is_not_certified_and_does_not_exceed():
    rng = np.random.default_rng(0)
    person = np.r_[np.arange(2).repeat(50), np.arange(2, 3000)]
    decisions, group = (rng.random(len(person)) < 0.5) & (person > 1), person < 2
    assert run_audit(decisions, group).verdict == "exceeds"
    audit = run_audit(decisions, group, cluster=person)
    assert audit.verdict == "undecided"
    assert "100 rows (effective size 2)" in audit.tidy().note[0]


@pytest.mark.parametrize("day_count", [1, 12, 21, 200, 3000])
def test_time_index_does_not_hide_disparity_that_follows_trend(day_count):
    rng = np.random.default_rng(0)
    progress = np.linspace(0, 1, 3000, endpoint=False)
    index = pd.to_datetime((progress * day_count).astype(int), unit="D").where(progress > 0)
    scores = pd.Series(4 * progress + rng.normal(size=3000), index)
    labels = np.where(progress < 0.4, rng.integers(2, size=3000), np.nan)  # recent ones are unknown
    criteria = ["demographic_parity", "equal_opportunity"]
    audit = run_audit(scores, rng.random(3000) < progress, y_true=labels, criterion=criteria)
    assert audit.verdict == "exceeds"
    assert audit.tidy().estimate[0] > 0.35
    assert "design: time series from the index" in str(audit)


def test_time_index_without_serial_dependence_equals_independent_rows():
    rng = np.random.default_rng(0)
    table = draw_table(rng, 300).set_index(pd.to_datetime(rng.integers(90, size=300), unit="D"))
    audit = audit_table(table)
    assert_equal_audits(audit, audit_table(table, time=False))
    assert "without serial dependence" in str(audit)


def test_panel_index_gives_clusters_unless_its_units_are_the_groups():
    index = pd.MultiIndex.from_product([range(12), pd.date_range("2020", periods=100)])
    unit = index.get_level_values(0).to_numpy()
    scores = pd.Series(np.random.default_rng(0).normal(size=1200) + 2 * (unit == 0), index)
    assert "12 clusters from the index" in str(run_audit(scores, unit % 2))
    assert run_audit(scores, unit).verdict == "exceeds"


def test_rows_without_design_are_counted():
    decisions, group = np.random.default_rng(0).integers(2, size=(2, 200))
    cluster = np.where(np.arange(200) < 20, np.nan, np.arange(200) // 4)
    audit = run_audit(decisions, group, cluster=cluster)
    assert audit.get_dropped_rows()[["missing_y_pred", "missing_design"]].sum().tolist() == [0, 20]
    assert audit.tidy().n_obs[0] == get_metric(audit).n.sum() == 180
    assert "No time, cluster or weight" in audit.to_html()


@pytest.mark.parametrize(
    ("design", "error_type", "pattern"),
    [
        ({"cluster": "person"}, TypeError, "Pass the frame that contains it"),
        ({"freq_weights": [1] + [0] * 39}, ValueError, "leave 1 observations"),
        ({"freq_weights": [2_000_000] * 40}, ValueError, "audit a random sample"),
    ],
)
def test_invalid_design_raises(design, error_type, pattern):
    with pytest.raises(error_type, match=pattern):
        run_audit([0, 1] * 20, list("aabb") * 10, **design)


def test_unrelated_random_walks_do_not_exceed(rng):
    def get_verdict(scores, attribute):
        audit = ds.fairness_audit(y_pred=scores, sensitive_features=attribute, time=True, rng=0)
        return audit.verdict

    walks = rng.normal(size=(20, 2, 400)).cumsum(axis=-1)
    assert sum(get_verdict(*pair) == "exceeds" for pair in walks) <= 2
