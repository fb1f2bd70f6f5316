import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import depstat as ds
from benchmarks.correlations import CURVES, estimate_nonmonotone
from benchmarks.shape_labels import DEVELOPMENT, simulate_pattern
from depstat.effect.shape import _compute_isotonic_gains
from tests.cases import gaussian_pair, incomplete_frames, seeds

MIRRORED = {"increasing": "decreasing", "U-shaped": "inverted U"}
MIRRORED |= {b: a for a, b in MIRRORED.items()}


@given(st.lists(st.integers(-5, 5), min_size=1, max_size=12))
def test_prefix_gains_equal_separate_isotonic_fits(values):
    from scipy.optimize import isotonic_regression

    weights = 1.0 + np.arange(len(values)) % 3
    fits = (
        isotonic_regression(values[:k], weights=weights[:k]).x for k in range(1, len(values) + 1)
    )
    expected = [fit**2 @ weights[: len(fit)] for fit in fits]
    assert _compute_isotonic_gains(values, weights.tolist())[1:] == pytest.approx(expected)


@pytest.mark.parametrize("name", DEVELOPMENT)
def test_clear_pattern_gets_its_label_and_mirror_image(name, rng):
    expected = DEVELOPMENT[name][0]
    x, y = simulate_pattern(rng, *DEVELOPMENT[name], 2000, 0.85)
    assert ds.independence_test(x, y).shape == expected
    assert ds.independence_test(3 * x + 1, -np.exp(y / 9)).shape == MIRRORED.get(expected, expected)


def test_weak_monotone_relations_are_called_monotone(rng):
    shapes = [ds.independence_test(*gaussian_pair(rng, 1500, 0.075)).shape for _ in range(200)]
    assert 50 < shapes.count(None) < 150
    assert shapes.count("increasing") >= 0.93 * (200 - shapes.count(None))


def test_shape_is_that_of_the_adjusted_relation(rng):
    z, a, noise = rng.normal(size=(3, 600))
    x, y = z + a / 2, 3 * z - a + noise / 2
    assert ds.independence_test(x, y).shape == "increasing"
    result = ds.independence_test(x, y, given=z, rng=0)
    assert "shape: decreasing (y falls as x rises)" in repr(result)
    curve = result.plot().axes[0].lines[0].get_ydata()
    assert curve[0] > 1 > -1 > curve[-1]


def test_printout_names_decisive_rows(rng):
    x, y = rng.normal(size=(2, 2000))
    assert "rows carry" not in repr(ds.independence_test(x, y + x / 3))
    x[::50], y[::50] = x[::50] + 9, y[::50] + 9
    assert " of the 2,000 rows" in repr(ds.independence_test(x, y))


def test_increasing_relation_is_drawn_with_increasing_transformations(rng):
    x, noise = rng.normal(size=(2, 500))
    for ax in ds.independence_test(x, np.sign(x) + noise / 2).plot().axes[1:3]:
        points = ax.collections[0].get_offsets()
        assert (np.diff(points[points[:, 0].argsort(), 1]) >= 0).all()


def test_series_are_drawn_along_their_dates(rng):
    frame = pd.DataFrame(rng.normal(size=(90, 2)), pd.date_range("2020", periods=90)).cumsum()
    (line,) = ds.independence_test(frame[0], frame[1], rng=0).plot().axes[-1].lines
    assert (line.get_xdata() == frame.index).all()
    assert line.get_ydata() == pytest.approx(frame[1])


def test_nonmonotone_matches_closed_form(rng):
    # With y = x^2 on three levels, the best monotone pair has a squared correlation of 1/4.
    x = rng.integers(-1, 2, 30_000)
    row = ds.pairwise_test({"x": x, "y": x**2}).tidy().iloc[0]
    assert row.nonmonotone == pytest.approx(0.75**0.5, abs=0.01)
    assert row.nonmonotone_low <= 0.75**0.5 <= row.nonmonotone_high


@pytest.mark.parametrize("name", ["line", "step", "sine"])
def test_nonmonotone_interval_covers(name, rng):
    truth = estimate_nonmonotone(rng, CURVES[name], 100_000)[0] if name == "sine" else 0
    _, low, high = np.array([estimate_nonmonotone(rng, CURVES[name], 600) for _ in range(50)]).T
    assert np.mean((low <= truth) & (truth <= high)) >= 0.88
    assert np.median(high - low) < 0.45


@given(incomplete_frames("xyz"), seeds)
def test_descriptions_are_bounded_and_ignore_row_order(frame, seed):
    first, second = (
        ds.pairwise_test(f, p_adjust="none", conf_level=0.5, time=False, rng=0).tidy()
        for f in (frame, frame.sample(frac=1, random_state=seed))
    )
    assert first.spearman.to_numpy() == pytest.approx(second.spearman.to_numpy(), nan_ok=True)
    rows = first.dropna(subset="nonmonotone")
    assert (rows.nonmonotone_low <= rows.nonmonotone).all()
    assert (rows.nonmonotone <= np.minimum(rows.nonmonotone_high, rows.estimate)).all()


def test_screen_lists_what_correlations_miss(rng):
    frame = pd.DataFrame(rng.normal(size=(500, 6)) + 3 * rng.normal(size=(500, 1))).add_prefix("v")
    frame["u"] = rng.normal(size=500)
    frame["square"] = frame.u**2 + rng.normal(size=500) / 2
    (line,) = (
        repr(ds.pairwise_test(frame)).split("would miss:\n")[1].split("\n\n")[0].split("\n")[1:]
    )
    assert line.split()[:2] + line.split()[-1:] == ["u", "square", "U-shaped"]
