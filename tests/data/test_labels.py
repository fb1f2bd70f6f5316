import io

import numpy as np
import pandas as pd
import pytest

import depstat as ds
from depstat.data import read_sample

pl = pytest.importorskip("polars")
REGIONS, PRODUCTS = np.random.default_rng(0).choice(
    [["north", "south", "east", "west"], ["tea", "rice", "salt", "oil"]], 600, axis=1
)
PRODUCTS = np.random.default_rng(1).permutation(PRODUCTS)


def append_rows(label, row_count):
    return [*REGIONS, *[label] * row_count], [*PRODUCTS, *[label] * row_count]


@pytest.mark.parametrize(
    "container", [list, pd.Series, pd.Categorical, pl.Series, lambda v: np.array(v)]
)
@pytest.mark.parametrize(
    ("label", "row_count"), [("#VALUE!", 2), ("#DIV/0!", 1), ("#N/A", 3), ("", 20), (" \xa0", 20)]
)
def test_blanks_and_spreadsheet_errors_are_missing(label, row_count, container):
    result = ds.independence_test(*map(container, append_rows(label, row_count)), rng=0)
    expected = ds.independence_test(REGIONS, PRODUCTS, rng=0)
    assert result.n_dropped == row_count
    assert (result.pvalue, result.estimate) == pytest.approx((expected.pvalue, expected.estimate))


@pytest.mark.parametrize("read_csv", [pd.read_csv, pl.read_csv])
def test_numbers_beside_spreadsheet_errors_are_numbers(read_csv):
    frame = read_csv(io.StringIO("x,y\n1.5,1\n#VALUE!,2\n-2,3\n1e3,4\n"))
    sample = read_sample("y ~ x", data=frame)
    assert (sample.x.to_numpy().tolist(), sample.n_dropped) == ([1.5, -2, 1000], 1)


def test_blank_cells_among_objects_are_missing():
    sample = read_sample([1.5, " ", -2, "#REF!", 7], range(5))
    assert (sample.x.to_numpy().tolist(), sample.n_dropped) == ([1.5, -2, 7], 2)


@pytest.mark.parametrize(
    ("label", "row_count"),
    [("Total", 1), ("Grand Total", 1), ("—", 20), ("missing", 20), ("k.A.", 20), ("Gesamt", 1)],
)
def test_placeholders_and_totals_are_named(label, row_count):
    x, y = append_rows(label, row_count)
    with pytest.warns(UserWarning, match=repr(label)):
        ds.independence_test(x, y, n_resamples=1)
    with pytest.warns(UserWarning, match=repr(label)):
        ds.pairwise_test({"x": x, "y": y})


def test_repeated_header_is_named():
    with pytest.warns(UserWarning, match="'region'.*repeated header"):
        read_sample("y ~ region", data={"region": [*REGIONS, "region"], "y": np.arange(601)})


def test_agreement_on_shared_labels_does_not_warn():
    labels = [*REGIONS, *["central"] * 5]
    assert ds.maximal_correlation(labels, labels).estimate == 1


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["Male", "male ", "Female"], "'Male', 'male '"),
        ([">50K", ">50K.", "<=50K"], "'>50K', '>50K.'"),
        (["Malm\u00f6", "Malmo\u0308", "Lund"], "Unicode form"),
        (["a", "b", " ?"], "counts as a category"),
    ],
)
def test_doubtful_labels_warn(labels, message):
    with pytest.warns(UserWarning, match=message) as caught:
        read_sample(labels * 20, range(60))
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "template",
    [
        *("{},5", "{} kg", "{}°C", "{} m²", "\u2212{}", "CHF 1'20{}.50", "({}.5)", "{}%", "1 00{}"),
        *("0{}-Jan-2020", "Jan 0{}, 2020", "Monday, March {}th 2020", "2020Q{}", "{}:30 PM"),
    ],
)
def test_numbers_and_dates_as_text_warn(template):
    data = {"value": [template.format(1 + i % 4) for i in range(60)], "y": range(60)}
    with pytest.warns(UserWarning, match=r"`value` looks like numbers.*to_numeric.*to_datetime"):
        read_sample("y ~ value", data=data)


@pytest.mark.parametrize(
    "labels",
    [
        ["Jan", "Feb", "Mar"],
        ["1A", "2B", "3C", "4D"],
        ["site 1", "site 2", "site 3"],
        ["None", "Total"],
        ["18-24", "25-34", "35-54", "55+"],
        ["Q1", "Q2", "Q3"],
    ],
)
def test_ordinary_labels_do_not_warn(labels):
    assert read_sample(labels * 12, range(12 * len(labels))).x.columns[0].n_levels == len(labels)


def test_invalid_cell_in_numeric_column_is_named():
    with pytest.raises(ValueError, match=r"such as '12.5 [?]'"):
        read_sample([*map(str, np.arange(20) / 4), "12.5 ?"], range(21))


@pytest.mark.parametrize("text", ["x;y\n1;2\n", "Report,,\nx,y,z\n1,2,3\n"])
def test_misparsed_header_suggests_file_options(text):
    with pytest.raises(ValueError, match="separator and which row is the header"):
        read_sample("y ~ x", data=pd.read_csv(io.StringIO(text)))
