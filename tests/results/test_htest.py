import numpy as np
import pandas as pd
import pytest

import depstat as ds
from depstat.results.printing import format_number, format_pvalue, format_significant
from tests.cases import REFERENCE

MARKUP_NAME = r"<b>$\frac$ cost"


def test_printout_has_the_layout_of_cor_test():
    lines = str(ds.independence_test(table=REFERENCE["hair_eye"]["counts"])).split("\n")
    assert lines[1].startswith("\tPearson's chi-squared test of independence")
    assert lines[-10:-5] == [
        "data:  rows and columns",
        "X-squared = 138.29, df = 9, p-value < 2.2e-16",
        "null hypothesis: columns is independent of rows",
        "alternative hypothesis: true maximal correlation is greater than 0",
        "95 percent confidence interval:",
    ]
    assert lines[-4:-2] == ["sample estimates:", "maximal cor "]


def test_numbers_are_formatted_as_in_r():
    assert format_significant([-0.03, 0.123456789]) == ["-0.0300000", " 0.1234568"]
    assert format_number(123456.789, 5) == "123457"
    assert [format_pvalue(p) for p in (1e-4, 0.00012345, 1)] == ["= 1e-04", "= 0.0001234", "= 1"]


def test_tidy_matches_attributes():
    result = ds.independence_test(*ds.simulate("sine", 200, 0.1, rng=0))
    (row,) = result.tidy().itertuples()
    assert (row.pvalue, row.estimate, row.n_obs) == (result.pvalue, result.estimate, 200)
    assert (row.conf_low, row.conf_high) == result.conf_int


@pytest.mark.parametrize(
    "formula", ["y ~ x", "y ~ day", "y ~ label", "flag ~ label", "y ~ x + label", "y ~ x | label"]
)
def test_plots_draw_every_kind(formula, rng):
    frame = pd.DataFrame({"x": rng.normal(size=200), "label": rng.choice(["a", MARKUP_NAME], 200)})
    frame = frame.assign(y=frame.x**2, flag=frame.x > 0, day=pd.date_range("2020", periods=200))
    for function, panels in ((ds.independence_test, 4), (ds.maximal_correlation, 3)):
        figure = function(formula, data=frame).plot()
        figure.canvas.draw()
        assert [ax.has_data() for ax in figure.axes] == [True] * panels


def test_user_text_is_escaped():
    frame = pd.DataFrame({MARKUP_NAME: np.arange(50), "y": np.arange(50) ** 2})
    results = [
        ds.independence_test(frame[MARKUP_NAME], frame.y),
        ds.maximal_correlation(frame[MARKUP_NAME], frame.y),
        ds.pairwise_test(frame),
    ]
    for result in results:
        assert "<b>" not in result._repr_html_()
        assert "&lt;b&gt;" in result._repr_html_()
        result.plot().figure.canvas.draw()  # as mathematics, the name would not parse
