"""The effect size that accompanies a test, computed when it is first read."""

from dataclasses import dataclass
from functools import cached_property
from math import nan

from depstat.effect.adjusted_pair import build_adjusted_pair
from depstat.effect.correlation import estimate_correlation
from depstat.effect.estimate import estimate_effect
from depstat.effect.interval import Effect
from depstat.effect.monotone import estimate_nonmonotone
from depstat.effect.shape import Shape, classify_shape
from depstat.measures.correlation import Correlation, Pearson
from depstat.measures.protocols import Measure, SupportsEstimate
from depstat.planning import AnalysisPlan


@dataclass(frozen=True, eq=False)
class DeferredEstimate:
    """The maximal correlation or, where it applies, any coefficient of `measure`."""

    plan: AnalysisPlan
    conf_level: float
    measure: Measure | None = None

    @property
    def name(self) -> str:
        """The adjective before "correlation" in printed results."""
        return get_estimate_name(select_estimator(self.measure, self.plan.route == "rows"))

    @cached_property
    def effect(self) -> Effect:
        """The maximal correlation, whose transformations every plot shows."""
        return estimate_effect(self.plan, self.conf_level)

    @cached_property
    def shape(self) -> Shape:
        """The shape of y along x. It means nothing unless the two are dependent."""
        is_exchangeable = self.plan.sample.x.design.is_exchangeable
        return classify_shape(
            build_adjusted_pair(self.plan),
            is_exchangeable=is_exchangeable,
            uses_values=isinstance(self.measure, Pearson),
        )

    @cached_property
    def nonmonotone(self) -> tuple[float, float, float]:
        """What monotone transformations miss of the maximal correlation, and its limits."""
        return estimate_nonmonotone(self.plan, self.effect, self.conf_level)

    @cached_property
    def values(self) -> tuple[float, float, float]:
        """The estimate and its lower and upper confidence limits."""
        measure, sample = self.measure, self.plan.sample
        if isinstance(measure, Correlation):
            return estimate_correlation(measure, self.plan, self.conf_level)
        if self.plan.route != "rows" or not isinstance(measure, SupportsEstimate):
            return self.effect.estimate, self.effect.low, self.effect.high
        return 0.0 if sample.is_constant else measure.compute_estimate(sample.x, sample.y), nan, nan


def select_estimator(measure: Measure | None, is_plain: bool) -> Measure | None:
    """Return `measure`, unless its coefficient requires unadjusted rows and these are not."""
    return measure if is_plain or isinstance(measure, Correlation) else None


def get_estimate_name(measure: Measure | None) -> str:
    if isinstance(measure, Correlation):
        return type(measure).__name__
    return measure.estimate_name if isinstance(measure, SupportsEstimate) else "maximal"
