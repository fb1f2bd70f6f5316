"""Tests and estimates of one pair at a time, scheduled over joblib's workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import nan
from operator import attrgetter
from typing import Any

__lazy_modules__ = ["pandas"]

import numpy as np
import pandas as pd

from depstat.backend import IntArray
from depstat.data.column_store import ColumnStore
from depstat.effect.correlation import compute_correlation
from depstat.effect.deferred import DeferredEstimate
from depstat.inference import ResamplingBudget, plan_test, run_test
from depstat.measures import Measure, Spearman
from depstat.parallel import run_tasks
from depstat.planning import plan_analysis
from depstat.validation import UntestableError

MIN_THREADED_ROWS = 20_000  # with fewer rows, the interpreter dominates and holds the GIL
MIN_MULTIPROCESS_PAIRS = 2000  # fewer pairs finish before a process has started
TEST_COLUMNS = ["statistic", "pvalue", "n_obs", "method", "note"]

DESCRIPTIONS: dict[str, tuple[list[str], Callable[[DeferredEstimate], Sequence[Any]]]] = {
    "estimate": (["estimate", "conf_low", "conf_high"], attrgetter("values")),
    "spearman": (["spearman"], lambda e: [compute_correlation(Spearman(), e.plan)]),
    "shape": (["shape"], lambda estimate: [estimate.shape]),
    "nonmonotone": (
        ["nonmonotone", "nonmonotone_low", "nonmonotone_high"],
        attrgetter("nonmonotone"),
    ),
}


@dataclass(frozen=True)
class PairScheduler:
    store: ColumnStore
    n_jobs: int | None
    progress: bool

    def run_tests(
        self, measure: Measure, budget: ResamplingBudget, seed: int, pairs: IntArray
    ) -> pd.DataFrame:
        """Return the `TEST_COLUMNS` of (m, 2) `pairs`."""
        rows = self._map_pairs(partial(_test_pair, measure, budget, seed), pairs, measure.holds_gil)
        return pd.DataFrame(rows, columns=TEST_COLUMNS)

    def describe_pairs(
        self, measure: Measure | None, conf_level: float, pairs: IntArray, names: Sequence[str]
    ) -> pd.DataFrame:
        """Return the columns `names` of `DESCRIPTIONS`, for (m, 2) `pairs`."""
        describe = partial(_describe_pair, measure, conf_level, names)
        columns = [column for name in names for column in DESCRIPTIONS[name][0]]
        return pd.DataFrame(self._map_pairs(describe, pairs, holds_gil=False), columns=columns)

    def _map_pairs(
        self, function: Callable[[ColumnStore, int, int], Any], pairs: IntArray, holds_gil: bool
    ) -> list[Any]:
        is_small = self.store.row_count < MIN_THREADED_ROWS and not holds_gil
        work = len(pairs) * (50 if self.store.is_conditional else 1)
        # A process rebuilds the features for each batch, so it gets few batches.
        step = max(1, -(-len(pairs) // (32 if is_small else 100)))
        batches = run_tasks(
            _map_batch,
            [(function, self.store, pairs[i : i + step]) for i in range(0, len(pairs), step)],
            n_jobs=None if is_small and work < MIN_MULTIPROCESS_PAIRS else self.n_jobs,
            unit="batches",
            progress=self.progress,
            holds_gil=is_small or holds_gil,
        )
        return [row for batch in batches for row in batch]


def _map_batch(function: Callable[..., Any], store: ColumnStore, pairs: IntArray) -> list[Any]:
    return [function(store, i, j) for i, j in pairs.tolist()]


def _test_pair(
    measure: Measure, budget: ResamplingBudget, seed: int, store: ColumnStore, i: int, j: int
) -> tuple[float, float, int, str, str]:
    n = 0
    try:
        sample = store.build_sample(i, j)
        n = sample.n
        rng = np.random.default_rng([seed, i, j])
        outcome = run_test(measure, plan_test(measure, sample), "auto", budget, rng)
    except UntestableError as error:
        return nan, nan, n, measure.name, str(error)
    return outcome.statistic, outcome.pvalue, n, outcome.measure_name, ""


def _describe_pair(
    measure: Measure | None,
    conf_level: float,
    names: Sequence[str],
    store: ColumnStore,
    i: int,
    j: int,
) -> list[Any]:
    estimate = DeferredEstimate(plan_analysis(store.build_sample(i, j)), conf_level, measure)
    row: list[Any] = []
    for columns, get_values in map(DESCRIPTIONS.__getitem__, names):
        try:
            row += get_values(estimate)
        except UntestableError:  # labels have no ranks, and a `method` function has no size limits
            row += [nan] * len(columns)
    return row
