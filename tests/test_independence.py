import dataclasses
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy

import depstat as ds
from tests.cases import METHODS, REFERENCE

each_method = pytest.mark.parametrize("method", METHODS)


@each_method
@pytest.mark.parametrize("null", ["auto", "permutation", "bootstrap", "asymptotic"])
def test_every_method_and_null_detects_parabola(method, null):
    x, y = ds.simulate("quadratic", 1500, 0.5, rng=0)
    result = ds.independence_test(x, y, method=method, null=null, n_resamples=199, rng=0)
    assert result.pvalue <= 0.005
    assert np.quantile(result.null_distribution, 0.99) < result.statistic


@each_method
def test_mixed_columns_are_one_variable(method, rng):
    frame = pd.DataFrame({"a": rng.normal(size=400), "b": rng.choice(["u", "v"], 400)})
    frame["y"] = np.where(frame.b == "u", frame.a, -frame.a) + rng.normal(size=400) / 3
    assert ds.independence_test("y ~ a + b", data=frame, method=method, rng=0).pvalue < 0.01


@each_method
def test_pvalue_has_resampling_floor(method):
    x = np.linspace(1, 2, 40)
    result = ds.independence_test(
        x, x**3, method=method, null="permutation", n_resamples=199, rng=0
    )
    assert result.pvalue == 1 / 200


def test_small_sample_is_enumerated():
    x = [0.1, 0.2, 0.3, 0.4]
    assert ds.independence_test(x, x, method="dcov").pvalue == 2 / 24
    with pytest.raises(ValueError, match="at least 3"):
        ds.independence_test(x[:2], x[:2])


def test_small_table_matches_fisher_exact():
    table = [[5, 1], [1, 5]]
    assert ds.independence_test(table=table).pvalue == pytest.approx(
        scipy.stats.fisher_exact(table).pvalue
    )


def test_pearson_matches_r():
    case = REFERENCE["hair_eye"]
    result = ds.independence_test(table=case["counts"], method="chi2", null="asymptotic")
    assert result.statistic == pytest.approx(case["pearson_statistic"], abs=1e-9)
    assert result.pvalue == pytest.approx(case["pvalue"], rel=1e-9, abs=0)
    assert result.df == case["df"]


def test_far_tail_is_not_zero():
    result = ds.independence_test(table=[[60, 2], [2, 60]], method="chi2", null="asymptotic")
    assert result.pvalue == pytest.approx(2.07e-25, rel=0.01, abs=0)


@each_method
def test_sorted_ties_are_not_significant(method):
    x, y = np.tile([0, 1], 30), np.repeat(np.arange(30.0), 2)
    assert ds.independence_test(x, y, method=method, rng=0).pvalue > 0.9


@each_method
def test_large_sample_does_not_overflow(method, rng):
    x, y = rng.normal(size=(2, 100_000))
    assert 0.001 < ds.independence_test(x, y, method=method, rng=0).pvalue <= 1


def test_default_is_robust_to_outlier(rng):
    x, y = ds.simulate("linear", 500, 0.2, rng=rng)
    clean, contaminated = (
        ds.independence_test(x, y, rng=0),
        ds.independence_test([*x, 1e6], [*y, -1e6], rng=0),
    )
    assert contaminated.estimate == pytest.approx(clean.estimate, abs=0.03)
    assert contaminated.statistic == pytest.approx(clean.statistic, rel=0.05)


@each_method
def test_constant_input_warns(method, rng):
    with pytest.warns(scipy.stats.ConstantInputWarning, match="`x` is constant"):
        result = ds.independence_test(np.full(20, 7.0), rng.normal(size=20), method=method)
    assert (result.statistic, result.pvalue, result.estimate) == (0, 1, 0)


@each_method
def test_asymptotic_on_few_rows_warns(method, rng):
    with pytest.warns(UserWarning, match='too few.*null="auto"'):
        ds.independence_test(*rng.normal(size=(2, 20)), method=method, null="asymptotic")


def test_multivariate_dcov_has_bounded_memory(rng):
    x, y = rng.normal(size=(2, 25_000, 3))
    ds.dcor(x[:9], y[:9])
    tracemalloc.start()
    ds.independence_test(x, y, method="dcov", n_resamples=19)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300e6
    with pytest.raises(ValueError, match=r'limit of 100,000 rows.*method="adaptive"'):
        ds.dcor(*rng.normal(size=(2, 100_001, 2)))


def test_callback_matches_scipy(rng):
    def compute_spearman(x, y):
        return abs(np.corrcoef(x.argsort().argsort(), y.argsort().argsort())[0, 1])

    x, y = rng.normal(size=(2, 6))
    expected = scipy.stats.permutation_test(
        (y,), lambda v: compute_spearman(x, v), permutation_type="pairings", alternative="greater"
    )
    assert ds.independence_test(x, y, method=compute_spearman).pvalue == pytest.approx(
        expected.pvalue
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "dcorr"}, "Did you mean 'dcov'.*'adaptive'"),
        ({"null": "exact"}, "`null`.*'permutation'"),
        ({"null": "sign_flip"}, "requires `given`"),
        ({"n_resamples": 0}, "`n_resamples` is 0"),
        ({"conf_level": 95}, "`conf_level` is 95.*0.95"),
        ({"rng": "seed"}, "`rng`"),
        ({"nan_policy": "drop"}, "'omit'"),
        ({"method": lambda x, y: np.nan}, "returned nan"),
        ({"method": lambda x, y: 1 / 0}, "raised ZeroDivisionError"),
        ({"method": np.dot, "null": "asymptotic"}, "needs a built-in"),
    ],
)
def test_invalid_option_raises(options, message):
    with pytest.raises(ValueError, match=message):
        ds.independence_test(range(30), range(30), **options)


@each_method
def test_seed_is_reproducible_without_side_effects(method, rng):
    x, y = rng.normal(size=(2, 40))
    before = pickle.dumps((x, y, np.random.get_bit_generator().state))
    a, b = (ds.independence_test(x, y, method=method, rng=5) for _ in range(2))
    assert (a.null_distribution == b.null_distribution).all()
    assert pickle.dumps((x, y, np.random.get_bit_generator().state)) == before


def test_result_is_immutable_and_copies_data():
    x, y = ds.simulate("linear", 300, 0.1, rng=0)
    result = ds.independence_test(x, y)
    y[:] = 0
    assert result.estimate > 0.9
    assert pickle.loads(pickle.dumps(result)).tidy().equals(result.tidy())
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.pvalue = 0


def test_estimate_is_lazy(monkeypatch):
    monkeypatch.setattr("depstat.effect.deferred.estimate_effect", None)
    assert ds.independence_test(range(300), range(300), rng=0).pvalue < 1e-9


@pytest.mark.skipif(sys.version_info < (3, 15), reason="requires lazy imports")
def test_import_defers_large_libraries():
    libraries = {"torch", "numba", "sklearn", "matplotlib", "pandas", "joblib", "statsmodels"}
    code = f"import sys, depstat; print(*{libraries} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


@pytest.mark.parametrize("method", ["adaptive", "dcov"])
@pytest.mark.parametrize("null", ["permutation", "bootstrap"])
def test_threads_do_not_change_the_result(method, null, rng):
    x, y = rng.normal(size=(2, 3000))
    one, two = (
        ds.independence_test(x, y, method=method, null=null, n_resamples=299, rng=1, n_jobs=k)
        for k in (None, 2)
    )
    assert two.null_distribution == pytest.approx(one.null_distribution)
    assert len(np.unique(two.null_distribution)) == 299


@pytest.mark.parametrize("column_count", [40, 64])
def test_signal_in_one_of_many_columns_is_decisive(column_count, rng):
    x, y = rng.normal(size=(2, 1000, column_count))
    y[:, 0] += x[:, 0]
    assert ds.independence_test(x, y, rng=0).pvalue < 1e-20
