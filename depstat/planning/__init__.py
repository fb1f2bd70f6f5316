"""The analysis plan: what is adjusted for, and how the rows depend on each other."""

from depstat.planning.plan import AnalysisPlan
from depstat.planning.routing import plan_analysis

__all__ = ["AnalysisPlan", "plan_analysis"]
