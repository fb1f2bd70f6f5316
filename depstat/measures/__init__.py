"""Statistics of dependence, and the registry of their names."""

from collections.abc import Callable
from typing import Any

from depstat.measures.adaptive import Adaptive
from depstat.measures.callback import CallbackMeasure
from depstat.measures.dcov import DCov
from depstat.measures.hoeffding import Hoeffding
from depstat.measures.hsic import HSIC
from depstat.measures.kde import HGR, Chi2
from depstat.measures.protocols import Measure, SupportsPenalty
from depstat.measures.rdc import RDC
from depstat.measures.xi import Xi
from depstat.validation import format_choices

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
    "Xi",
    "as_measure",
]

type Method = str | Measure | Callable[[Any, Any], float]
MEASURES: dict[str, Measure] = {
    m.name: m for m in (Adaptive(), HGR(), Chi2(), DCov(), RDC(), HSIC(), Xi(), Hoeffding())
}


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
