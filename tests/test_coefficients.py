import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import depstat as ds
from tests.cases import REFERENCE, columns, numeric_pairs, pairs, seeds

COEFFICIENTS = [ds.hgr, ds.chi2, ds.dcov, ds.dcor, ds.rdc]


@pytest.mark.parametrize("name", REFERENCE["samples"])
def test_distance_coefficients_match_r(name):
    case = REFERENCE["samples"][name]
    x, y = case["x"], case["y"]
    actual = {
        "dcov": ds.dcov(x, y),
        "dcor": ds.dcor(x, y),
        "dcov_u_squared": ds.dcov(x, y, unbiased=True),
        "dcor_bias_corrected": ds.dcor(x, y, unbiased=True),
        "test_statistic": ds.independence_test(x, y, method="dcov", n_resamples=9).statistic,
    }
    assert actual == pytest.approx(case["energy"], abs=1e-9)


@pytest.mark.parametrize("name", ["parabola", "independent", "ties"])
@pytest.mark.parametrize("function", [ds.hgr, ds.chi2])
def test_standard_margins_match_reference_implementation(name, function):
    case = REFERENCE["samples"][name]
    x, y, z, paper = case["x"], case["y"], case["z"], case["mary"]
    assert function(x, y, margins="standard") == pytest.approx(paper[function.__name__], abs=1e-5)
    for norm, reduce in (("mean", np.mean), ("max", np.max)):
        expected = reduce(paper[f"{function.__name__}_given_z"])
        value = function(x, y, given=z, norm=norm, margins="standard")
        assert value == pytest.approx(expected, abs=1e-5)


def test_table_equals_r():
    case = REFERENCE["hair_eye"]
    counts = np.array(case["counts"])
    assert ds.hgr(table=counts) == pytest.approx(case["hgr"], abs=1e-9)
    assert ds.chi2(table=counts) * counts.sum() == pytest.approx(case["pearson_statistic"])


@pytest.mark.parametrize("function", COEFFICIENTS)
@given(pairs(), seeds)
def test_symmetry_range_and_row_order(function, pair, seed):
    x, y = pair
    value, order = function(x, y), np.random.default_rng(seed).permutation(len(x))
    assert 0 <= value <= (np.inf if function in (ds.chi2, ds.dcov) else 1)
    assert function(y, x) == pytest.approx(value, abs=1e-6)
    assert function(x[order], y[order]) == pytest.approx(value, abs=1e-6)


@pytest.mark.parametrize("function", [ds.hgr, ds.chi2, ds.rdc])
@given(numeric_pairs())
def test_rank_measures_ignore_increasing_maps(function, pair):
    x, y = pair
    assert function(np.arcsinh(x), y**3) == pytest.approx(function(x, y), abs=1e-9)


@given(numeric_pairs(), st.floats(1e-6, 1e6), st.floats(-1e3, 1e3))
def test_dcor_ignores_shifts_and_scales(pair, scale, shift):
    x, y = pair
    assert ds.dcor(-scale * x, y + shift) == pytest.approx(ds.dcor(x, y), abs=1e-6)
    assert ds.dcov(scale * x, y) / np.sqrt(scale) == pytest.approx(ds.dcov(x, y), abs=1e-6)


@given(seeds)
def test_dcor_ignores_rotations(seed):
    x, y, square = np.split(np.random.default_rng(seed).normal(size=(43, 3)), [20, 40])
    assert ds.dcor(x @ np.linalg.qr(square)[0], y) == pytest.approx(ds.dcor(x, y))


@pytest.mark.parametrize("margins", ["rank", "standard"])
@given(pairs())
def test_hgr_squared_is_at_most_chi2(margins, pair):
    assert ds.hgr(*pair, margins=margins) ** 2 <= ds.chi2(*pair, margins=margins) + 1e-9


@given(columns(60, ["binary"]), columns(60))
def test_hgr_squared_is_chi2_for_a_binary_variable(x, y):
    assert ds.hgr(x, y) ** 2 == pytest.approx(ds.chi2(x, y), abs=1e-9)


@pytest.mark.filterwarnings("ignore:.*is constant")
@given(columns(90), columns(90), columns(90, ["binary"]))
def test_categorical_given_is_the_coefficient_by_stratum(x, y, z):
    z[:6] = [0, 1] * 3
    values = [ds.chi2(x[z == level], y[z == level]) for level in (0, 1)]
    assert ds.chi2(x, y, given=z, norm="max") == pytest.approx(max(values))
    assert ds.chi2(x, y, given=z) == pytest.approx(np.average(values, weights=np.bincount(z)))


def test_conditioning_removes_a_common_cause(rng):
    z, a, b = rng.normal(size=(3, 3000))
    assert ds.hgr(z + a, z + b, given=z) < 0.15 < 0.4 < ds.hgr(z + a, z + b)


def test_rare_group_has_unit_hgr_with_itself():
    x = np.arange(1000) < 50
    assert ds.hgr(x, x) == pytest.approx(1)


def test_dcor_handles_large_offsets():
    x = 10**12 + np.arange(500)
    assert ds.dcor(x, 3 * x + 7) == pytest.approx(1)


@pytest.mark.parametrize("function", COEFFICIENTS)
def test_narrow_integers_do_not_overflow(function):
    x = np.arange(60_000, dtype="int32") % 7
    assert function(x, x * x) == pytest.approx(function(x * 1.0, x * x * 1.0))


def test_unknown_options_and_conditions_are_errors():
    with pytest.raises(TypeError, match="unbiassed"):
        ds.dcor([1, 2, 3], [1, 2, 3], unbiassed=True)
    with pytest.raises(ValueError, match="cannot condition"):
        ds.dcor("a ~ b | c", data={"a": [1, 2, 3], "b": [1, 2, 3], "c": [1, 2, 3]})
