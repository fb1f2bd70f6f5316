"""Statistics of dependence, and the registry of their names."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from depstat.measures.adaptive import Adaptive
from depstat.measures.callback import CallbackMeasure
from depstat.measures.correlation import DIRECTIONS, Correlation, Pearson, Spearman
from depstat.measures.dcov import DCov
from depstat.measures.hoeffding import Hoeffding
from depstat.measures.hsic import HSIC
from depstat.measures.kde import HGR, Chi2
from depstat.measures.protocols import Measure, SupportsPenalty
from depstat.measures.rdc import RDC
from depstat.measures.xi import Xi
from depstat.validation import check_choice, format_choices

__all__ = [
    "HGR",
    "HSIC",
    "MEASURES",
    "RDC",
    "Adaptive",
    "Chi2",
    "DCov",
    "Hoeffding",
    "Measure",
    "Method",
    "Pearson",
    "Spearman",
    "Xi",
    "as_measure",
]

type Method = str | Measure | Callable[[Any, Any], float]
MEASURE_TYPES = Adaptive, HGR, Chi2, DCov, RDC, HSIC, Xi, Hoeffding, Pearson, Spearman
MEASURES: dict[str, Measure] = {measure.name: measure() for measure in MEASURE_TYPES}


def as_measure(method: Method, argument: str = "method") -> Measure:
    """Return the measure for a name, a measure or a function. `argument` is for error messages."""
    if isinstance(method, type) and issubclass(method, Measure | SupportsPenalty):
        method = method()  # type: ignore[assignment]
    if isinstance(method, Measure):
        return method
    if isinstance(method, str) and method in MEASURES:
        return MEASURES[method]
    if callable(method):
        return CallbackMeasure(method)
    cause = "a training penalty, not a test" if isinstance(method, SupportsPenalty) else "unknown"
    raise ValueError(
        f"`{argument}` is {method!r}, which is {cause}. {format_choices(method, MEASURES)} "
        "A measure such as `HGR()` or a function `f(x, y)` is also accepted."
    )


def apply_alternative(measure: Measure, alternative: Any) -> Measure:
    """Return `measure` with a one-sided `alternative`, which only a signed measure can have."""
    check_choice("alternative", alternative, DIRECTIONS)
    if alternative == "two-sided":
        return measure
    if not isinstance(measure, Correlation):
        raise ValueError(
            f'`alternative` is "{alternative}", and `method="{measure.name}"` has no sign. Use '
            '`method="spearman"` or `method="pearson"`, or omit `alternative`.'
        )
    return replace(measure, alternative=alternative)
