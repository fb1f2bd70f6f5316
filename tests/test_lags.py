import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings

import depstat as ds
from benchmarks.designs import filter_noise
from benchmarks.level import compute_max_plausible_rate
from tests.cases import columns


def list_significant_lags(*arguments, **options):
    tests = ds.screen_lags(*arguments, **options, rng=0).tidy()
    return tests.lag[tests.pvalue_adjusted < 0.05].tolist()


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
