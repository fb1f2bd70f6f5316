"""The maximal correlation, estimated by cross-fitting."""

from depstat.effect.estimate import estimate_effect
from depstat.effect.interval import Effect

__all__ = ["Effect", "estimate_effect"]
