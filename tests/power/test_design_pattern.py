"""Power studies of patterns that return confounders or a sampling design."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.stats.power import TTestIndPower

import depstat as ds
from benchmarks.level import compute_max_plausible_rate
from depstat.power.search import Solution, Trial
from tests.cases import seeds

CLUSTER_SIZE = 5


def draw_confounded(n, noise, rng, slope=1.0):
    z, u, e = rng.normal(size=(3, n))
    return {"x": z + u, "y": 2 * z + slope * u + noise * e, "given": z}


def draw_trial(n, noise, rng, slope=1.0):
    """Return a trial that treats every second one of `n` clusters."""
    cluster = np.repeat(np.arange(n), CLUSTER_SIZE)
    errors = rng.normal(size=n)[cluster] + rng.normal(size=len(cluster))
    return {"x": cluster % 2, "y": slope * (cluster % 2) + noise * errors, "cluster": cluster}


def draw_series(n, noise, rng, slope=1.0):
    x, errors = scipy.signal.lfilter([1], [1, -0.9], rng.normal(size=(2, n)))
    return {"x": x, "y": slope * x + noise * errors, "time": np.arange(n)}


def draw_survey(n, noise, rng, slope=1.0):
    """Return a sample in which rows with x * errors > 0 are four times as likely."""
    x, errors = rng.normal(size=(2, n))
    errors = np.abs(errors) * np.sign(x) * np.where(rng.random(n) < 0.8, 1, -1)
    weights = np.where(x * errors > 0, 1.0, 4.0)
    return {"x": x, "y": slope * x + noise * errors, "sample_weight": weights}


def estimate_power(pattern, n, noise, n_reps, rng=0):
    study = ds.power_simulation(pattern, "adaptive", n=n, noise=noise, n_reps=n_reps, rng=rng)
    return study.tidy().power.item()


@pytest.mark.parametrize(
    ("draw", "n"), [(draw_confounded, 80), (draw_trial, 30), (draw_series, 80), (draw_survey, 150)]
)
def test_null_pattern_has_nominal_level_only_with_its_design(draw, n):
    draw_null = partial(draw, slope=0)

    def draw_without_design(n, noise, rng):
        arguments = draw_null(n, noise, rng)
        return {"x": arguments["x"], "y": arguments["y"]}

    assert estimate_power(draw_null, n, 1, 150) <= compute_max_plausible_rate(150)
    assert estimate_power(draw_without_design, n, 1, 100) > compute_max_plausible_rate(100)


def test_conditional_power_is_slightly_below_that_of_partial_correlation():
    n, noise, n_reps = 100, 3, 200
    shift = np.arctanh(1 / np.hypot(1, noise)) * np.sqrt(n - 4)  # Fisher's z, given one column
    optimal_power = scipy.stats.norm.cdf(shift - 1.96)
    margin = 3.5 * np.sqrt(0.8 * 0.2 / n_reps)
    power = estimate_power(draw_confounded, n, noise, n_reps)
    assert optimal_power - 0.1 - margin < power < optimal_power + margin


def test_solved_cluster_count_is_slightly_above_that_of_t_test():
    effect_size = 1 / np.sqrt(1 + 1 / CLUSTER_SIZE)  # in standard deviations of a cluster's mean
    optimal_count = 2 * TTestIndPower().solve_power(effect_size, alpha=0.05, power=0.8)
    plan = ds.power_test(draw_trial, noise=1, power=0.8, n_reps=200, rng=0)
    assert 0.85 * optimal_count < plan.n < 1.5 * optimal_count
    assert f"about {plan.n * CLUSTER_SIZE} rows" in plan.note


def test_power_matches_direct_calls_of_independence_test(rng):
    samples = (ds.simulate(draw_trial, 20, 1, rng=rng) for _ in range(300))
    pvalues = [ds.independence_test(**s, n_resamples=399, rng=rng).pvalue for s in samples]
    power = ds.power_test(draw_trial, n=20, noise=1, n_reps=300, rng=0).power
    assert power == pytest.approx(np.mean(np.array(pvalues) <= 0.05), abs=3.5 * np.sqrt(0.5 / 300))


@settings(max_examples=8)
@given(st.sampled_from([draw_confounded, draw_trial, draw_survey]), st.integers(20, 60), seeds)
def test_cell_ignores_other_methods_and_noise_levels(draw, n, seed):
    options = {"n": n, "n_reps": 6, "rng": seed}
    study = ds.power_simulation(draw, ["dcov", "adaptive"], noise=[1, 2], **options)
    cells = study.tidy()
    assert study.critical == "test"
    assert cells.power.between(cells.conf_low, cells.conf_high).all()
    assert cells.power[3] == estimate_power(draw, n, 2, 6, seed)


def test_date_index_implies_time():
    def draw_indexed(n, noise, rng):
        index = pd.date_range("2020-01-01", periods=n)
        arguments = draw_series(n, noise, rng, slope=0)
        return {key: pd.Series(arguments[key], index) for key in ("x", "y")}

    assert estimate_power(draw_indexed, 80, 1, 60) <= compute_max_plausible_rate(60)


def test_untestable_replicates_count_as_not_significant():
    is_complete = []

    def draw_with_dropout(n, noise, rng):
        arguments = draw_trial(n, noise, rng)
        is_complete.append(rng.random() < 0.5)
        if not is_complete[-1]:
            arguments["y"][3 * CLUSTER_SIZE :] = np.nan
        return arguments

    with pytest.warns(UserWarning, match="of 30 samples that cannot be tested.*too few clusters"):
        power = estimate_power(draw_with_dropout, 20, 0.01, 30)
    assert power == np.mean(is_complete[-30:])


def test_search_stops_at_minimum_cluster_count(monkeypatch):
    def solve_below_minimum(simulate_trial, *arguments):
        trials = [simulate_trial(4, 20), simulate_trial(8, 20)]
        assert trials[0] == Trial(4, 0, 20)
        return Solution(4.5, 0.01, trials)

    monkeypatch.setattr("depstat.power.planning.solve_for_power", solve_below_minimum)
    with pytest.warns(UserWarning, match="clusters are too few") as records:
        plan = ds.power_test(draw_trial, noise=0.01, power=0.8, rng=0)
    assert (plan.n, plan.conf_int) == (6, (6, 6))
    assert all(str(record.message).startswith("6 clusters") for record in records)


def test_search_limit_counts_rows(monkeypatch):
    monkeypatch.setattr("depstat.power.planning.MAX_SEARCH_ROWS", 120 * CLUSTER_SIZE)
    monkeypatch.setattr("depstat.power.search.COARSE_REPS", 20)
    with pytest.warns(UserWarning, match=r"not reached\. At n = 120,"):
        plan = ds.power_test(partial(draw_trial, slope=0), noise=1, power=0.8, rng=0)
    assert not plan.reached


def override_trial(**overrides):
    return lambda *arguments: draw_trial(*arguments) | overrides


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"critical": "simulated"}, "not a valid null"),
        ({"methods": "oracle"}, "cannot know"),
        ({"methods": "xi"}, "requires independent, unweighted rows"),
        ({"n": 4}, "n=4 .* no sample that can be tested.*too few clusters"),
        ({"patterns": override_trial(clusters=None)}, "key 'clusters'. Did you mean 'cluster'"),
        ({"patterns": override_trial(y=None)}, "returned no `y`"),
        ({"patterns": override_trial(given="z")}, "the text 'z' as `given`"),
        ({"patterns": override_trial(given=[1, 2])}, "invalid arguments.*`given`"),
        (
            {"patterns": lambda n, s, g: draw_trial(n, s, g) if s == 1 else g.random((2, n))},
            "a dict in another call",
        ),
        (
            {"patterns": lambda n, s, g: g.random((2, n)) if s == 1 else draw_trial(n, s, g)},
            "a pair in another call",
        ),
    ],
)
def test_invalid_input_raises(options, message):
    defaults = {"patterns": draw_trial, "methods": "adaptive", "n": 12, "noise": [1, 2]}
    with pytest.raises(ValueError, match=message):
        ds.power_simulation(**defaults | options, n_reps=20, rng=0)
