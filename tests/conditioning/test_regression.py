import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import depstat as ds
from benchmarks.conditional import compare_with_t_test, draw_gaussian, draw_matched_pairs
from depstat.conditioning.change_points import find_best_split
from depstat.conditioning.projection import Projection
from depstat.conditioning.regression.model import fit_regression_model
from depstat.conditioning.regression.sketch import RowSketch
from depstat.data import read_sample
from depstat.data.column import find_levels
from tests.cases import seeds


@given(seeds, st.integers(24, 80))
def test_tied_values_cannot_use_up_the_rows(seed, n):
    rng = np.random.default_rng(seed)
    z = rng.integers(n, size=n)
    x, y = 3 * rng.normal(size=(2, n))[:, z] + rng.normal(size=(2, n))
    (adjustment,) = fit_regression_model(read_sample(x, y, z))
    assert adjustment.projection.residual_df >= n // 5


def test_terms_are_functions_of_the_confounders_alone(rng):
    z = rng.integers([12, 9, 30], size=(3000, 3))
    signal = (z[:, 0] - 5) * (z[:, 1] - 4) / 8 + np.sin(z[:, 2])
    sample = read_sample(*(signal + rng.normal(size=(2, 3000)) > 2), z)
    (adjustment,) = fit_regression_model(sample)
    levels, basis = sample.given.permute(adjustment.order).levels, adjustment.projection.basis
    assert basis.shape[1] > 3
    assert abs(basis - basis[levels.get_representative_indices()][levels.codes]).max() < 1e-6


def test_single_index_is_fitted_with_few_terms(rng):
    z, noises = rng.normal(size=(400, 8)), rng.normal(size=(2, 400))
    signal = 4 * np.cos(z.sum(axis=1) / 2)
    (adjustment,) = fit_regression_model(read_sample(*(signal + noises), z))
    assert adjustment.projection.compute_residuals(signal[adjustment.order]).var() < 0.05


def test_variable_that_strata_determine_is_independent(rng):
    strata = np.arange(84) // 7
    result = ds.independence_test(rng.normal(size=84), strata % 2, given=strata)
    assert (result.pvalue, result.conf_int) == (1, (0, 1))


@pytest.mark.parametrize(
    "cell",
    [
        (draw_gaussian, 20, 0),
        (draw_gaussian, 30, 1),
        (draw_matched_pairs, 15, "given"),
        (draw_matched_pairs, 15, "cluster"),
    ],
    ids=["20 rows", "30 rows and a confounder", "pairs as given", "pairs as clusters"],
)
def test_power_is_near_that_of_the_t_test(cell):
    power, expected = compare_with_t_test(*cell, 200)
    assert power >= expected - 0.12


@given(seeds)
def test_best_split_is_at_a_large_step(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(10, 90)
    assert find_best_split(rng.normal(size=100) + 30 * (np.arange(100) >= size))[1] == size


def test_sketch_approximates_the_explained_sum_of_squares(rng):
    n, labels = 20_000, rng.integers(30, size=20_000)
    basis, terms = rng.normal(size=(n, 40)), rng.normal(size=(n, 6))
    terms[:, 0], terms[:, 1], terms[:, 2] = labels == 3, basis[:, 0], np.arange(n) < 3
    terms[:, 3:] += basis[:, :3]
    projection = Projection(find_levels(labels)).add_terms(basis)
    residuals = projection.compute_residuals(terms[:, 2:].sum(axis=1) + rng.normal(size=n))
    sketch, effects = RowSketch(projection), residuals @ projection.orthonormalize(terms)
    actual = sketch.estimate_explained_sum(sketch.compress_terms(terms), residuals @ terms)
    assert actual == (pytest.approx(effects @ effects, rel=0.08), 4)


def test_branches_of_one_projection_keep_their_own_terms(rng):
    a, b, c = rng.normal(size=(3, 50, 1))
    base = Projection.for_intercept(50).add_terms(a)
    first, second = base.add_terms(b), pickle.loads(pickle.dumps(base)).add_terms(c)
    third = base.add_terms(c)
    for projection, fitted, other in ((first, b, c), (second, c, b), (third, c, b)):
        assert abs(projection.compute_residuals(np.hstack([a, fitted]))).max() < 1e-9
        assert projection.compute_residuals(other).std() > 0.5


def test_sketched_search_removes_curved_confounding(rng):
    z = rng.normal(size=(24_000, 3))
    x, y = np.sin(z.sum(axis=1)) + z[:, 0] * z[:, 1] + rng.normal(size=(2, len(z)))
    assert ds.independence_test(x, y, given=z, rng=0).pvalue > 0.01
