"""The structured result of `run_test`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from depstat.backend import FloatArray

type Procedure = Literal[
    "constant",
    "determined",
    "regression",
    "exact",
    "monte_carlo",
    "asymptotic",
    "simulated_asymptotic",
]
type Qualifier = Literal[
    "stopped early",
    "approximate tail",
    "corrected tail",
    "robust variance",
    "decided by all columns",
    "decided by two columns",
    "fine-scale component",
]


@dataclass(frozen=True, kw_only=True)
class Outcome:
    statistic: float
    pvalue: float
    null: str
    """The null distribution that was used, which is never "auto"."""
    procedure: Procedure
    get_null_statistics: Callable[[], FloatArray]
    """Returns the resampled statistics, or simulates the asymptotic distribution on demand."""
    qualifier: Qualifier | None = None
    is_stratified: bool = False
    n_resamples: int = 0
    # `run_test` sets these, for the measure that `Measure.select_for_sample` chose.
    measure_name: str = ""
    title: str = ""
    symbol: str = ""
    df: int | None = None
    pair_name: str = ""
    """The two columns that decide a test of many columns, if two do."""
    mutual_name: str = ""
    """The columns of a test of mutual independence, of which this is the most significant split."""


def build_trivial_outcome(procedure: Procedure) -> Outcome:
    """Return the outcome for a variable without variation, which depends on nothing."""
    return Outcome(
        statistic=0.0,
        pvalue=1.0,
        null="permutation",
        procedure=procedure,
        get_null_statistics=np.zeros(1).copy,
    )
