"""Textbook analyses of real data, whose conclusions the classical tests settle."""

import numpy as np
import pandas as pd
import pytest

import depstat as ds


@pytest.fixture
def read_r_data(data_home):
    if not (data_home / "r").is_dir():
        pytest.skip("needs R's data sets")
    return lambda name: pd.read_csv(next(data_home.glob(f"r/*/{name}.csv")))


def set_monthly_index(frame):
    return frame.set_axis(pd.date_range(str(int(frame.time[0])), periods=len(frame), freq="MS"))


@pytest.mark.parametrize(("formula", "limit"), [("mpg ~ wt | hp", 1e-3), ("mpg ~ am | hp", 1e-2)])
def test_tied_confounder_leaves_the_degrees_of_freedom(formula, limit, read_r_data):
    assert ds.independence_test(formula, data=read_r_data("mtcars"), rng=0).pvalue < limit


@pytest.mark.parametrize(
    ("name", "formula"), [("chickwts", "weight ~ feed"), ("ToothGrowth", "len ~ dose")]
)
def test_rows_grouped_by_treatment_get_no_warning(name, formula, read_r_data):
    assert ds.independence_test(formula, data=read_r_data(name), rng=0).pvalue < 1e-3


@pytest.mark.parametrize("given", [None, "PetrolPrice", "month"])
def test_seat_belt_law_reduced_front_seat_casualties(given, read_r_data):
    frame = set_monthly_index(read_r_data("Seatbelts")).assign(month=lambda f: f.index.month)
    front, rear = (
        ds.independence_test("law", y, data=frame, given=given) for y in ("front", "rear")
    )
    assert front.pvalue < 1e-3
    assert rear.pvalue > 0.05  # the law did not cover the rear seats


def test_co2_rises_with_the_year(read_r_data):
    frame = set_monthly_index(read_r_data("co2")).assign(year=lambda f: f.index.year)
    assert ds.independence_test("value ~ year", data=frame).pvalue < 1e-10


def test_income_depends_on_age_on_an_index_of_birth_dates(data_home, rng):
    adult = ds.datasets.load_adult(data_home)
    days = (365.25 * adult.age).astype(int) + rng.integers(365, size=len(adult))
    adult.index = pd.Timestamp("1994-12-31") - pd.to_timedelta(days, "D")
    assert ds.independence_test("income ~ age", data=adult).pvalue < 1e-10


def test_income_depends_on_sex_given_four_confounders(data_home):
    adult = ds.datasets.load_adult(data_home).dropna()
    formula = "income ~ sex | relationship + age + education_num + hours_per_week"
    assert ds.independence_test(formula, data=adult, rng=0).pvalue < 1e-10


def test_shuffled_column_is_independent_given_any_scale_of_age(data_home, rng):
    compas = ds.datasets.load_compas(data_home)
    compas["coin"] = rng.permutation(compas.sex.to_numpy())
    first, second = (
        ds.independence_test(f"priors_count ~ coin | {term}", data=compas, rng=0)
        for term in ("age", "log(age)")
    )
    assert first.n_obs == second.n_obs == len(compas)
    assert first.pvalue == second.pvalue > 0.01


def test_images_of_two_digits_reveal_the_label(data_home):
    images, labels = ds.datasets.load_mnist(data_home, subset="test")
    rows = np.flatnonzero(labels < 2)[:150]
    assert ds.maximal_correlation(images[rows].reshape(150, -1), labels[rows]).estimate > 0.9
