"""The limits that audits, training and post-processing share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from depstat.validation import check_choice, check_count, check_fraction

DEFAULT_MIN_GROUP_SIZE = 30
RATE_METRICS = ("selection_rate", "tpr", "fpr", "precision", "accuracy")


@dataclass(frozen=True, kw_only=True)
class FairnessLimits:
    """The arguments of `fairness_audit` with these names. A limit of None does not apply."""

    max_dependence: float | Mapping[Any, float] | None
    min_ratio: float | None = 0.8
    max_gap: Mapping[str, float] | None = None
    threshold: float | None = None
    intersections: int = 2
    min_group_size: int = DEFAULT_MIN_GROUP_SIZE
    conf_level: float = 0.95

    def __post_init__(self) -> None:
        if check_fraction("conf_level", self.conf_level, 0.95) <= 0.5:
            raise ValueError(
                f"`conf_level` is {self.conf_level}. Give more than 0.5, such as 0.95."
            )
        limits = self.max_dependence
        for limit in limits.values() if isinstance(limits, Mapping) else [limits]:
            if limits is not None:
                check_fraction("max_dependence", limit, 0.1)
        if self.min_ratio is not None:
            check_fraction("min_ratio", self.min_ratio, 0.8)
        if not isinstance(self.max_gap, Mapping | None):
            raise ValueError(
                f'`max_gap` is {self.max_gap!r}. Give a dict, such as {{"fpr": 0.02}}.'
            )
        for name, limit in (self.max_gap or {}).items():
            check_choice("max_gap", name, RATE_METRICS)
            check_fraction("max_gap", limit, 0.02)
        threshold = self.threshold
        if threshold is not None and not (isinstance(threshold, Real) and np.isfinite(threshold)):
            raise ValueError(f"`threshold` is {threshold!r}. Give a finite number, or None.")
        for name, maximum in (("intersections", 10), ("min_group_size", 10**9)):
            object.__setattr__(self, name, check_count(name, getattr(self, name), 1, maximum))

    def check_attribute_names(self, names: Sequence[str]) -> None:
        if not isinstance(self.max_dependence, Mapping):
            return
        keys = list(map(str, self.max_dependence))
        for key in keys:
            check_choice("max_dependence", key, names)
        if omitted := [name for name in names if name not in keys]:
            raise ValueError(
                f"`max_dependence` has no limit for `{omitted[0]}`. Give one for each attribute."
            )

    def get_limit(self, names: Sequence[str]) -> float | None:
        """Return the limit of an attribute, or the largest one for an intersection."""
        if not isinstance(self.max_dependence, Mapping):
            return self.max_dependence
        return max(limit for key, limit in self.max_dependence.items() if str(key) in names)
