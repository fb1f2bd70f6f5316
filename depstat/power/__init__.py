"""Power by simulation: comparing methods, and planning a sample size."""

from depstat.power.patterns import PATTERNS, simulate
from depstat.power.planning import power_test
from depstat.power.study import power_simulation

__all__ = ["PATTERNS", "power_simulation", "power_test", "simulate"]
