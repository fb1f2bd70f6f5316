"""P-values: a measure combined with a resampling scheme or with an asymptotic distribution."""

from depstat.inference.budget import ResamplingBudget
from depstat.inference.dispatch import NULLS, plan_test, run_test
from depstat.inference.outcome import Outcome

__all__ = ["NULLS", "Outcome", "ResamplingBudget", "plan_test", "run_test"]
