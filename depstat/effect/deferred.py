"""The effect size that accompanies a test, computed when it is first read."""

from dataclasses import dataclass
from functools import cached_property
from math import nan
from typing import Self

from depstat.data import Sample
from depstat.effect.estimate import estimate_effect
from depstat.effect.interval import Effect
from depstat.measures.protocols import Measure, SupportsEstimate


@dataclass(frozen=True)
class EffectEstimator:
    """The maximal correlation or, if `measure` is set, its own coefficient without an interval."""

    conf_level: float
    measure: SupportsEstimate | None = None

    @classmethod
    def for_test(cls, measure: Measure, conf_level: float, *, is_conditional: bool) -> Self:
        if isinstance(measure, SupportsEstimate) and not is_conditional:
            return cls(conf_level, measure)
        return cls(conf_level)

    @property
    def name(self) -> str:
        """The adjective before "correlation" in printed results."""
        return self.measure.estimate_name if self.measure else "maximal"


@dataclass(frozen=True, eq=False)
class DeferredEstimate:
    estimator: EffectEstimator
    sample: Sample

    @cached_property
    def effect(self) -> Effect:
        """The maximal correlation, whose transformations every plot shows."""
        return estimate_effect(self.sample, self.estimator.conf_level)

    @cached_property
    def values(self) -> tuple[float, float, float]:
        """The estimate and its lower and upper confidence limits."""
        measure, sample = self.estimator.measure, self.sample
        if measure is None:
            return self.effect.estimate, self.effect.low, self.effect.high
        return 0.0 if sample.is_constant else measure.compute_estimate(sample.x, sample.y), nan, nan
