import numpy as np
import pytest
import scipy
from hypothesis import given, settings
from hypothesis import strategies as st

import depstat as ds
from benchmarks.level import compute_max_plausible_rate
from depstat.power.search import Trial, solve_for_power
from tests.cases import gaussian_pair, seeds


def solve_z_test(effect, target, rng):
    def simulate_trial(n, n_reps):
        power = scipy.stats.norm.sf(1.645 - effect * np.sqrt(n))
        return Trial(n, rng.binomial(n_reps, power) / n_reps, n_reps)

    expected = ((1.645 + scipy.stats.norm.ppf(target)) / effect) ** 2
    return solve_for_power(simulate_trial, target, 100, 4, 1e5, 6000), expected


@given(st.floats(0.02, 0.4), st.floats(0.5, 0.95), seeds)
def test_solver_finds_the_closed_form(effect, target, seed):
    solution, expected = solve_z_test(effect, target, np.random.default_rng(seed))
    assert solution.value == pytest.approx(expected, rel=0.08)


def test_solver_interval_covers(rng):
    solutions = [solve_z_test(0.1, 0.8, rng) for _ in range(300)]
    missed = [abs(np.log(s.value / expected)) > 1.96 * s.error for s, expected in solutions]
    assert np.mean(missed) <= compute_max_plausible_rate(300)


def test_solved_n_achieves_target_power(rng):
    n = ds.power_test("linear", noise=1, power=0.8, n_reps=10_000, rng=0).n
    samples = (ds.simulate("linear", n, rng=rng) for _ in range(800))
    pvalues = [ds.independence_test(*s, n_resamples=499, rng=rng).pvalue for s in samples]
    assert np.mean(np.array(pvalues) <= 0.05) == pytest.approx(0.8, abs=0.04)


@settings(max_examples=10)
@given(st.sampled_from(ds.PATTERNS), st.integers(10, 100), st.floats(0.1, 3), seeds)
def test_power_is_inside_its_interval(pattern, n, noise, seed):
    plan = ds.power_test(pattern, n=n, noise=noise, n_reps=50, rng=seed)
    assert 0 <= plan.conf_int[0] <= plan.power <= plan.conf_int[1] <= 1
    assert (plan.n, plan.noise, plan.solved_for) == (n, noise, "power")


def test_solving_for_noise_inverts_solving_for_power():
    plan = ds.power_test("step", n=100, power=0.7, rng=0)
    assert ds.power_test("step", n=100, noise=plan.noise, rng=1).power == pytest.approx(
        0.7, abs=0.03
    )
    assert "      sig.level = 0.05\n          power = 0.7\n" in str(plan)
    assert plan.tidy().noise[0] == plan.noise
    assert plan.plot().has_data()


def test_effect_needs_slightly_more_rows_than_pearson():
    pearson = ((1.96 + 0.8416) / np.arctanh(0.3)) ** 2 + 3
    assert pearson < ds.power_test(effect=0.3, power=0.8, n_reps=1000, rng=0).n < 1.5 * pearson


def test_unreachable_power_returns_nan(monkeypatch):
    monkeypatch.setattr("depstat.power.planning.MAX_SEARCH_ROWS", 1000)
    with pytest.warns(UserWarning, match=r"not reached\. At n = 1,000.*power was 0\.[01]"):
        plan = ds.power_test("independent", noise=1, power=0.8, rng=0)
    assert np.isnan(plan.n)
    assert "n = not reached" in str(plan)


def test_independent_pilot_returns_nan(rng):
    pilots = rng.normal(size=(100, 2, 60))
    with pytest.warns(UserWarning, match="cannot tell its relation from noise"):
        plans = [ds.power_test(pilot=pilot, n=20, n_reps=20, rng=rng) for pilot in pilots]
    assert np.mean([plan.reached for plan in plans]) <= compute_max_plausible_rate(100)
    with pytest.warns(UserWarning, match="cannot tell its relation from noise"):
        plan = ds.power_test(pilot=pilots[0], power=0.8, n_reps=100, rng=0)
    assert np.isnan(plan.n)
    assert plan.conf_int[1] == np.inf


def test_weak_pilot_n_matches_its_correlation(rng):
    pilot = gaussian_pair(rng, 5000, 0.1)
    n = ds.power_test(pilot=pilot, power=0.8, n_reps=1000, rng=0).n
    r = ds.maximal_correlation(*pilot).estimate
    direct = ds.power_test(lambda n, _, g: gaussian_pair(g, n, r), n=n, noise=0, n_reps=1000, rng=0)
    assert direct.power == pytest.approx(0.8, abs=0.06)


@pytest.mark.filterwarnings("ignore:The target was not reached")
def test_pilot_interval_covers(rng):
    expected = ds.power_test(lambda n, _, g: gaussian_pair(g, n, 0.45), n=25, noise=0, rng=0).power
    pilots = (gaussian_pair(rng, 100, 0.45) for _ in range(60))
    plans = [ds.power_test(pilot=pilot, n=25, n_reps=200, rng=rng) for pilot in pilots]
    misses = [not plan.conf_int[0] <= expected <= plan.conf_int[1] for plan in plans]
    assert np.mean(misses) <= compute_max_plausible_rate(60)
    assert np.nanmedian([plan.power for plan in plans]) == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pattern": "sine", "noise": 1}, "Exactly one"),
        ({"pattern": "sine", "noise": 1, "power": 0.03}, "pure noise"),
        ({"pattern": "sine", "noise": 1, "power": 80}, "`power` is 80"),
        ({"power": 0.8}, "either `pattern`"),
        ({"pilot": ([1, 2, 3], [1, 2, 3]), "power": 0.8}, "too little"),
    ],
)
def test_invalid_input_raises(options, message):
    with pytest.raises(ValueError, match=message):
        ds.power_test(**options)


def test_categorical_pilot_matches_its_population(rng):
    def draw_sites(n, noise, rng):
        site = rng.integers(10, size=n)
        return np.array(list("abcdefghij"))[site], site % 2 + rng.normal(size=n) / 2

    options = {"n": 30, "n_reps": 300, "rng": 0}
    expected = ds.power_test(draw_sites, noise=1, **options).power
    actual = ds.power_test(pilot=draw_sites(2000, 1, rng), **options).power
    assert actual == pytest.approx(expected, abs=0.12)
