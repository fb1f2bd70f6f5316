import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings

import depstat as ds
from benchmarks.designs import GROUPED, SERIES, filter_noise, simulate_rejection_rate
from benchmarks.level import compute_max_plausible_rate
from depstat.conditioning.projection import Projection
from depstat.conditioning.series.deterministic_terms import add_trends
from tests.cases import assert_pooled_level, columns, gaussian_pair, seeds

few_examples = settings(max_examples=10)


@pytest.fixture
def walks(rng):
    """Independent random walks, which a test of independent rows calls dependent."""
    values = rng.normal(size=(200, 2)).cumsum(axis=0)
    return pd.DataFrame(values, pd.date_range("2020", periods=200), ["x", "y"])


@pytest.mark.parametrize("families", [SERIES, GROUPED], ids=["series", "grouped"])
def test_pooled_level(families, rng):
    def compute_pvalue(draw):
        x, y, design = draw(rng, 150, 0)
        return ds.independence_test(x, y, **design, n_resamples=199, rng=rng).pvalue

    count = max(50, 800 // len(families))
    assert_pooled_level({k: [compute_pvalue(f) for _ in range(count)] for k, f in families.items()})


@pytest.mark.parametrize("name", SERIES | GROUPED)
def test_power(name):
    assert simulate_rejection_rate((SERIES | GROUPED)[name], 600, 0.8, 10) >= 0.7


def test_time_index_is_used_by_default(walks):
    result = ds.independence_test("y ~ x", data=walks)
    assert result.pvalue > 0.05
    assert "design:  time series from the index" in str(result)
    assert ds.pairwise_test(walks).tidy().pvalue[0] == result.pvalue
    assert ds.independence_test(walks.x, walks.y, time=False).pvalue < 1e-6
    with pytest.warns(UserWarning, match="time index and serial dependence"):
        ds.independence_test(walks.x, walks.y, null="permutation", n_resamples=9)


def test_ambiguous_row_order_warns(walks):
    frame = walks.reset_index(drop=True)
    for run in (lambda: ds.independence_test(frame.x, frame.y), lambda: ds.pairwise_test(frame)):
        with pytest.warns(UserWarning, match="`time=True`.*`cluster=`"):
            run()


@pytest.mark.parametrize("key", ["x", "z", "noise"])
def test_sorted_table_does_not_warn(key, rng):
    z, a, b, noise = rng.normal(size=(4, 300))
    frame = pd.DataFrame({"x": z + a, "y": z + b, "z": z, "noise": noise}).sort_values(key)
    assert ds.independence_test("y ~ x", data=frame, rng=0).pvalue < 1e-6


def test_independent_rows_with_times_get_the_plain_test(rng):
    x, y = gaussian_pair(rng, 300, 0.1)
    result = ds.independence_test(x, y, time=True, rng=0)
    assert result.pvalue == ds.independence_test(x, y, rng=0).pvalue


def test_persistent_signal_with_white_noise_is_detected_below_shift_floor(rng):
    x = filter_noise(rng.normal(size=1000), 0.9)
    assert ds.independence_test(x, x + 4 * rng.normal(size=1000), time=True).pvalue < 1e-6


@few_examples
@given(columns(60), columns(60), seeds)
def test_designs_ignore_row_order(x, y, seed):
    rng = np.random.default_rng(seed)
    order = rng.permutation(60)
    for name, values in (("time", rng.permutation(60)), ("cluster", np.arange(60) // 5)):
        first, second = (
            ds.independence_test(x[rows], y[rows], **{name: values[rows]}, n_resamples=19, rng=0)
            for rows in (slice(None), order)
        )
        assert (first.statistic, first.pvalue) == pytest.approx((second.statistic, second.pvalue))


@few_examples
@given(columns(40), columns(40), columns(40, ["binary"]), columns(40, ["tied"]))
def test_frequency_weights_equal_repeated_rows(x, y, z, counts):
    options, counts = {"n_resamples": 19, "rng": 0, "time": False}, counts + 1
    weighted = ds.independence_test(x, y, given=z, freq_weights=counts, **options)
    x, y, z = (values.repeat(counts) for values in (x, y, z))
    assert weighted.tidy().equals(ds.independence_test(x, y, given=z, **options).tidy())


def test_scale_of_sample_weight_has_no_effect(rng):
    x, y, design = GROUPED["informative weights"](rng, 300, 0.2)
    first, second = (
        ds.independence_test(x, y, sample_weight=scale * design["sample_weight"], rng=0)
        for scale in (1, 1000)
    )
    assert (first.pvalue, first.estimate) == pytest.approx((second.pvalue, second.estimate))


@pytest.mark.parametrize(
    ("arguments", "pvalue", "correlation"),
    [  # svychisq and svyvar of R's survey 4.5
        (["sample_weight"], 0.0001381407, 0.1106998),
        (["cluster"], 0.121791, 0.07789116),
        (["cluster", "sample_weight"], 0.03228699, 0.1106998),
    ],
)
def test_cluster_treatment_matches_survey_package(arguments, pvalue, correlation, rng):
    clusters = rng.integers(120, size=1500)
    effects, (z, noise) = rng.normal(size=(2, 120))[1, clusters], rng.normal(size=(2, 1500))
    x, design = clusters % 2, {"cluster": clusters, "sample_weight": rng.lognormal(0, 0.5, 1500)}
    y = 0.25 * x + 0.1 * z + effects + noise > 0
    result = ds.independence_test(
        x,
        y,
        **{name: design[name] for name in arguments},
        null="sign_flip",
        n_resamples=49_999,
        rng=0,
    )
    assert result.pvalue == pytest.approx(pvalue, rel=0.15, abs=2e-4)
    assert result.estimate == pytest.approx(correlation, abs=1e-6)


@pytest.mark.parametrize("name", ["panel", "short panel"])
def test_panel_has_power_against_weak_dependence(name):
    assert simulate_rejection_rate(GROUPED[name], 500, 0.3, 10) >= 0.7


def test_apparent_break_of_random_walk_is_kept(rng):
    def has_break(values):
        trend = Projection.for_intercept(500).add_terms(np.vander(np.linspace(-1, 1, 500), 3))
        model, _ = add_trends(trend, [values], np.arange(500.0))
        return model.residual_df < trend.residual_df

    noise = rng.normal(size=(20, 500))
    assert np.mean([has_break(values) for values in noise.cumsum(axis=1)]) < 0.4
    assert all(has_break(values) for values in noise + 3 * (np.arange(500) > 200))


@pytest.mark.parametrize("argument", ["cluster", "sample_weight"])
def test_binary_pair_matches_sandwich_estimator(argument, rng):
    clusters, weights = np.arange(2000) // 10, rng.lognormal(0, 0.5, 2000)
    x = (clusters % 2).astype(float)
    y = 1.0 * (
        0.2 * x + rng.normal(size=200)[clusters] * (argument == "cluster") + rng.normal(size=2000)
        > 0
    )
    if argument == "cluster":
        fit, values = sm.GEE(y, sm.add_constant(x), clusters).fit(), clusters
    else:
        fit, values = sm.WLS(y, sm.add_constant(x), weights).fit(cov_type="HC2"), weights
    pvalue = ds.independence_test(x, y, **{argument: values}, rng=0).pvalue
    assert pvalue == pytest.approx(fit.pvalues[1], rel=0.3, abs=0.002)


@pytest.mark.parametrize("name", ["AR 0.95", "informative weights", "clusters"])
def test_interval_covers(name, rng):
    def draw_clusters(rng, n, rho):
        clusters = np.arange(n) // 20
        x, y = np.add(
            gaussian_pair(rng, n, rho), np.array(gaussian_pair(rng, n // 20, rho))[:, clusters]
        )
        return x, y, {"cluster": clusters}

    samples = ((SERIES | GROUPED).get(name, draw_clusters)(rng, 500, 0.5) for _ in range(60))
    intervals = [ds.maximal_correlation(x, y, **design).conf_int for x, y, design in samples]
    assert np.mean(
        [not low <= 0.5 <= high for low, high in intervals]
    ) <= compute_max_plausible_rate(60)


def test_clustered_estimate_is_the_largest_over_strata(rng):
    given, group = rng.random((2, 4000)) < [[0.1], [0.5]]
    scores = rng.normal(size=4000) + 1.5 * given * group
    expected = ds.maximal_correlation(scores, group, given=given).estimate
    actual = ds.maximal_correlation(scores, group, given=given, cluster=np.arange(4000) // 2)
    assert actual.estimate == pytest.approx(expected, abs=0.05)


def test_weights_and_date_objects_keep_the_time_index(walks, rng):
    weighted = ds.independence_test("y ~ x", data=walks, sample_weight=rng.uniform(1, 2, 200))
    assert "time series from the index, survey weights" in str(weighted)
    dated = walks.set_axis(walks.index.date).sample(frac=1, random_state=0)
    expected, actual = (ds.independence_test("y ~ x", data=data) for data in (walks, dated))
    assert actual.pvalue == expected.pvalue


def test_design_names_an_index_level(walks):
    frame = walks.set_axis(pd.RangeIndex(200, name="week"))
    expected, actual = (ds.independence_test("y ~ x", data=frame, time=t) for t in (True, "week"))
    assert actual.pvalue == expected.pvalue


def test_date_column_orders_lags(rng):
    days = np.sort(rng.choice(700, 500, replace=False))
    values = 2 * np.sin(days * 2 * np.pi / 7) + days / 200 + rng.normal(size=(2, 500))
    frame = pd.DataFrame({"x": values[0], "y": values[1], "date": days.astype("M8[D]")})
    actual, expected = (
        ds.screen_lags("x", "y", data=frame, max_lag=2, time=t) for t in (None, "date")
    )
    assert actual.tidy().equals(expected.tidy())


def test_two_dates_are_compared_as_independent_rows(rng):
    is_after = np.arange(100) >= 50
    y = is_after + rng.normal(size=100)
    expected, actual = (
        ds.independence_test(is_after, y, time=t, rng=0) for t in (False, 1 * is_after)
    )
    assert actual.pvalue == expected.pvalue


def test_okuns_law_is_decisive():
    economy = sm.datasets.macrodata.load_pandas().data
    assert ds.independence_test("unemp ~ realgdp", data=economy, time=True).pvalue < 1e-4


def test_few_clusters_warn(rng):
    with pytest.warns(UserWarning, match="7 clusters are too few"):
        ds.independence_test(*rng.normal(size=(2, 70)), cluster=np.arange(70) % 7, n_resamples=9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": np.arange(60) % 3}, "too few clusters: 3"),
        ({"period": 12}, "`period` requires times"),
        ({"time": True, "period": 1}, "length of a cycle"),
        ({"sample_weight": np.zeros(60)}, "0 or missing in every row"),
        ({"time": list("abc") * 20}, "pd.to_datetime"),
        ({"freq_weights": np.full(60, 0.5)}, "whole numbers"),
        ({"sample_weight": -np.ones(60)}, "non-negative"),
        ({"cluster": np.arange(59)}, "equal lengths"),
        ({"cluster": np.arange(60), "method": "xi"}, "`method` among adaptive"),
    ],
)
def test_invalid_design_raises(options, message, rng):
    with pytest.raises(ValueError, match=message):
        ds.independence_test(*rng.normal(size=(2, 60)), **options)


def test_increasing_series_are_not_the_time_variable(rng):
    pvalues = [
        ds.independence_test(*s, time=True).pvalue
        for s in rng.exponential(size=(20, 2, 200)).cumsum(2)
    ]
    assert np.mean(np.array(pvalues) <= 0.05) <= compute_max_plausible_rate(20)


def test_detrend_false_counts_a_shared_trend(rng):
    x, y = np.arange(200) / 25 + rng.normal(size=(2, 200))
    kept, removed = (ds.independence_test(x, y, time=True, detrend=d) for d in (False, True))
    assert kept.pvalue < 0.05 < removed.pvalue
    assert removed.estimate < 0.2 < 0.7 < kept.estimate


@pytest.mark.parametrize("period", [7, 30.44, [7, 30.44]])
def test_period_removes_a_cycle_too_weak_to_detect(period, rng):
    x, y = rng.normal(size=(2, 200))
    adjustment = ds.independence_test(x, y, time=True, period=period).plan.adjustments[0]
    for length in np.atleast_1d(period):
        wave = np.sin(2 * np.pi * np.arange(200) / length)
        assert adjustment.projection.compute_residuals(wave) == pytest.approx(0, abs=1e-6)


def test_seasons_follow_the_local_clock(rng):
    times = pd.date_range("2021", periods=24 * 365, freq="h", tz="Europe/Berlin")
    office_hours = 2 * ((times.hour >= 9) & (times.hour < 17))
    samples = office_hours + rng.normal(size=(4, 2, len(times)))
    assert min(ds.independence_test(*pair, time=times).pvalue for pair in samples) > 0.01


def test_estimate_does_not_depend_on_the_source_of_the_times(walks):
    first, second = (
        ds.independence_test("y ~ x", data=walks, method="dcov", time=time)
        for time in (None, walks.index)
    )
    assert first.tidy().equals(second.tidy())


def test_every_entry_point_reads_the_time_index(walks):
    expected = ds.independence_test("y ~ x", data=walks).pvalue
    assert ds.ConditionalTester(walks)("x", "y") == expected
    assert ds.independence_test("y ~ x", data=walks, freq_weights=np.ones(200)).pvalue == expected
    assert "design: time series from the index" in str(ds.pairwise_test(walks))


def test_n_resamples_limits_the_shifts(walks):
    result = ds.independence_test("y ~ x", data=walks, n_resamples=9, rng=0)
    assert result.n_resamples == len(result.null_distribution) == 9


def test_index_levels_beside_the_time_are_the_units(rng):
    levels = [list("abc"), range(4), pd.date_range("2020", periods=15)]
    index = pd.MultiIndex.from_product(levels, names=["region", "firm", "date"])
    frame = pd.DataFrame(rng.normal(size=(180, 2)), index, ["x", "y"])
    for time in (None, "date"):
        assert "12 clusters" in ds.independence_test("y ~ x", data=frame, time=time).plan.design
    index = pd.MultiIndex.from_product([range(12), range(2000, 2015)], names=["firm", "year"])
    with pytest.warns(UserWarning, match="`cluster=`"):
        ds.independence_test("y ~ x", data=frame.set_axis(index))


def test_multiindex_is_a_panel(rng):
    index = pd.MultiIndex.from_product([range(12), pd.date_range("2020", periods=15)])
    frame = pd.DataFrame(rng.normal(size=(180, 2)), index, ["x", "y"])
    assert "from the index, 12 clusters" in str(
        ds.independence_test("y ~ x", data=frame, n_resamples=9)
    )


def test_repeated_measures_against_time_keep_level_and_power(rng):
    subjects, times = np.divmod(np.arange(600), 10)

    def compute_pvalue(peak, **options):
        y = filter_noise(rng.normal(size=(60, 40)), 0.8)[:, 30:].ravel() + peak * (times == 4)
        options |= {"cluster": subjects, "n_resamples": 199, "rng": rng}
        return ds.independence_test(times, y, **options).pvalue

    assert np.mean([compute_pvalue(0) <= 0.05 for _ in range(100)]) <= 0.12
    assert compute_pvalue(2) < 0.01
    assert compute_pvalue(2, time=times) < 0.01


def test_comparison_of_few_units_raises(rng):
    units, times = np.divmod(np.arange(120), 30)
    with pytest.raises(ValueError, match="too few clusters: 4"):
        ds.independence_test(units < 2, rng.normal(size=120), cluster=units, time=times)


def test_policy_at_few_times_warns(rng):
    units, times = np.divmod(np.arange(120), 4)
    with pytest.warns(UserWarning, match="only between 4 times"):
        ds.independence_test(times > 1, rng.normal(size=120), cluster=units, time=times)


def test_level_with_more_clusters_than_blocks(rng):
    cluster, sample_count = np.arange(1500).repeat(4), 500
    pvalues = []
    for _ in range(sample_count):
        y = rng.normal(size=1500)[cluster] + rng.normal(size=len(cluster)) > 0
        pvalues.append(ds.independence_test(cluster % 2 == 0, y, cluster=cluster, rng=rng).pvalue)
    assert 0.02 < np.mean(np.array(pvalues) <= 0.05) < 0.08
