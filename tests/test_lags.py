import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings

import depstat as ds
from benchmarks.correlations import SYSTEMS, simulate_system
from benchmarks.designs import filter_noise
from benchmarks.level import compute_max_plausible_rate
from depstat.data import read_sample
from depstat.data.design_arguments import DesignArguments
from tests.cases import columns


def list_significant_lags(*arguments, level=0.05, **options):
    tests = ds.screen_lags(*arguments, **options, rng=0).tidy()
    return tests.lag[tests.pvalue_adjusted < level].tolist()


def test_lag_between_shuffled_random_walks_is_found(rng):
    steps, noise = rng.normal(size=(2, 300))
    frame = pd.DataFrame({"x": steps, "y": np.roll(steps, 2) + noise}).cumsum()
    frame = frame.set_index(pd.period_range("2000-01", periods=300, freq="M")).sample(
        frac=1, random_state=0
    )
    assert list_significant_lags("x", "y", data=frame, max_lag=3) == [2]
    assert list_significant_lags(frame.y, frame.x, max_lag=3) == [-2]


def test_series_against_itself_tests_serial_dependence(rng):
    noise = rng.normal(size=500)
    assert list_significant_lags(noise + np.roll(noise, 3), max_lag=4) == [3]


def test_familywise_error_rate(rng):
    screens = (
        ds.screen_lags(*filter_noise(rng.normal(size=(2, 120)), 0.9), max_lag=1, rng=0)
        for _ in range(60)
    )
    rate = np.mean([" 0 with" not in screen._summary().lines[1] for screen in screens])
    assert rate <= compute_max_plausible_rate(60)


@pytest.mark.filterwarnings("ignore:.*is constant")
@settings(max_examples=10)
@given(columns(40), columns(40))
def test_each_lag_loses_its_unpaired_rows(x, y):
    screen = ds.screen_lags(x, y, max_lag=1, rng=0)
    tests = screen.tidy()
    assert (tests.n_obs == 40 - tests.lag.abs()).all()
    assert tests.pvalue_adjusted.between(tests.pvalue, 1).all()


@pytest.mark.parametrize(
    "times",
    [
        pd.bdate_range("2020", periods=300, tz="Europe/Paris"),
        pd.bdate_range("2020", periods=300, freq="C", weekmask="Sun Mon Tue Wed Thu"),
        pd.date_range("2020", periods=300, freq="bh"),
        200_001 + np.arange(300) // 12 * 100 + np.arange(300) % 12,
        pd.date_range("2020", periods=300).where(np.arange(300) % 150 != 70),
    ],
    ids=["time zone", "Sunday to Thursday", "business hours", "YYYYMM", "missing"],
)
def test_lags_count_the_steps_of_any_schedule(times, rng):
    x, noise = rng.normal(size=(2, 300))
    tests = ds.screen_lags(x, np.roll(x, 5) + noise, time=times, rng=0).tidy()
    assert tests.lag[tests.pvalue_adjusted < 0.001].tolist() == [5]
    assert tests.n_obs.min() >= 284


def test_repeated_times_raise():
    with pytest.raises(ValueError, match="`time` repeats"):
        ds.screen_lags(range(50), time=np.arange(50) // 2)


@pytest.mark.parametrize("frequency", ["D", "B", "MS"])
def test_lags_count_absent_steps(frequency, rng):
    (x, noise), is_kept = rng.normal(size=(2, 300)), rng.random(300) > 0.25
    times = pd.date_range("2000", periods=300, freq=frequency)[is_kept]
    tests = ds.screen_lags(
        x[is_kept], (np.roll(x, 3) + noise)[is_kept], max_lag=4, time=times
    ).tidy()
    assert tests.lag[tests.pvalue_adjusted < 0.001].tolist() == [3]


@pytest.fixture
def panel(rng):
    """Twenty units of thirty years, shuffled, in which x acts on y two years later."""
    frame = pd.DataFrame({"unit": np.arange(600) // 30, "year": 1990 + np.arange(600) % 30})
    frame["x"] = rng.normal(size=600)
    frame["y"] = frame.groupby("unit").x.shift(2, fill_value=0) + rng.normal(size=600)
    frame["label"] = pd.Categorical(rng.choice(list("abc"), 600), list("cab"), ordered=True)
    return frame.assign(text=frame.label.astype(str)).sample(frac=0.9, random_state=0)


@pytest.mark.parametrize(
    ("term", "compute_expected"),
    [
        ("lag(x, 2)", lambda earlier: earlier("x", 2)),
        ("lag(abs(x))", lambda earlier: earlier("x", 1).abs()),
        ("I(x - lag(x, 3))", lambda earlier: earlier("x", 0) - earlier("x", 3)),
        ("lag(text, 1)", lambda earlier: earlier("text", 1)),
        ("lag(label, 1)", lambda earlier: earlier("label", 1)),
    ],
)
def test_lag_equals_a_join_on_unit_and_time(panel, term, compute_expected):
    def get_earlier(name, lag):
        shifted = panel.assign(year=panel.year + lag)
        return panel[["unit", "year"]].merge(shifted, how="left")[name]

    design = DesignArguments("year", "unit")
    sample = read_sample(f"y ~ {term}", data=panel, design_arguments=design)
    assert sample.x.to_numpy().tolist() == compute_expected(get_earlier).dropna().tolist()


def test_ranges_of_lags_expand_to_columns(panel):
    formula = "y ~ lag(x, c(1:3, 6)) - lag(x, 3) | lag(y)"
    result = ds.independence_test(formula, data=panel, time="year", cluster="unit", rng=0)
    assert result.data_name == "lag(x, 1:2) + lag(x, 6) and y given lag(y, 1)"
    assert result.pvalue < 0.01


@pytest.mark.parametrize("term", ["lag(x, -1)", "lag(x, 4:1)", "lag(x, 1.5)", "lag()", "lag(x, y)"])
def test_invalid_lag_raises(panel, term):
    with pytest.raises(ValueError, match="Write lags as"):
        ds.independence_test(f"y ~ {term}", data=panel)


def test_consumption_leads_gdp_growth():
    from statsmodels.datasets import macrodata

    growth = np.log(macrodata.load_pandas().data[["realgdp", "realcons"]]).diff()
    forward, backward = (
        ds.independence_test(f"{y} ~ lag({x}, 1:4) | lag({y}, 1:4)", data=growth, rng=0).pvalue
        for x, y in (("realcons", "realgdp"), ("realgdp", "realcons"))
    )
    assert forward < 0.02 < 0.2 < backward


def test_granger_level_and_power(rng):
    def compute_rate(name, count):
        frames = (simulate_system(rng, 150, SYSTEMS[name]) for _ in range(count))
        options = {"n_resamples": 99, "rng": 0}
        tests = (ds.independence_test("y ~ lag(x) | lag(y)", data=f, **options) for f in frames)
        return np.mean([test.pvalue <= 0.05 for test in tests])

    assert compute_rate("none", 120) <= compute_max_plausible_rate(120)
    assert compute_rate("absolute value", 20) > 0.6


def test_screen_of_a_panel_finds_the_lag(panel):
    options = {"data": panel, "time": "year", "cluster": "unit", "max_lag": 3}
    assert list_significant_lags("x", "y", **options) == [2]


def test_screen_conditions_on_a_common_driver(rng):
    z, a, b = rng.normal(size=(3, 400))
    x, y = z + a / 2, np.roll(z, 2) + np.roll(a, 1) + b / 2
    assert list_significant_lags(x, y, max_lag=2, level=0.001) == [1, 2]
    assert list_significant_lags(x, y, given=z, max_lag=2, level=0.001) == [1]
