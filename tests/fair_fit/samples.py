"""Simulated data sets and Hypothesis strategies for the fairness tests."""

import numpy as np
import pandas as pd
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

FEATURES = ["skill", "tenure", "job", "hired"]


def simulate_wages(row_count, seed=0):
    """Return employees whose wage depends on skill, age and sex, with a proxy for the last two."""
    rng = np.random.default_rng(seed)
    age, skill, wage_noise, tenure_noise = rng.normal(size=(4, row_count))
    is_female = rng.random(row_count) < 0.4
    frame = pd.DataFrame(
        {
            "age": 40 + 10 * age,
            "sex": np.where(is_female, "F", "M"),
            "skill": np.where(rng.random(row_count) < 0.05, np.nan, skill),
            "tenure": age + tenure_noise / 2,
            "job": np.where(is_female ^ (rng.random(row_count) < 0.2), "care", "trade"),
            "hired": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(999, size=row_count), "D"),
            "wage": 1000 * (2 * skill + age - is_female + wage_noise),
        }
    )
    return frame.assign(rich=np.where(frame.wage > 0, "yes", "no"))


def draw_numbers(shape, low=-4, high=4):
    """Draw multiples of 1/8, which makes ties and constant columns common."""
    return arrays(float, shape, elements=st.integers(8 * low, 8 * high).map(lambda v: v / 8))


def draw_column(row_count, *, allow_missing=True):
    """Draw numbers, integers, booleans, text or dates, which may be constant, tied or missing."""
    choices = [
        (st.floats(-1e6, 1e6, width=32, allow_subnormal=False), "float64"),
        (st.integers(-3, 3), "Int64"),
        (st.booleans(), "boolean"),
        (st.sampled_from(["a", "b", "<c>"]), "str"),
        (st.integers(0, 999).map(lambda day: np.datetime64(18_000 + day, "D")), "datetime64[s]"),
    ]

    def draw_series(choice):
        elements = choice[0] | st.none() if allow_missing else choice[0]
        return arrays(object, row_count, elements=elements).map(
            lambda values: pd.Series(values.tolist(), dtype=choice[1])
        )

    return st.sampled_from(choices).flatmap(draw_series)


def draw_frame(row_count, **options):
    columns = st.lists(draw_column(row_count, **options), min_size=1, max_size=3)
    return columns.map(lambda series: pd.DataFrame({f"x{j}": s for j, s in enumerate(series)}))


EXPECTED_FAILURES = dict.fromkeys(
    [
        "check_sample_weight_equivalence_on_dense_data",
        "check_sample_weight_equivalence_on_sparse_data",
    ],
    "These are survey weights: a repeated row would count as further evidence of dependence.",
)


class AlternatingGroups:
    """Supplies an attribute, which scikit-learn's checks cannot pass."""

    def _collect_attributes(self, raw_columns, sensitive_features):
        # After fitting, the group must not depend on the order of the rows.
        group_count = 1 if self.__sklearn_is_fitted__() else 2
        return [("group", np.arange(len(raw_columns[0][1])) // 2 % group_count)]
