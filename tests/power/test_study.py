import joblib
import numpy as np
import pytest
import scipy
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import depstat as ds
from benchmarks.level import compute_max_plausible_rate
from tests.cases import METHODS, seeds

ALL_METHODS = [*METHODS, ds.HGR(margins="standard"), ds.Chi2(margins="standard")]
SMALL_STUDY = {"n": 60, "noise": [0.5, 1], "n_reps": 40, "rng": 1}


def compute_covariance(x, y):
    return (x - x.mean()) @ y


def draw_gaussian(n, noise, rng):
    x = rng.normal(size=n)
    return x, x + noise * rng.normal(size=n)


@settings(max_examples=10)
@given(st.sampled_from(ds.PATTERNS), st.integers(10, 120), st.floats(0.1, 3), seeds)
def test_power_is_inside_its_interval_and_ignores_other_methods(pattern, n, noise, seed):
    options = {"n": n, "noise": noise, "n_reps": 40, "rng": seed}
    both = ds.power_simulation(pattern, ["dcov", "adaptive"], **options).tidy()
    assert (both.conf_low.between(0, both.power) & both.conf_high.between(both.power, 1)).all()
    assert ds.power_simulation(pattern, "adaptive", **options).tidy().power[0] == both.power[1]


@pytest.mark.parametrize(
    ("critical", "methods"),
    [("test", ["adaptive", "dcov"]), ("simulated", [*ALL_METHODS, "oracle"])],
)
def test_power_under_independence_equals_level(critical, methods):
    options = {"n": 50, "noise": 1, "n_reps": 600, "critical": critical, "rng": 0}
    tidy = ds.power_simulation("independent", methods, **options).tidy()
    tolerance = (compute_max_plausible_rate(600) - 0.05) * (1 if critical == "test" else np.sqrt(2))
    assert tidy.power.to_numpy() == pytest.approx(0.05, abs=tolerance)


def test_intervals_cover_the_power_of_a_known_test():
    def compute_cosine(x, y):
        return x @ y / np.sqrt((x @ x) * (y @ y))

    def draw_fixed_design(n, noise, rng):
        x = np.resize([-1.0, 1.0], n)
        return rng.permutation(np.column_stack([x, x + noise * rng.normal(size=n)])).T

    expected_power = scipy.stats.nct.sf(scipy.stats.t.isf(0.05, 39), 39, np.sqrt(40) / 3)
    studies = [
        ds.power_simulation(
            draw_fixed_design, compute_cosine, n=40, noise=3, n_reps=200, rng=seed
        ).tidy()
        for seed in range(100)
    ]
    missed = [not s.conf_low[0] <= expected_power <= s.conf_high[0] for s in studies]
    assert np.mean(missed) <= compute_max_plausible_rate(100)


def test_workers_do_not_change_the_result():
    for methods in (METHODS[:2], [compute_covariance]):
        one, two = (ds.power_simulation("sine", methods, n_jobs=k, **SMALL_STUDY) for k in (1, 2))
        assert one.tidy().equals(two.tidy())


def test_dask_cluster_runs_cells():
    distributed = pytest.importorskip("distributed")
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "threads_per_worker": 1,
    }
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        with distributed.get_task_stream(client) as stream, joblib.parallel_config("dask"):
            remote = ds.power_simulation(**SMALL_STUDY)
        assert {task["worker"] for task in stream.data} == set(client.nthreads())
        assert all("simulate_cell" in str(task["key"]) for task in stream.data)
    assert remote.tidy().equals(ds.power_simulation(**SMALL_STUDY).tidy())


def test_keyboard_interrupt_returns_finished_cells():
    def draw_or_interrupt(n, noise, rng):
        if noise == 1:
            raise KeyboardInterrupt
        return draw_gaussian(n, noise, rng)

    with pytest.warns(UserWarning, match="1 finished cells of 2"):
        study = ds.power_simulation({"p": draw_or_interrupt}, "hgr", **SMALL_STUDY)
    assert not study.complete
    assert study.tidy().equals(
        ds.power_simulation({"p": draw_gaussian}, "hgr", **SMALL_STUDY).tidy()[:1]
    )


def test_plot_has_panel_and_inset_for_each_pattern():
    study = ds.power_simulation(
        {"$<b>_$": draw_gaussian, "sine": "sine"}, ["hgr", compute_covariance], **SMALL_STUDY
    )
    figure = study.plot()
    figure.canvas.draw()
    assert [len(ax.child_axes) for ax in figure.axes] == [1, 1, 0]
    assert "<b>" not in study._repr_html_()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sig_level": 5}, "`sig_level` is 5"),
        ({"n": [100, 2]}, "`n` is 2"),
        ({"methods": []}, "`methods` is empty"),
        ({"methods": lambda x, y: np.nan}, "returned nan"),
        ({"patterns": draw_gaussian, "methods": "oracle"}, "cannot know"),
        ({"n": 10**7, "n_reps": 10**6}, "limit"),
        ({"device": f"cuda:{torch.cuda.device_count()}"}, "`device`"),
    ],
)
def test_invalid_input_raises(options, message):
    with pytest.raises(ValueError, match=message):
        ds.power_simulation(**options)


@settings(max_examples=10)
@given(st.sampled_from([*ds.PATTERNS, draw_gaussian]), st.floats(0.5, 3), seeds)
def test_noise_levels_share_random_numbers(pattern, noise, seed):
    options = {"n": 60, "noise": [noise, noise * (1 + 1e-12)], "n_reps": 100, "rng": seed}
    first, second = ds.power_simulation(pattern, "dcov", **options).tidy().power
    assert first == second
