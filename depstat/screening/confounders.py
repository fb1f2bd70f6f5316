"""How much of the dependence of a pair each other column explains."""

from dataclasses import replace
from math import nan
from typing import Any

__lazy_modules__ = ["pandas"]

import numpy as np
import pandas as pd

from depstat.data.column_store import ColumnStore
from depstat.effect.correlation import estimate_correlation
from depstat.effect.estimate import estimate_pooled_effect
from depstat.inference import ResamplingBudget, plan_test, run_test
from depstat.measures import Measure
from depstat.measures.correlation import Correlation
from depstat.parallel import create_progress_bar, limit_blas_threads
from depstat.planning import AnalysisPlan, plan_analysis
from depstat.validation import UntestableError

BUDGET = ResamplingBudget(max_exceedances=30, max_operations=1e9, max_tail_correction=2)
COLUMNS = [
    "column",
    "share_removed",
    "baseline",
    "estimate",
    "conf_low",
    "conf_high",
    "pvalue",
    "n_obs",
    "note",
]


def _estimate_pair(measure: Measure, plan: AnalysisPlan, conf_level: float) -> tuple[float, ...]:
    """Use one estimator with and without conditions, so that noise removes nothing."""
    if isinstance(measure, Correlation):
        return estimate_correlation(measure, plan, conf_level)
    effect = estimate_pooled_effect(plan, conf_level)
    return effect.estimate, effect.low, effect.high


def rank_confounders(
    store: ColumnStore, i: int, j: int, measure: Measure, conf_level: float, progress: bool
) -> pd.DataFrame:
    """Return the `COLUMNS` of the pair given each other column, the largest share first."""
    baselines: dict[int, float] = {}  # by the number of rows, if that is all the pair's rows
    row_count, rows = store.build_sample(i, j).n, []

    def condition_pair(k: int) -> list[Any]:
        sample = store.build_sample(i, j, k)
        assert sample.given is not None
        if sample.n < row_count or row_count not in baselines:
            others = sample.given.columns[:-1]  # the conditions of the screen
            base = replace(sample, given=replace(sample.given, columns=others) if others else None)
            baselines[sample.n] = _estimate_pair(measure, plan_analysis(base), conf_level)[0]
        plan = plan_test(measure, sample)
        outcome = run_test(measure, plan, "auto", BUDGET, np.random.default_rng([i, j, k]))
        if outcome.procedure == "determined":
            raise UntestableError(f"`{store.names[k]}` determines one of the two columns.")
        values, baseline = _estimate_pair(measure, plan, conf_level), baselines[sample.n]
        share = 1 - values[0] / baseline if baseline else nan
        return [share, baseline, *values, outcome.pvalue, sample.n, ""]

    indices = [k for k in range(len(store.names)) if k not in (i, j)]
    with limit_blas_threads(), create_progress_bar(len(indices), "columns", progress) as bar:
        for k in indices:
            try:
                rows.append([store.names[k], *condition_pair(k)])
            except UntestableError as error:
                rows.append([store.names[k], *[nan] * 6, 0, str(error)])
            bar.update()
    frame = pd.DataFrame(rows, columns=COLUMNS)
    return frame.sort_values(["share_removed", "pvalue"], ascending=False, ignore_index=True)
