"""Mutual independence of several columns."""

from dataclasses import replace

import numpy as np

from depstat.backend import Backend
from depstat.data import Sample, Variable
from depstat.inference.budget import ResamplingBudget
from depstat.inference.dispatch import plan_test, run_test
from depstat.inference.outcome import Outcome
from depstat.measures.protocols import Measure
from depstat.planning import AnalysisPlan


def run_mutual_test(
    measure: Measure,
    sample: Sample,
    null: str,
    budget: ResamplingBudget,
    rng: np.random.Generator,
    backend: Backend,
) -> tuple[AnalysisPlan, Outcome]:
    """Return the plan of the most significant split, and its outcome with a Bonferroni adjustment.

    The columns are mutually independent exactly if each is independent of those before it.
    """
    columns = sample.x.columns + sample.y.columns
    sides = [(Variable(columns[:k]), Variable((columns[k],))) for k in range(1, len(columns))]
    splits = [replace(sample, x=x, y=y) for x, y in sides]
    plans = [plan_test(measure, split, null) for split in splits]
    outcomes = [run_test(measure, plan, null, budget, rng, backend) for plan in plans]
    best = int(np.argmin([outcome.pvalue for outcome in outcomes]))
    pvalue = min(1.0, len(splits) * outcomes[best].pvalue)
    return plans[best], replace(outcomes[best], pvalue=pvalue, mutual_name=Variable(columns).name)
