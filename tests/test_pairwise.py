import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from statsmodels.stats.multitest import multipletests

import depstat as ds
from benchmarks.level import compute_max_plausible_rate
from tests.cases import METHODS, incomplete_frames


@pytest.fixture
def frame(rng):
    x, noise = rng.normal(size=(2, 300))
    return pd.DataFrame(
        {"x": x, "square": x * x, "noise": noise, "sign": np.where(x > 0, "plus", "minus")}
    )


@pytest.mark.parametrize("method", METHODS)
def test_rows_equal_single_tests(method, frame):
    for row in ds.pairwise_test(frame, method=method, rng=0).tidy().itertuples():
        single = ds.independence_test(frame[row.x], frame[row.y], method=method, rng=0)
        assert (row.statistic, row.estimate) == pytest.approx((single.statistic, single.estimate))
        assert row.pvalue == pytest.approx(single.pvalue, rel=0.6, abs=1e-4)


@settings(max_examples=10)
@given(incomplete_frames("abc"))
def test_pairs_are_tested_unless_constant(frame):
    tidy = ds.pairwise_test(frame, rng=0).tidy(estimates=False)
    assert list(zip(tidy.x, tidy.y, strict=True)) == [("a", "b"), ("a", "c"), ("b", "c")]
    for row in tidy.itertuples():
        is_constant = frame[[row.x, row.y]].dropna().nunique().min() == 1
        assert ("constant" in row.note) if is_constant else (row.pvalue <= row.pvalue_adjusted <= 1)


def test_default_adjustment_is_holm(frame):
    tidy = ds.pairwise_test(frame, rng=0).tidy(estimates=False)
    expected = multipletests(tidy.pvalue, method="holm")[1]
    assert tidy.pvalue_adjusted.to_numpy() == pytest.approx(expected)


def test_invalid_column_affects_only_its_pairs(frame):
    extended = frame.assign(empty=np.nan, one=1, key=[f"id{i}" for i in range(300)])
    tidy = ds.pairwise_test(extended, rng=0).tidy()
    tested = tidy[tidy.note == ""].reset_index(drop=True)
    assert tested.equals(ds.pairwise_test(frame, rng=0).tidy())
    assert tidy[tidy.note != ""].pvalue.isna().tolist() == [True] * 15


def test_missing_rows_are_deleted_pairwise(frame):
    frame.loc[:9, "x"] = frame.loc[5:24, "noise"] = np.nan
    assert ds.pairwise_test(frame).tidy().n_obs.tolist() == [290, 275, 290, 280, 300, 280]


def test_against_and_given(rng):
    z, a, b, c = rng.normal(size=(4, 500))
    frame = pd.DataFrame({"z": z, "proxy": z + a, "cause": b, "y": z + b + c})
    tidy = ds.pairwise_test(frame, against="y", given="z", rng=0).tidy()
    assert dict(zip(tidy.x, tidy.pvalue < 0.01, strict=True)) == {"proxy": False, "cause": True}


@pytest.mark.parametrize("threshold", ["MIN_THREADED_ROWS", "MIN_MULTIPROCESS_PAIRS"])
def test_workers_do_not_change_the_result(threshold, frame, monkeypatch):
    monkeypatch.setattr(f"depstat.screening.per_pair.{threshold}", 0)
    one, two = (ds.pairwise_test(frame[:60], rng=3, n_jobs=k).tidy() for k in (1, 2))
    assert one.equals(two)


def test_sparse_table_is_resampled():
    data = {"x": np.arange(400) % 2, "y": np.isin(np.arange(400), [0, 2, 4, 6, 8])}
    pvalues = [
        ds.pairwise_test(data, rng=seed).tidy(estimates=False).pvalue[0] for seed in range(20)
    ]
    assert np.mean(pvalues) == pytest.approx(0.061, abs=0.012)  # Fisher's exact test


def test_pvalues_have_no_floor(frame):
    assert ds.pairwise_test(frame, rng=0).tidy().pvalue.min() < 1e-20


def test_familywise_error_rate(rng):
    def has_discovery():
        frame = pd.DataFrame(np.hstack([rng.normal(size=(300, 4)), rng.poisson(0.3, (300, 4))]))
        return ds.pairwise_test(frame, rng=rng).tidy(estimates=False).pvalue_adjusted.min() < 0.05

    assert np.mean([has_discovery() for _ in range(120)]) <= compute_max_plausible_rate(120)


def test_heat_map_shows_the_estimates(frame):
    screen = ds.pairwise_test(frame.assign(constant=1), rng=0)
    ax = screen.plot()
    names, cells = [label.get_text() for label in ax.get_yticklabels()], ax.images[0].get_array()
    assert sorted(names) == sorted(frame)
    assert "noise" in (names[0], names[-1])
    assert cells[names.index("x"), names.index("square")] == screen.tidy().estimate[0]


def test_given_rest_finds_edges_of_chain(rng):
    a, e, f = rng.normal(size=(3, 400))
    chain = {"a": a, "b": a + e, "c": np.tanh(a + e) + f / 2}
    tidy = ds.pairwise_test(chain, given="rest", rng=0).tidy(estimates=False)
    assert (tidy.pvalue_adjusted < 0.01).tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"against": "sqare"}, "Did you mean"),
        ({"p_adjust": "Holm"}, "'holm'"),
        ({"n_jobs": 0}, "`n_jobs`"),
    ],
)
def test_invalid_option_raises(options, message, frame):
    with pytest.raises(ValueError, match=message):
        ds.pairwise_test(frame, **options)


def test_derived_series_keeps_source_column(frame):
    tidy = ds.pairwise_test(frame, against=np.exp(frame.x)).tidy()
    assert (tidy.x[0], tidy.y[0], tidy.estimate[0]) == ("x", "x (derived)", 1)
    assert "x" not in ds.pairwise_test(frame, against=frame.x).tidy().x.tolist()


def test_unexpected_error_is_not_a_note(monkeypatch):
    def raise_bug(*_):
        raise ValueError("shapes differ")

    monkeypatch.setattr("depstat.screening.per_pair.run_test", raise_bug)
    with pytest.raises(ValueError, match="shapes differ"):
        ds.pairwise_test({"a": range(30), "b": range(30)})


def test_confounders_are_ranked_by_the_share_that_they_remove(rng):
    z, a, b, noise, other = rng.normal(size=(5, 1500))
    frame = pd.DataFrame({"a": z**2 + a, "b": z**2 + b, "other": other, "proxy": z + noise / 2})
    frame = frame.assign(z=z, copy=2 * frame.a, part=np.where(other > 0, noise, np.nan))
    table = ds.pairwise_test(frame).get_confounders("a", "b").set_index("column")
    assert table.index[:2].tolist() == ["z", "proxy"]
    assert table.share_removed["z"] > 0.9 > table.share_removed["proxy"] > 0.15
    assert table.share_removed[["other", "part"]].abs().max() < 0.1
    assert table.pvalue["z"] > 0.01 > table.pvalue["proxy"]
    assert table.n_obs["part"] == (other > 0).sum()
    assert "determines" in table.note["copy"]


@given(incomplete_frames("abcd", 40))
def test_confounders_ignore_the_order_of_the_pair(frame):
    screen = ds.pairwise_test(frame, time=False, rng=0)
    if screen.tidy(estimates=False).note[0]:
        with pytest.raises(ValueError, match="constant"):
            screen.get_confounders("a", "b")
    else:
        pd.testing.assert_frame_equal(*(screen.get_confounders(*pair) for pair in ("ab", "ba")))
