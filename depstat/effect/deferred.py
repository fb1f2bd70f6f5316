"""The effect size that accompanies a test, computed when it is first read."""

from dataclasses import dataclass
from functools import cached_property
from math import nan

from depstat.effect.estimate import estimate_effect
from depstat.effect.interval import Effect
from depstat.measures.protocols import Measure, SupportsEstimate
from depstat.planning import AnalysisPlan


@dataclass(frozen=True, eq=False)
class DeferredEstimate:
    """The maximal correlation or, for unadjusted rows, any coefficient of `measure`."""

    plan: AnalysisPlan
    conf_level: float
    measure: Measure | None = None

    @property
    def name(self) -> str:
        """The adjective before "correlation" in printed results."""
        return get_estimate_name(self.measure if self.plan.route == "rows" else None)

    @cached_property
    def effect(self) -> Effect:
        """The maximal correlation, whose transformations every plot shows."""
        return estimate_effect(self.plan, self.conf_level)

    @cached_property
    def values(self) -> tuple[float, float, float]:
        """The estimate and its lower and upper confidence limits."""
        measure, sample = self.measure, self.plan.sample
        if self.plan.route != "rows" or not isinstance(measure, SupportsEstimate):
            return self.effect.estimate, self.effect.low, self.effect.high
        return 0.0 if sample.is_constant else measure.compute_estimate(sample.x, sample.y), nan, nan


def get_estimate_name(measure: Measure | None) -> str:
    return measure.estimate_name if isinstance(measure, SupportsEstimate) else "maximal"
