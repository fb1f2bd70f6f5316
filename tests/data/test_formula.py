import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import depstat as ds
from depstat.data import read_sample

pl = pytest.importorskip("polars")
VALUES = np.random.default_rng(0).random((200, 4))
FRAME = pd.DataFrame(VALUES, columns=["y", "âge", "net wage", 7])
TERMS = {
    "y": [1.0, 2, 3, 4, 5, 6],
    "k": [3, None, 0, 2, 5, 1],
    "g": ["a", "b", None, "a", "c", "b"],
    "flag": [True, False, True, None, False, True],
    "day": (np.datetime64("2020-01-01") + np.arange(6)).tolist(),
}


def compute_statistic(*arguments, **options):
    return ds.independence_test(*arguments, method="dcov", n_resamples=1, **options).statistic


def read_names(formula, names):
    sample = read_sample(formula, data=dict.fromkeys(names, np.arange(3)))
    sides = (sample.y, sample.x, sample.given)
    return [[column.name for column in side.columns] for side in sides if side]


@pytest.mark.parametrize(
    ("formula", "x", "given"),
    [
        ("y ~ âge", VALUES[:, 1], None),
        ("y ~ `net wage` + `7`", VALUES[:, 2:], None),
        ("y ~ `net wage`:`7` - 1", VALUES[:, 2:], None),
        ("y ~ (`net wage` + `7`)^2", VALUES[:, 2:], None),
        ("y ~ `net wage` * `7` - `7`", VALUES[:, 2:], None),
        ("y ~ .", VALUES[:, 1:], None),
        ("y ~ . - âge", VALUES[:, 2:], None),
        ("y ~ log(`net wage`)", np.log(VALUES[:, 2]), None),
        ("y ~ âge | `7`", VALUES[:, 1], VALUES[:, 3]),
        ("y ~ . | `7`", VALUES[:, 1:3], VALUES[:, 3]),
        ("y ~ âge | .", VALUES[:, 1], VALUES[:, 2:]),
    ],
)
def test_formula_selects_columns(formula, x, given):
    expected = compute_statistic(x, VALUES[:, 0], given=given)
    for data in (FRAME, pl.DataFrame({str(k): v.to_numpy() for k, v in FRAME.items()})):
        assert compute_statistic(formula, data=data) == pytest.approx(expected)


@given(st.lists(st.text(min_size=1).filter(lambda s: "`" not in s), min_size=3, unique=True))
def test_backticks_quote_any_name(names):
    names = [f"c{name}" for name in names]
    y, z, *x = names
    assert read_names(f"`{y}` ~ . | `{z}`", names) == [[y], x, [z]]


@pytest.mark.parametrize("name", ["Sepal.Length", "scale", "lag", "yield", "log", "np", "2nd"])
@pytest.mark.parametrize("template", ["{}", "log({})", "I(`{}` + 1)"])
def test_dot_excludes_response_columns(name, template):
    response = template.format(name)
    assert read_names(f"{response} ~ .", [name, "a", "b"]) == [[response], ["a", "b"]]


@pytest.mark.parametrize("frame_type", [dict, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(k > 1)", [1, None, 0, 1, 1, 0]),
        ("I(k^2)", [9, None, 0, 4, 25, 1]),
        ("I(-k**2 + 1)", [-8, None, 1, -3, -24, 0]),
        ("I(2 * k %% 3)", [0, None, 0, 4, 4, 2]),
        ("I((2 * k) %/% 4)", [1, None, 0, 1, 2, 0]),
        ("I(day + 30 - day > 29)", [1] * 6),
        ("I(k %% 2)", [1, None, 0, 0, 1, 1]),
        ("log2(k)", [np.log2(3), None, -np.inf, 1, np.log2(5), 0]),
        ("abs(sqrt(exp(0 * k)) - y)", [0, None, 2, 3, 4, 5]),
        ("I(k > 1 & y < 5)", [1, None, 0, 1, 0, 0]),
        ("I((k > 2) | !flag)", [1, None, 0, None, 1, 0]),
        ("I(1 < k < 4)", [1, None, 0, 1, 0, 0]),
        ("I(g == 'a')", [1, 0, None, 1, 0, 0]),
        ("I(flag == TRUE)", [1, 0, 1, None, 0, 1]),
        ("I(day >= '2020-01-03')", [0, 0, 1, 1, 1, 1]),
        ("np.maximum(k, 2)", [3, None, 2, 2, 5, 2]),
        ("np.isnan(k)", [0, 1, 0, 0, 0, 0]),
        ("np.where(k > 1, 'high', 'low')", ["high", None, "low", "high", "high", "low"]),
        ("factor(k)", [3, None, 0, 2, 5, 1]),
        ("C(g)", ["a", "b", None, "a", "c", "b"]),
    ],
)
def test_term_values_follow_r(term, expected, frame_type):
    sample = read_sample(f"y ~ {term}", data=frame_type(TERMS))
    assert sample.x.to_numpy().tolist() == [value for value in expected if value is not None]
    assert sample.n_dropped == expected.count(None)


def test_comparisons_respect_category_order_and_time_zone():
    data = {
        "y": range(3),
        "size": pd.Categorical(["low", "high", "mid"], ["low", "mid", "high"], ordered=True),
        "time": pd.date_range("2020-01-01", periods=3, tz="Asia/Tokyo"),
    }
    sample = read_sample("y ~ I(size >= 'mid') + I(time >= '2020-01-02')", data=data)
    assert sample.x.to_numpy().T.tolist() == [[0, 1, 1]] * 2


@pytest.mark.parametrize("term", ["I(a + 0.1 - a)", "factor(a * 0.19 / a)", "I(tax / single)"])
def test_term_that_is_constant_up_to_rounding(term, rng):
    a = rng.uniform(1, 100, 300)
    data = {"a": a, "single": np.float32(a), "tax": np.float32(a) * np.float32(0.19)}
    assert read_sample(f"a ~ {term}", data=data).x.is_constant


def test_factor_makes_numbers_nominal():
    assert read_sample("y ~ factor(day > '2020-01-02')", data=TERMS).x.columns[0].kind == "nominal"


def test_undefined_term_values_warn_and_are_dropped():
    with pytest.warns(UserWarning, match="undefined in 2 rows"):
        assert read_sample("y ~ I(sqrt(y - 3) > 1)", data=TERMS).n_dropped == 2


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ age", "Did you mean 'âge'"),
        ("y ~ net wage", "backticks"),
        ("y ~ education-num", "backticks around the whole name"),
        ("y ~ . - education-num", "backticks around the whole name"),
        ("y ~ education - num", r"write I\(education - num\)"),
        ("y ~ . - educaton", "Did you mean 'education'"),
        ("y ~ num / âge", r"write I\(num / âge\)"),
        ("y * num ~ âge", r"write I\(y \* num\)"),
        ("y ~ num + y", "would predict itself"),
        ("y ~ 7", "Write it as `7`"),
        ("y", "Write it as"),
        ("y ~ num +", "Write it as"),
        ("y ~ log(num", "parentheses"),
        ("y ~ 1", "one side empty"),
        ("y ~ num | num", "conditions on all"),
        ("y ~ . | .", "dot on several sides"),
        ("y ~ cube(âge)", "`cube` is not an available function"),
        ("y ~ I(2)", "uses no column"),
        ("y ~ I(num == 'a')", "only be compared with text"),
        ("y ~ np.add(num, 1, âge)", "takes 2 arguments"),
    ],
)
def test_invalid_formula_raises(formula, message):
    data = FRAME.assign(**dict.fromkeys(["education", "num", "education-num"], 1.0))
    with pytest.raises(ValueError, match=message):
        ds.independence_test(formula, data=data)


@pytest.mark.parametrize(
    "term",
    [
        "np.savetxt('output', y)",
        "I(y.tofile('output'))",
        "I(open('output', 'w'))",
        "I(__import__('pathlib').Path('output').touch())",
        "I([y for y in y])",
        "I(y[0])",
        "I(y in y)",
        "np.exp(y, out=y)",
    ],
)
def test_formula_does_not_run_python(term, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="formula"):
        ds.independence_test(f"âge ~ {term}", data=FRAME)
    assert not list(tmp_path.iterdir())


@given(st.lists(st.sampled_from([*"ykg.+-*/:^|&!~<(),1 `'", "I(", "log(", "==", "day"])))
def test_arbitrary_formula_is_read_or_raises_value_error(tokens):
    try:
        assert read_sample("y ~ " + "".join(tokens), data=TERMS).n >= 3
    except ValueError as error:
        assert "formula" in str(error)  # noqa: PT017


@pytest.mark.parametrize("formula", ["`0` ~ .", "`0` ~ `1` + `2` + `3`", "`0` ~ I(`1`) + . - `1`"])
def test_column_named_1_is_not_the_intercept(formula):
    expected = compute_statistic(VALUES[:, 1:], VALUES[:, 0])
    assert compute_statistic(formula, data=pd.DataFrame(VALUES)) == pytest.approx(expected)


def test_names_select_columns():
    expected = compute_statistic(VALUES[:, [3, 1]], VALUES[:, 0])
    assert compute_statistic([7, "âge"], "y", data=FRAME) == expected


def test_multiindex_names_select_columns():
    frame = pd.DataFrame(VALUES, columns=pd.MultiIndex.from_product([["a", "b"], ["min", "max"]]))
    statistic = compute_statistic([("a", "max"), ("b", "min")], ("a", "min"), data=frame)
    assert statistic == compute_statistic(VALUES[:, 1:3], VALUES[:, 0])
    assert len(ds.pairwise_test(frame, against=("b", "max")).tidy(estimates=False)) == 3


def test_list_of_series_is_several_columns():
    assert ds.dcor([FRAME["âge"], FRAME[7]], FRAME.y) == ds.dcor("y ~ âge + `7`", data=FRAME)
